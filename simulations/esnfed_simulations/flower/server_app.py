"""The simulation's ServerApp. Its run config is described in deploy/simulation/pyproject.toml."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_protocols.job import Job
from esnfed_protocols.roster import make_identities
from esnfed_server.app import say
from esnfed_server.run import train
from esnfed_server.transport.grid import GridTransport
from esnfed_simulations.engine import SimulatedSite
from esnfed_simulations.flower.client_app import COLLECT, SET_UP, set_up_message, unpack_files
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
    identities = {
        identity.name: identity
        for identity in make_identities(names, allows_absences=bool(job.federation.leave_out))
    }
    while len(node_ids := list(grid.get_node_ids())) < len(names):
        time.sleep(POLL_SECONDS)
    nodes = dict(zip(names, node_ids, strict=True))
    transport, timeout = GridTransport(grid, lambda: nodes, progress, simulated=True), job.federation.timeout
    messages = {
        site.name: set_up_message(identities[site.name], site.policy, site.data_file(job), site.folder)
        for site in sites
    }
    if len(list(transport.exchange(messages, timeout, SET_UP))) < len(sites):
        raise EsnfedError(
            f"Ray gave the sites no worker in {timeout:g} s. "
            "Check RAY_ADDRESS, free the cluster's CPUs, or raise federation.timeout."
        )
    train(job, transport, identities[names[0]].roster, out, progress=progress)
    folders = {site.name: site.folder for site in sites if job.federation.deliver}
    for name, reply in transport.exchange(dict.fromkeys(folders, b""), timeout, COLLECT):
        write_atomically(
            {folders[name] / path: file for path, file in unpack_files(reply).items()}, private=True
        )


def _count_nodes(grid: Grid) -> int:
    before = 0
    while (count := len(list(grid.get_node_ids()))) != before or not count:
        before = count
        time.sleep(REGISTRATION_SECONDS)
    return count
