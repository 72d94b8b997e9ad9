"""The jobs that a site's operator has approved: one file for each in approvals/, named by its digest."""

import getpass
import os
import re
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from esnfed_client.guards.audit import AUDIT_FILE, AuditLog
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_core.files import read_file, write_atomically
from esnfed_protocols.digest import SHOWN_DIGITS, chosen_settings, job_digest
from esnfed_protocols.job import Job

APPROVALS_FOLDER = "approvals"


class Approval(BaseModel):
    version: Literal[1] = 1
    digest: str
    time: datetime
    user: str
    summary: str
    settings: dict[str, Any]
    most_runs: int | None = None
    until: date | None = None  # its last day, by the site's clock
    runs: list[str] = []  # those that have been answered, each with its data's tag, if there is a limit

    @property
    def limits(self) -> str:
        runs = (
            []
            if self.most_runs is None
            else [f"{self.most_runs - len(self.runs)} more of {self.most_runs} runs"]
        )
        return ", ".join([*runs, *([f"to {self.until}"] if self.until else [])]) or "no limit"

    def lapse(self, run: str) -> str | None:
        """Why it does not cover this run, if it does not. Until the table is read, `run` lacks the tag."""
        if self.until and date.today() > self.until:
            return f"its approval ended on {self.until}"
        is_counted = any(each.startswith(run) for each in self.runs)
        if self.most_runs is not None and not is_counted and len(self.runs) >= self.most_runs:
            return f"its approval was for {self.most_runs} run{'s' * (self.most_runs > 1)}"
        return None


class Approvals:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / APPROVALS_FOLDER
        self._audit = AuditLog(folder / AUDIT_FILE)

    def __contains__(self, digest: str) -> bool:
        return self._find(digest) is not None

    def admits(self, digest: str, run: str, data_tag: bytes | None = None) -> bool:
        """With `data_tag`, the run is about to answer, and counts. So a dry run or a failed opening is free.

        The hub names its runs, so one that goes on with other data counts again.
        """
        run = f"{run} {(data_tag or b'')[:8].hex()}"
        if (approval := self._find(digest)) is None:
            return False
        if data_tag is not None and approval.most_runs is not None and run not in approval.runs:
            with self._lock():
                if (approval := self._find(digest)) is None:
                    return False
                if not approval.lapse(run):
                    approval.runs.append(run)
                    self._write(approval)
        if lapse := approval.lapse(run):
            raise Refusal(
                f"job {digest[:SHOWN_DIGITS]} needs its approval again, because {lapse}. "
                "Its operator can run `esnfed site approve SITE JOB`"
            )
        return True

    def listed(self) -> list[Approval]:
        return sorted(map(_read, self._folder.glob("*.json")), key=lambda approval: approval.time)

    def grant(self, job: Job, most_runs: int | None = None, until: date | None = None) -> Approval:
        """The job is one from `without_paths`. It is in the audit log before it is in force."""
        approval = Approval(
            digest=job_digest(job),
            time=datetime.now(UTC),
            user=_user(),
            summary=summary_of(job),
            settings=chosen_settings(job),
            most_runs=most_runs,
            until=until,
        )
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._log("approved", approval.digest, f"by {approval.user}: {approval.summary}, {approval.limits}")
        with self._lock():
            self._write(approval)
        return approval

    def withdraw(self, start: str) -> str:
        """Withdraw the one approval whose digest starts so. It is out of force even if the disk is full."""
        is_digest = re.fullmatch(r"[0-9a-f]{4,64}", start := start.strip().lower())
        found = list(self._folder.glob(f"{start}*.json")) if is_digest else []
        if len(found) != 1:
            raise EsnfedError(
                f"{'More than one' if found else 'No'} approval has the digest {start!r:.80}. "
                f"Give the {SHOWN_DIGITS} digits that `esnfed site approvals` lists."
            )
        with self._lock():
            found[0].unlink()
        self._log("withdrawn", found[0].stem, f"by {_user()}")
        return found[0].stem

    def _find(self, digest: str) -> Approval | None:
        path = self._path(digest)
        try:
            return approval if path.exists() and (approval := _read(path)).digest == digest else None
        except (EsnfedError, OSError):
            raise Refusal(
                "it cannot read its approval of this job. Its operator should run `esnfed site approve` "
                "again, as the user who runs the site"
            ) from None

    def _write(self, approval: Approval) -> None:
        write_atomically(
            {self._path(approval.digest): approval.model_dump_json(indent=1).encode()}, private=True
        )

    def _lock(self) -> FileLock:
        """So that counting a run cannot bring back an approval that is being withdrawn."""
        return FileLock(self._folder.with_suffix(".lock"))

    def _path(self, digest: str) -> Path:
        return self._folder / f"{digest}.json"

    def _log(self, what: str, digest: str, detail: str) -> None:
        self._audit.append(
            what=what,
            detail=f"{digest[:SHOWN_DIGITS]} {detail}",
            request_sha256=digest,
        )


def summary_of(job: Job) -> str:
    privacy = "exact" if job.privacy.epsilon is None else f"ε = {job.privacy.epsilon:g}"
    return f"{job.strategy.name} on {', '.join(job.data.names)} ({privacy})"


def _read(path: Path) -> Approval:
    try:
        return Approval.model_validate_json(read_file(path))
    except ValidationError:
        raise EsnfedError(
            f"{path} is damaged, or in a newer format. Withdraw it, and approve the job again."
        ) from None


def _user() -> str:
    """Under sudo, the person behind the site's user. A container's user may have no name."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
    except ImportError:
        return "unknown"  # on Windows, without USERNAME
