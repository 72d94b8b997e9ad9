"""The site's record of every reply, written before the reply leaves.

One JSON object a line. Each holds the SHA-256 of the line before it, and ends with its own. The site signs
the lines that it writes as it serves, and each signature so vouches for all that went before.
"""

import hashlib
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from esnfed_core.errors import EsnfedError
from esnfed_protocols.roster import Roster

AUDIT_FILE = "audit.jsonl"
_START = "0" * 64
_SIGNATURE_KEY = b',"signature":"'
_HASH_KEY = b',"hash":"'
_HASH_END = b'"}\n'
_SEAL_BYTES = len(_HASH_KEY) + 64 + len(_HASH_END)

Hex = Annotated[str, Field(pattern="^([0-9a-f]{2})*$")]


class Entry(BaseModel):
    version: Literal[1, 2]  # in version 1 nothing is signed
    time: datetime
    run: str = ""
    what: str  # the kind of reply
    detail: str = ""  # the kind of query, or the reason for a refusal
    cohort: tuple[str, ...] = ()
    exact_job: str = ""  # the digest of the job, where a run without noise opens
    files: dict[str, str] = {}  # the SHA-256 of each file of a delivered result
    size: int = 0
    request_sha256: Hex = ""
    hub_signature: Hex = ""
    reply_sha256: str = ""
    previous: str
    signature: Hex = ""
    hash: str = ""


class AuditLog:
    def __init__(
        self, path: Path, *, durable: bool = True, sign: Callable[[bytes], bytes] | None = None
    ) -> None:
        self.path = path
        self._durable = durable
        self._sign = sign

    def append(self, **fields: Any) -> None:
        """The entry is on the disk when this returns. Several processes may share the log."""
        with open(self.path, "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            # On Windows only simulated sites run, and each has its log to itself.
            with suppress(ImportError):
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX)
            entry = Entry(version=2, time=datetime.now(UTC), previous=_last_hash(file), **fields)
            body = entry.model_dump_json(exclude_defaults=True).encode().removesuffix(b"}")
            if self._sign:
                body += _SIGNATURE_KEY + self._sign(_statement(body)).hex().encode() + b'"'
            file.write(body + _seal(body))
            file.flush()
            if self._durable:
                os.fsync(file.fileno())

    def signed_entries(self, run: str, key: bytes) -> list[Entry]:
        """One run's, if this key vouches for them. A run of release 0.1 has no signatures to check."""
        found = [(entry, line) for entry, line in self._lines() if entry.run == run]
        if any(entry.version > 1 for entry, _ in found):
            entry, line = found[-1]
            statement = _statement(line.rpartition(_SIGNATURE_KEY)[0])
            if not Roster({"site": key}).signed("site", statement, bytes.fromhex(entry.signature)):
                raise EsnfedError(f"{self.path} was rewritten: the key on its card did not sign run {run}.")
        return [entry for entry, _ in found]

    def exact_runs(self) -> list[Entry]:
        """The opening of each exact run in which something left the site."""
        opened, answered = dict[str, Entry](), set()
        for entry in self.entries():
            if entry.exact_job:
                opened.setdefault(entry.run, entry)
            elif entry.what in ("uploaded", "answered"):
                answered.add(entry.run)
        return [entry for run, entry in opened.items() if run in answered]

    def entries(self) -> Iterator[Entry]:
        """Every entry, oldest first. Raises at the first one that breaks the chain."""
        return (entry for entry, _ in self._lines())

    def _lines(self) -> Iterator[tuple[Entry, bytes]]:
        previous = _START
        try:
            with self.path.open("rb") as file:
                for number, line in enumerate(file, start=1):
                    if not line.endswith(b"\n"):
                        return  # being written, or cut short by a crash: its reply has not left
                    entry = self._verified(line, number, previous)
                    previous = entry.hash
                    yield entry, line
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


def _statement(body: bytes) -> bytes:
    return b"esnfed audit" + body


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
