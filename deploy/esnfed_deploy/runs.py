"""Submitting a job to a running hub, and bringing its result back."""

import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import tomli_w

from esnfed_core.errors import EsnfedError, TryLater
from esnfed_core.files import check_writable, read_file, write_atomically
from esnfed_deploy.adapter.control import HubAway, control
from esnfed_deploy.history import JOB_FILE, RESULT_FOLDER, RunHistory, RunOutcome
from esnfed_protocols.job import Job
from esnfed_server.kit import DRY_RUN_FILE, TRY_LATER, HubKit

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
    check_writable(out)
    name = _new_name()
    _submit(kit, name, job, progress, stream=stream, dry=False)
    RunHistory(kit).copy_result(name, out)


def dry_run_at_hub(
    kit: HubKit, job: Job, progress: Callable[[str], None], *, wait: float = 0, stream: bool = True
) -> bytes:
    """A `DryRun` as JSON. It goes the way of a real run, and leaves nothing at the hub."""
    wait_for_hub(kit, wait)
    name = _new_name()
    try:
        _submit(kit, name, job, progress, stream=stream, dry=True)
        return read_file(kit.runs / name / RESULT_FOLDER / DRY_RUN_FILE)
    finally:
        shutil.rmtree(kit.runs / name, ignore_errors=True)


def _new_name() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


def _submit(
    kit: HubKit, name: str, job: Job, progress: Callable[[str], None], *, stream: bool, dry: bool
) -> None:
    """Follow a job to its end. An interrupt stops it at the hub too."""
    job_file, result = kit.runs / name / JOB_FILE, kit.runs / name / RESULT_FOLDER
    paths = {"hub": str(kit.folder), "job": str(job_file), "out": str(result)}
    with control(kit, timeout=None) as hub:  # a slow hub must not be sent the job twice
        if ahead := [run.name for run in hub.runs() if run.active]:
            progress(f"Waiting for run {ahead[-1]}: the hub trains one job at a time")
        write_atomically({job_file: tomli_w.dumps(job.model_dump(mode="json", exclude_none=True)).encode()})
        number = hub.start({**paths, "run": name, "stream": stream, "dry-run": dry})
        try:
            run = hub.follow(number, progress)
        except KeyboardInterrupt:
            hub.stop(number)
            raise
        if run.failure.startswith(TRY_LATER):
            away = [f"{site} is {seen}" for site, seen in hub.presence().items() if seen.state != "connected"]
            raise TryLater(" ".join([run.failure.removeprefix(TRY_LATER), *away]))
    if run.state != "completed":
        raise EsnfedError(run.failure or f"Run {name} was stopped. {HOW_TO_RESUME}")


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
            raise TryLater(f"{error} {HOW_TO_RESUME}") from None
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


def runs_of(kit: HubKit) -> list[RunOutcome]:
    """Oldest first. A hub that is running knows the state of its own runs, even if its disk is full."""
    kit.consortium()
    known = None
    with suppress(HubAway), control(kit) as hub:
        known = {run.name: run for run in hub.runs()}
    outcomes = RunHistory(kit).outcomes()
    for outcome in outcomes:
        if known and (run := known.get(outcome.run)):
            outcome.state, outcome.reason = "running" if run.state == "starting" else run.state, run.failure
        elif outcome.state == "running":
            outcome.state = "interrupted"
    return outcomes


def connected_sites(kit: HubKit) -> list[str]:
    with control(kit) as hub:
        online = hub.online_keys()
    return [card.name for card in kit.consortium().sites if card.node_key.encode() in online]
