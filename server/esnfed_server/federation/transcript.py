"""All that the hub and the sites said in an exact run, for `esnfed verify`.

A run that resumes from a checkpoint starts with a copy of the interrupted run's transcript, so that one file
accounts for every total.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter
from threadpoolctl import threadpool_info

from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_core.wire import Blob, Wire
from esnfed_protocols import codec
from esnfed_protocols.messages import Name, release
from esnfed_protocols.roster import Roster
from esnfed_server.federation.records import append_records, read_record

TRANSCRIPT_FILE = "transcript"
_MAGIC = b"esnfed transcript "
_FORMAT = _MAGIC + b"1\n"


class Began(Wire):
    kind: Literal["began"] = "began"
    run: Name
    release: str
    keys: dict[str, bytes]  # the roster, which the sites vouch for by its fingerprint
    allows_absences: bool
    threads: int = Field(ge=1, le=1024)  # of the hub's linear algebra, whose rounding depends on them
    kernels: str  # and on these


class Sent(Wire):
    kind: Literal["sent"] = "sent"
    sites: tuple[str, ...]
    request: Blob


class Received(Wire):
    kind: Literal["received"] = "received"
    site: str
    reply: Blob


class Recalled(Wire):
    """A total came from the checkpoint."""

    kind: Literal["recalled"] = "recalled"
    query: bytes  # its digest


class Kept(Wire):
    """A file of the result that sites are not sent, but a later run may start from."""

    kind: Literal["kept"] = "kept"
    name: str
    content: Blob


Record = Began | Sent | Received | Recalled | Kept
_RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="kind")])


class Transcript:
    def __init__(self, runs: Path, run: str, roster: Roster) -> None:
        self._runs = runs
        self._path = runs / run / TRANSCRIPT_FILE
        if self._path.exists():
            raise EsnfedError(f"There has been a run named {run} already. Give this one another name.")
        write_atomically({self._path: _FORMAT}, private=True)
        self._end = len(_FORMAT)
        threads, kernels = blas_in_use()
        keys, allows_absences = dict(roster.keys), roster.allows_absences
        self.write(
            Began(
                run=run,
                release=release(),
                keys=keys,
                allows_absences=allows_absences,
                threads=threads,
                kernels=kernels,
            )
        )

    def write(self, *records: Record, durable: bool = False) -> None:
        self._end = append_records(self._path, self._end, records, durable=durable)

    def go_on_from(self, run: str) -> bool:
        """False if that run's transcript is not there, whole, to vouch for its totals."""
        earlier, joined = self._runs / run / TRANSCRIPT_FILE, self._path.with_suffix(".joined")
        try:
            for _ in read_transcript(earlier):
                pass
            write_atomically({joined: b""}, private=True)
            shutil.copyfile(earlier, joined)
            self._end = append_records(
                joined, earlier.stat().st_size, read_transcript(self._path), durable=True
            )
        except (EsnfedError, OSError):
            joined.unlink(missing_ok=True)
            return False
        joined.replace(self._path)
        return True


def blas_in_use() -> tuple[int, str]:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return (pools[0]["num_threads"], pools[0].get("architecture", "")) if pools else (1, "")


def read_transcript(path: Path) -> Iterator[Record]:
    try:
        with path.open("rb") as file:
            if (first_line := file.readline(64)) != _FORMAT:
                fault = "in a newer format. Upgrade" if first_line.startswith(_MAGIC) else "no transcript"
                raise EsnfedError(f"{path} is {fault}.")
            while file.peek(1):
                start = file.tell()
                try:
                    yield codec.decode(read_record(file) or b"", _RECORD)
                except codec.Malformed:
                    raise EsnfedError(f"{path} was cut or altered, from byte {start:,}.") from None
    except OSError as error:
        raise EsnfedError(
            f"Cannot read {path}: {error.strerror}. Private runs, pruned ones and release 0.1's have "
            "none. Any other run that `esnfed site status` lists as exact cannot be trusted without it."
        ) from None
