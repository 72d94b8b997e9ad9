"""Submitting a job to a running hub, and bringing its result back."""

import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import tomli_w

from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_deploy.adapter.control import HubAway, control
from esnfed_protocols.consortium import read_file
from esnfed_protocols.job import Job
from esnfed_server.kit import HubKit

Progress = Callable[[str], None]
RETRY_SECONDS = 0.2


def prepare_run(kit: HubKit, job: Job) -> str:
    """Give the job a folder at the hub. Returns the run's name."""
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"
    content = tomli_w.dumps(job.model_dump(mode="json", exclude_none=True))
    write_atomically({kit.runs / name / "job.toml": content.encode()})
    return name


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


def attempt_run(kit: HubKit, name: str, out: Path, progress: Progress, *, stream: bool = True) -> None:
    """Start or resume a prepared run, and follow it to its end. An interrupt stops it at the hub too."""
    folder = kit.runs / name
    result = folder / "result"
    config = {"hub": str(kit.folder), "job": str(folder / "job.toml"), "out": str(result), "run": name}
    with control(kit) as hub:
        if ahead := [run.name for run in hub.runs() if run.active]:
            if name in ahead:
                raise EsnfedError(f"Run {name} is still going. Its result will be in {result}.")
            progress(f"Waiting for run {ahead[-1]}: the hub trains one job at a time")
        number = hub.start({**config, "stream": stream})
        try:
            run = hub.follow(number, progress)
        except KeyboardInterrupt:
            hub.stop(number)
            raise
    if run.state != "completed":
        raise EsnfedError(run.failure or f"Run {name} was stopped. Continue it with `--resume {name}`.")
    try:
        write_atomically({out / file.name: read_file(file) for file in result.iterdir()})
    except EsnfedError as error:
        raise EsnfedError(f"{error} The result is safe in {result}.") from None


def train_at_hub(
    kit: HubKit,
    job: Job,
    out: Path,
    progress: Progress,
    *,
    resume: str | None = None,
    wait: float = 0,
    stream: bool = True,
) -> None:
    """Train, resuming from the checkpoint whenever the hub is restarted in time."""
    wait_for_hub(kit, wait)
    if resume and resume not in [folder.name for folder in kit.runs.glob("*")]:
        raise EsnfedError(f"There is no run {resume!r} to resume. The runs are the folders in {kit.runs}.")
    if resume and Job.load(kit.runs / resume / "job.toml") != job:
        raise EsnfedError(
            f"Run {resume} had another job. Give {kit.runs / resume / 'job.toml'} to resume it."
        )
    name = resume or prepare_run(kit, job)
    progress(f"Run {name}")
    patience = max(wait, job.federation.wait)
    while True:
        try:
            return attempt_run(kit, name, out, progress, stream=stream)
        except HubAway:
            progress(f"The hub has stopped. Waiting {patience:g} s for it to come back")
        try:
            wait_for_hub(kit, patience)
        except HubAway as error:
            raise EsnfedError(f"{error} Then continue this run with `--resume {name}`.") from None


def stop_runs(kit: HubKit, name: str | None = None) -> list[str]:
    """Stop the named run, or else the one in progress. Returns the names of those stopped."""
    with control(kit) as hub:
        active = [run for run in hub.runs() if run.active]
        chosen = [run for run in active if run.name == name] if name else active[:1]
        if not chosen:
            raise EsnfedError(f"No run {name + ' ' if name else ''}is going. `esnfed hub status` lists them.")
        for run in chosen:
            hub.stop(run.number)
    return [run.name for run in chosen]


def connected_sites(kit: HubKit) -> list[str]:
    with control(kit) as hub:
        online = hub.online_keys()
    return [card.name for card in kit.consortium().sites if card.node_key.encode() in online]
