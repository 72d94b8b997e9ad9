"""The runs that a hub or a site keeps in runs/: how each ended, and deleting old ones."""

import logging
import re
import shutil
import time
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from esnfed_client.kit import SiteKit
from esnfed_core.errors import EsnfedError
from esnfed_core.files import read_file, write_atomically
from esnfed_core.models.model import MODEL_FILE
from esnfed_core.models.results import BOOKMARK_FILE
from esnfed_protocols.roster import NAME_PATTERN
from esnfed_server.kit import HubKit
from esnfed_server.results import write_result

log = logging.getLogger(__name__)

OUTCOME_FILE, JOB_FILE, RESULT_FOLDER = "outcome.json", "job.toml", "result"
# "unrecorded" is a run that never started, one of release 0.1 with no result, or one that met a full disk.
STATES = ("pending", "running", "completed", "failed", "stopped", "interrupted", "unrecorded")


class RunOutcome(BaseModel):
    version: Literal[1] = 1
    run: str
    state: str
    reason: str = ""
    started: datetime
    finished: datetime | None = None


class RunHistory:
    """A hub's runs. Each has a folder with its job, its outcome and, if it completed, its result."""

    def __init__(self, kit: HubKit) -> None:
        self._kit = kit

    def outcomes(self) -> list[RunOutcome]:
        """Oldest first."""
        found = (self._outcome(job.parent) for job in self._kit.runs.glob(f"*/{JOB_FILE}"))
        return sorted(found, key=lambda outcome: outcome.started)

    def record(self, run: str, state: str, reason: str = "") -> None:
        """A hub must outlive a full disk, so a failure is only logged."""
        now = datetime.now(UTC)
        try:
            folder = self.folder_of(run)
            started, finished = (now, None) if state == "running" else (self._outcome(folder).started, now)
            outcome = RunOutcome(run=run, state=state, reason=reason, started=started, finished=finished)
            write_atomically({folder / OUTCOME_FILE: outcome.model_dump_json(indent=1).encode()})
        except EsnfedError as error:
            log.error("The outcome of run %s is not recorded. %s", run, error)

    def mark_interrupted(self) -> None:
        """For a hub that is starting, and so has no run in progress."""
        for outcome in self.outcomes():
            if outcome.state == "running":
                self.record(outcome.run, "interrupted", "The hub stopped during this run.")

    def folder_of(self, run: str) -> Path:
        if not (re.fullmatch(NAME_PATTERN, run) and (self._kit.runs / run / JOB_FILE).exists()):
            raise EsnfedError(f"The hub has no run named {run!r:.80}. `esnfed hub runs` lists them.")
        return self._kit.runs / run

    def copy_result(self, run: str, out: Path) -> None:
        folder = self.folder_of(run)
        if not (folder / RESULT_FOLDER / MODEL_FILE).exists():
            raise EsnfedError(f"Run {run} has no result. `esnfed hub runs` says why.")
        files = {file.name: read_file(file) for file in (folder / RESULT_FOLDER).iterdir()}
        try:
            write_result(out, files)
        except EsnfedError as error:
            raise EsnfedError(
                f"{error} The result is safe: get it with `esnfed hub fetch HUB {run}`."
            ) from None

    def _outcome(self, folder: Path) -> RunOutcome:
        try:
            return RunOutcome.model_validate_json((folder / OUTCOME_FILE).read_bytes())
        except (OSError, ValidationError):
            model = folder / RESULT_FOLDER / MODEL_FILE
            return RunOutcome(
                run=folder.name,
                state="completed" if model.exists() else "unrecorded",
                started=_modified(folder / JOB_FILE),
                finished=_modified(model) if model.exists() else None,
            )


def prune_hub(kit: HubKit, days: float, active: Collection[str]) -> list[Path]:
    """Delete old runs and checkpoints, but not the latest result, which the next run may resume."""
    kept = {kit.runs / run for run in active} | _latest_with(kit.runs, f"{RESULT_FOLDER}/{MODEL_FILE}")
    # There is no telling which checkpoint an active run is reading.
    checkpoints = [] if active else list(kit.checkpoints.glob("*"))
    return _delete_older({*kit.runs.glob("*/"), *checkpoints} - kept, days)


def prune_site(kit: SiteKit, days: float) -> list[Path]:
    """Delete old runs, but not the latest model, nor the latest bookmark, which the next run may need."""
    kept = _latest_with(kit.runs, MODEL_FILE) | _latest_with(kit.runs, BOOKMARK_FILE)
    return _delete_older(set(kit.runs.glob("*/")) - kept, days)


def _latest_with(runs: Path, file: str) -> set[Path]:
    """By the file's time, and by that in the run's name, which a restored backup keeps."""
    folders = [folder for folder in runs.glob("*/") if (folder / file).exists()]
    dated = sorted(folder for folder in folders if re.match(r"\d{8}-\d{6}-", folder.name))
    return {*sorted(folders, key=lambda folder: _modified(folder / file))[-1:], *dated[-1:]}


def _delete_older(paths: Iterable[Path], days: float) -> list[Path]:
    limit = time.time() - days * 24 * 3600
    old = sorted(
        path
        for path in paths
        if not path.is_symlink() and all(each.lstat().st_mtime < limit for each in (path, *path.rglob("*")))
    )
    for path in old:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return old


def _modified(path: Path) -> datetime:
    return datetime.fromtimestamp(path.stat().st_mtime, UTC)
