"""The simulation's ServerApp. Its run config is described in deploy/simulation/pyproject.toml."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_protocols.envelope import REQUEST, Envelope
from esnfed_protocols.job import Job
from esnfed_protocols.roster import make_identities
from esnfed_server.app import say
from esnfed_server.run import train
from esnfed_server.transport.grid import MESSAGE_LIFE_SECONDS
from esnfed_simulations.engine import SimulatedSite
from esnfed_simulations.flower.client_app import COLLECT, SET_UP, blobs, site_content
from esnfed_simulations.simulation import simulate

POLL_SECONDS = 0.02
# Flower registers its nodes while the ServerApp is already running, and does not say how many to expect.
REGISTRATION_SECONDS = 1.0

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    job, data, out, partition = (str(context.run_config[key]) for key in ("job", "data", "out", "partition"))
    files = data.split(",")
    if not all(Path(path).is_absolute() for path in (job, out, *files)):
        raise EsnfedError("Set job, data and out in the run config, as absolute paths.")
    n_sites = _count_nodes(grid)
    if len(files) not in (1, n_sites):
        raise EsnfedError(
            f"There are {len(files)} files and {n_sites} nodes. Set num-supernodes={len(files)}."
        )
    simulate(job, files, out, n_sites, partial(train_on_grid, grid), partition=partition, progress=say)
    say(f"Wrote the model, run.json and report.html to {out}")


def train_on_grid(
    grid: Grid, job: Job, sites: Sequence[SimulatedSite], out: Path, progress: Callable[[str], None]
) -> None:
    names = [site.name for site in sites]
    identities = {identity.name: identity for identity in make_identities(names)}
    while len(node_ids := list(grid.get_node_ids())) < len(names):
        time.sleep(POLL_SECONDS)
    nodes = _Nodes(grid, dict(zip(names, node_ids, strict=True)))
    contents = {
        site.name: site_content(
            identities[site.name], site.policy, site.data_file(job).read_bytes(), site.folder
        )
        for site in sites
    }
    list(nodes.ask(SET_UP, contents, patience=job.federation.timeout))
    train(job, nodes, identities[names[0]].roster, out, progress=progress)
    folders = {site.name: site.folder for site in sites if job.federation.deliver}
    for name, content in nodes.ask(COLLECT, {name: RecordDict() for name in folders}):
        files = blobs(content.config_records["folder"])
        write_atomically({folders[name] / path: file for path, file in files.items()}, private=True)


def _count_nodes(grid: Grid) -> int:
    before = 0
    while (count := len(list(grid.get_node_ids()))) != before or not count:
        before = count
        time.sleep(REGISTRATION_SECONDS)
    return count


class _Nodes:
    """A transport that leaves no site out: simulated sites queue for a few workers, and none restarts."""

    def __init__(self, grid: Grid, node_ids: Mapping[str, int]) -> None:
        self._grid = grid
        self._node_ids = node_ids

    def connected(self) -> list[str]:
        return list(self._node_ids)

    def exchange(self, requests: Mapping[str, bytes], timeout: float) -> Iterator[tuple[str, bytes]]:
        contents = {name: Envelope(requests[name]).pack() for name in requests}
        for name, content in self.ask(REQUEST, contents):
            yield name, Envelope.unpack(content).payload

    def ask(
        self, kind: str, contents: Mapping[str, RecordDict], patience: float = math.inf
    ) -> Iterator[tuple[str, RecordDict]]:
        messages = [
            Message(content, self._node_ids[name], kind, ttl=MESSAGE_LIFE_SECONDS)
            for name, content in contents.items()
        ]
        waiting = dict(zip(self._grid.push_messages(messages), contents, strict=True))
        deadline = time.monotonic() + patience
        while waiting:
            if time.monotonic() > deadline:
                raise EsnfedError(
                    f"Ray gave the sites no worker in {patience:g} s. "
                    "Check RAY_ADDRESS, free the cluster's CPUs, or raise federation.timeout."
                )
            time.sleep(POLL_SECONDS)
            for reply in self._grid.pull_messages(list(waiting)):
                name = waiting.pop(reply.metadata.reply_to_message_id)
                if reply.has_error():
                    raise EsnfedError(
                        f"The Ray worker that ran {name} failed. Is it out of memory, or does its machine "
                        f"lack esnfed-flower? Ray says: {' '.join(str(reply.error.reason).split())[-400:]}"
                    )
                yield name, reply.content
