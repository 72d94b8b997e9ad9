"""The site's record of every reply, written before the reply leaves.

One JSON object a line. Each holds the SHA-256 of the line before it, and ends with its own.
"""

import hashlib
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel, ValidationError

from esnfed_core.errors import EsnfedError

AUDIT_FILE = "audit.jsonl"
_START = "0" * 64
# Replies that hold something computed from the data. Other entries reach the disk with these.
_RELEASES = ("answered", "uploaded")
_HASH_KEY = b',"hash":"'
_HASH_END = b'"}\n'
_SEAL_BYTES = len(_HASH_KEY) + 64 + len(_HASH_END)


class Entry(BaseModel):
    version: Literal[1] = 1
    time: datetime
    run: str
    what: str  # the kind of reply
    detail: str  # the kind of query, or the reason for a refusal
    cohort: tuple[str, ...]
    size: int
    request_sha256: str
    reply_sha256: str
    previous: str
    hash: str = ""


class AuditLog:
    def __init__(self, path: Path, *, durable: bool = True) -> None:
        self.path = path
        self._durable = durable

    def append(
        self, *, run: str, what: str, detail: str, cohort: Sequence[str], request_sha256: bytes, reply: bytes
    ) -> None:
        """A release's entry is on the disk when this returns. Several processes may share the log."""
        reply_sha256 = hashlib.sha256(reply).hexdigest()
        with open(self.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            # On Windows only simulated sites run, and each has its log to itself.
            with suppress(ImportError):
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX)
            entry = Entry(
                time=datetime.now(UTC),
                run=run,
                what=what,
                detail=detail,
                cohort=tuple(cohort),
                size=len(reply),
                request_sha256=request_sha256.hex(),
                reply_sha256=reply_sha256,
                previous=_last_hash(file),
            )
            body = entry.model_dump_json(exclude={"hash"}).encode().removesuffix(b"}")
            file.write(body + _seal(body))
            file.flush()
            if self._durable and what in _RELEASES:
                os.fsync(file.fileno())

    def entries(self) -> Iterator[Entry]:
        """Every entry, oldest first. Raises at the first one that breaks the chain."""
        previous = _START
        try:
            with self.path.open("rb") as file:
                for number, line in enumerate(file, start=1):
                    if not line.endswith(b"\n"):
                        return  # being written, or cut short by a crash: its reply has not left
                    entry = self._verified(line, number, previous)
                    previous = entry.hash
                    yield entry
        except OSError as error:
            raise EsnfedError(
                f"Cannot read {self.path}: {error.strerror}. Name the folder of a site that has run."
            ) from None

    def _verified(self, line: bytes, number: int, previous: str) -> Entry:
        advice = "Keep the file as evidence and compare it with a backup."
        if not line.endswith(_seal(line[:-_SEAL_BYTES])):
            raise EsnfedError(f"Line {number} of {self.path} was altered. {advice}")
        try:
            entry = Entry.model_validate_json(line)
        except ValidationError:
            raise EsnfedError(
                f"Line {number} of {self.path} is in a newer format. Upgrade esnfed-flower to read it."
            ) from None
        if entry.previous != previous:
            raise EsnfedError(f"Lines before line {number} of {self.path} were removed or changed. {advice}")
        return entry


def _seal(body: bytes) -> bytes:
    return _HASH_KEY + hashlib.sha256(body).hexdigest().encode() + _HASH_END


def _last_hash(file: IO[bytes]) -> str:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 1, 0))
    if file.read(1) not in (b"", b"\n"):
        # A crash or a full disk cut the last line short, so its reply never left.
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            size = content.rfind(b"\n") + 1
        file.truncate(size)
    if size < _SEAL_BYTES:
        return _START
    file.seek(size - 64 - len(_HASH_END))
    return file.read(64).decode(errors="replace")
