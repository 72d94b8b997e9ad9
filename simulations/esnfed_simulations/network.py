"""The network engine: a real hub and one real process per site, over TLS on loopback."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from esnfed_core.errors import EsnfedError
from esnfed_deploy.processes import end
from esnfed_deploy.trial import HUB, Trial
from esnfed_protocols.job import Job
from esnfed_simulations.engine import SimulatedSite

WATCH_SECONDS = 0.2


def run(job: Job, sites: Sequence[SimulatedSite], out: Path, progress: Callable[[str], None]) -> None:
    with (
        TemporaryDirectory(prefix="esnfed-") as folder,
        Trial(Path(folder), {site.name: site.policy for site in sites}) as trial,
    ):
        progress(f"Starting a Flower SuperLink and {len(sites)} sites, with TLS and fresh keys")
        trial.start_hub()
        for site in sites:
            trial.start_site(site.name, data=site.data_file(job), state=site.folder)
        trial.wait_until_connected()
        _train(trial, job, out, progress)


def _train(trial: Trial, job: Job, out: Path, progress: Callable[[str], None]) -> None:
    """Nobody will restart a simulated site, so the first death ends the run."""
    from esnfed_deploy.adapter.control import HubAway
    from esnfed_deploy.runs import attempt_run

    over = threading.Event()
    deaths: list[str] = []

    def watch() -> None:
        while not over.wait(WATCH_SECONDS):
            if death := trial.death():
                deaths.append(death)
                return end(trial.processes[HUB])
        return None

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        attempt_run(trial.hub, job, out, progress)
    except HubAway:
        watcher.join(10 * WATCH_SECONDS)
        raise EsnfedError(deaths[0] if deaths else "The hub stopped answering.") from None
    finally:
        over.set()
