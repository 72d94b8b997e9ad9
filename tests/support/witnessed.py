"""Sites with real kits in this process, under a hub that signs its requests and keeps a transcript."""

from esnfed_client.guards.policy import Policy
from esnfed_deploy.provision import create_trial
from esnfed_deploy.verifying.verify import verify
from esnfed_protocols.job import Job
from esnfed_server.run import train
from support.fallible_sites import Consortium
from support.private import TASKS, table_for

QUICK = {"timeout": 0.01, "wait": 0.01}
POLICY = Policy(min_records=1, allow_unmasked=True, unsummed_queries=["member"])


class Witnessed(Consortium):
    def __init__(self, folder, tables, absences=False):
        super().__init__(folder / "sites", len(tables), POLICY)
        self.hub, self.kits = create_trial(folder, self.policies, "localhost", 1, 2, allow_absences=absences)
        self.identities = {name: kit.identity() for name, kit in self.kits.items()}
        self.roster, self.tables = self.hub.consortium().roster, dict(zip(self.names, tables, strict=True))
        self.restart(*self.names)

    def train(self, job, run="run"):
        out, checkpoint = self.hub.runs / run / "result", self.hub.checkpoints / "job"
        train(job, self, self.roster, out, run_id=run, kit=self.hub, checkpoint=checkpoint)
        return out

    def verify(self, job, run="run", names=None, tolerance=1e-5):
        folders = [self.kits[name].folder for name in names or self.names]
        return verify(self.hub.folder, run, job, folders, tolerance)


def job_of(task="regress", strategy="ridge", **tables):
    data = {"time": "t", "inputs": ["a", "b"], "target": "y"}
    data |= {"entity": "id"} if TASKS[task]["kind"] in ("classify", "hazard") else {}
    strategy = {"name": strategy} if isinstance(strategy, str) else strategy
    reservoir = {"size": 12, "leaking_rate": 0.5, "input_scaling": [0.1, 0.5]}
    job = {"data": data, "task": TASKS[task], "strategy": strategy, "reservoir": reservoir}
    return Job.of(job | {"federation": QUICK} | tables)


def consortium_for(folder, job, n_sites=3, rows=600, **options):
    return Witnessed(folder, [table_for(job, rows, seed) for seed in range(n_sites)], **options)
