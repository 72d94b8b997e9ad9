"""Submitting a job to a running hub, and bringing its result back."""

import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import tomli_w

from esnfed_core.errors import EsnfedError
from esnfed_core.files import check_writable, read_file, write_atomically
from esnfed_deploy.adapter.control import HubAway, control
from esnfed_protocols.job import Job
from esnfed_server.kit import HubKit
from esnfed_server.results import write_result

RETRY_SECONDS = 0.2
MAX_ATTEMPTS = 5
HOW_TO_RESUME = "Training the same job again continues from its checkpoint."


def wait_for_hub(kit: HubKit, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            with control(kit) as hub:
                hub.online_keys()
                return
        except HubAway:
            if time.monotonic() > deadline:
                raise
            time.sleep(RETRY_SECONDS)


def attempt_run(
    kit: HubKit, job: Job, out: Path, progress: Callable[[str], None], *, stream: bool = True
) -> None:
    """Submit a job and follow it to its end. An interrupt stops it at the hub too."""
    check_writable(out)
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    job_file, result = kit.runs / name / "job.toml", kit.runs / name / "result"
    with control(kit) as hub:
        if ahead := [run.name for run in hub.runs() if run.active]:
            progress(f"Waiting for run {ahead[-1]}: the hub trains one job at a time")
        write_atomically({job_file: tomli_w.dumps(job.model_dump(mode="json", exclude_none=True)).encode()})
        number = hub.start(
            {"hub": str(kit.folder), "job": str(job_file), "out": str(result), "run": name, "stream": stream}
        )
        try:
            run = hub.follow(number, progress)
        except KeyboardInterrupt:
            hub.stop(number)
            raise
    if run.state != "completed":
        raise EsnfedError(run.failure or f"Run {name} was stopped. {HOW_TO_RESUME}")
    try:
        write_result(out, {file.name: read_file(file) for file in result.iterdir()})
    except EsnfedError as error:
        raise EsnfedError(f"{error} The result is safe in {result}.") from None


def train_at_hub(
    kit: HubKit, job: Job, out: Path, progress: Callable[[str], None], *, wait: float = 0, stream: bool = True
) -> None:
    """Train, resuming from the checkpoint whenever a hub that has stopped comes back in time."""
    wait_for_hub(kit, wait)
    patience = max(wait, job.federation.wait)
    for _ in range(MAX_ATTEMPTS):
        try:
            return attempt_run(kit, job, out, progress, stream=stream)
        except HubAway:
            progress(f"The hub has stopped. Waiting {patience:g} s for it to come back")
        try:
            wait_for_hub(kit, patience)
        except HubAway as error:
            raise EsnfedError(f"{error} {HOW_TO_RESUME}") from None
        if job.privacy.epsilon is not None:
            progress(
                f"The rest is a new run, which each site's ledger charges ε = {job.privacy.epsilon:g} again"
            )
    raise EsnfedError(f"The hub stopped {MAX_ATTEMPTS} times during this job. Its log says why.")


def stop_run(kit: HubKit, name: str | None = None) -> str:
    """Stop the named run, or else the one in progress. Returns its name."""
    with control(kit) as hub:
        for run in hub.runs():
            if run.active and name in (None, run.name):
                hub.stop(run.number)
                return run.name
    raise EsnfedError("There is no such run in progress. `esnfed hub status` lists the runs.")


def connected_sites(kit: HubKit) -> list[str]:
    with control(kit) as hub:
        online = hub.online_keys()
    return [card.name for card in kit.consortium().sites if card.node_key.encode() in online]
