"""The hub's checkpoint: every finished total, by the hash of its query.

A strategy that is run again asks the same queries, gets the same totals from here, and so reaches the point
where it stopped without asking any site. The file is a header and then totals.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from pathlib import Path

from pydantic import TypeAdapter

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_core.wire import Wire, WireFloats
from esnfed_protocols import codec
from esnfed_protocols.messages import release
from esnfed_server.federation.records import append_records, framed, read_record

_MAGIC = b"esnfed checkpoint "
_FORMAT = _MAGIC + b"1\n"


class _Header(Wire):
    release: str
    data_tags: dict[str, bytes]  # the cohort; each tag covers the job and that site's data


class _Total(Wire):
    run: str = ""
    query: bytes
    values: WireFloats


_HEADER, _TOTAL = TypeAdapter(_Header), TypeAdapter(_Total)


class Journal:
    def __init__(self, path: Path, run: str) -> None:
        self.latest_run = ""  # of those whose totals it resumes
        self._path = path
        self._run = run
        self._saved: defaultdict[bytes, deque[int]] = defaultdict(deque)
        self._end = 0  # of the last whole record; 0 until the file belongs to this run

    def resume(self, data_tags: Mapping[str, bytes]) -> tuple[str, ...]:
        """The saved cohort, if all of it is here with the same job and data. Otherwise nothing."""
        try:
            with self._path.open("rb") as file:
                self._check_format(file.readline(64))
                record = read_record(file)
                header = None if record is None else codec.decode(record, _HEADER)
                if not header or header.release != release() or header.data_tags.items() - data_tags.items():
                    return ()
                self._end = file.tell()
                while (record := read_record(file)) is not None:
                    total = codec.decode(record, _TOTAL)
                    self._saved[total.query].append(self._end)
                    self._end, self.latest_run = file.tell(), total.run
                return tuple(sorted(header.data_tags))
        except FileNotFoundError:
            return ()
        except OSError as error:
            raise EsnfedError(f"Cannot read the checkpoint {self._path}: {error.strerror}.") from None

    def replay(self, query: bytes) -> Floats | None:
        """Each saved total is given once, so a query that is asked twice gets its two totals in order."""
        if not self._saved.get(query):
            return None
        with self._path.open("rb") as file:
            file.seek(self._saved[query].popleft())
            record = read_record(file)
        return None if record is None else codec.decode(record, _TOTAL).values.copy()

    def record(self, data_tags: Mapping[str, bytes], query: bytes, values: Floats) -> None:
        if not self._end:
            start = _FORMAT + framed(_Header(release=release(), data_tags=dict(data_tags)))
            write_atomically({self._path: start}, private=True)
            self._end = len(start)
        # A total that a power cut takes is only asked for again.
        total = _Total(run=self._run, query=query, values=values)
        self._end = append_records(self._path, self._end, [total], durable=False)

    def disown(self) -> None:
        """For a new cohort. The file serves the old one until a new total replaces it."""
        self._saved.clear()
        self._end = 0

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def _check_format(self, first_line: bytes) -> None:
        if first_line.startswith(_MAGIC) and first_line != _FORMAT:
            raise EsnfedError(f"{self._path} is from a newer esnfed. Upgrade, or delete it to start again.")
        if first_line != _FORMAT:
            raise EsnfedError(f"{self._path} is not a checkpoint. Name another file, or delete it.")
