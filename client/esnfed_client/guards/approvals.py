"""The jobs that a site's operator has approved: one file for each in approvals/, named by its digest."""

import getpass
import os
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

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


class Approvals:
    def __init__(self, folder: Path) -> None:
        self._folder = folder / APPROVALS_FOLDER
        self._audit = AuditLog(folder / AUDIT_FILE)

    def __contains__(self, digest: str) -> bool:
        path = self._path(digest)
        try:
            return path.exists() and _read(path).digest == digest
        except (EsnfedError, OSError):
            raise Refusal(
                "it cannot read its approval of this job. Its operator should run `esnfed site approve` "
                "again, as the user who runs the site"
            ) from None

    def listed(self) -> list[Approval]:
        return sorted(map(_read, self._folder.glob("*.json")), key=lambda approval: approval.time)

    def grant(self, job: Job) -> Approval:
        """The job is one from `without_paths`. It is in the audit log before it is in force."""
        approval = Approval(
            digest=job_digest(job),
            time=datetime.now(UTC),
            user=_user(),
            summary=summary_of(job),
            settings=chosen_settings(job),
        )
        self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._log("approved", approval.digest, f"by {approval.user}: {approval.summary}")
        content = approval.model_dump_json(indent=1).encode()
        write_atomically({self._path(approval.digest): content}, private=True)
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
        found[0].unlink()
        self._log("withdrawn", found[0].stem, f"by {_user()}")
        return found[0].stem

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
