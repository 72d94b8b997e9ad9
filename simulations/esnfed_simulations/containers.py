"""The set-up steps of docker-compose.yml: `provision` and `fetch`. That file mounts these paths."""

import io
import os
import sys
from pathlib import Path

from esnfed_client.guards.policy import Policy
from esnfed_client.kit import SiteKit
from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_deploy.provision import approve_everywhere, create_trial
from esnfed_protocols.job import Job
from esnfed_protocols.strategy.prompt import FedResPrompt
from esnfed_server.kit import HubKit
from esnfed_server.language_model import STAND_IN
from esnfed_simulations.demo import banks

JOB, KITS, DEMO = Path("/job.toml"), Path("/kits"), Path("/demo")


def provision(job: Job) -> None:
    """Keys last as long as their volumes. Policies follow the job, because one person owns every site."""
    names = sorted(folder.name for folder in (KITS / "sites").iterdir())
    _supply_demo_unless_given_data(names)
    policy = Policy.default_for(job)
    if policy.approval_needed(job) or not job.privacy.secure_aggregation:
        policy = Policy.permitting(job, len(names))
    hub = HubKit(KITS / "hub")
    if not hub.settings_file.exists():
        create_trial(KITS, dict.fromkeys(names, policy), "hub", 9092, 9093)
    if list(hub.consortium().roster.names) != names:
        raise EsnfedError(
            "The keys were made for other sites. Start afresh: `docker compose down --volumes`."
        )
    sites = [SiteKit(KITS / "sites" / name) for name in names]
    write_atomically({site.policy_file: policy.to_toml() for site in sites})
    approve_everywhere(sites, job)
    print(f"The roster holds {', '.join(names)}. Its fingerprint is {hub.consortium().fingerprint}")


def _supply_demo_unless_given_data(names: list[str]) -> None:
    variables = [name.replace("site-", "ESNFED_DATA_") for name in names]
    unset = [variable for variable in variables if not os.environ.get(variable)]
    if unset == variables:
        for name, table in zip(names, banks(len(names)).values(), strict=True):
            content = io.BytesIO()
            table.write_parquet(content)
            write_atomically({DEMO / name / "table": content.getvalue()}, private=True)
    elif unset:
        raise EsnfedError(f"Set {' and '.join(unset)} too, or the demo's records would be mixed with yours.")


def fetch(job: Job) -> None:
    """Download the job's language model for a hub that cannot go online."""
    from esnfed_server.language_model.pretrained import folder_of

    if isinstance(job.strategy, FedResPrompt) and job.strategy.model != STAND_IN:
        print(f"The language model is in {folder_of(job.strategy.model)}")


if __name__ == "__main__":
    try:
        {"provision": provision, "fetch": fetch}[sys.argv[1]](Job.load(JOB))
    except EsnfedError as error:
        sys.exit(f"Error: {error}")
