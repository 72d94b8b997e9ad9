"""A workbook's cells, loaded by a child process with a cap on its memory.

The workbook library lays out the whole rectangle up to a sheet's farthest cell, and aborts its process
when it cannot. That process must not be a site.
"""

import io
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import polars as pl

# The cap. A full sheet needs about three times its unpacked size.
BASE_BYTES, BYTES_PER_UNPACKED_BYTE = 500 << 20, 20


class Unreadable(Exception):
    """The library refuses the file."""


class TooLarge(Exception):
    """The child ended without an answer."""


class Book:
    def __init__(self, child: "subprocess.Popen[bytes]", content: bytes) -> None:
        self._child = child
        self.sheet_names: list[str] = json.loads(self._ask(content))

    def cells(self, sheet: str, **options: Any) -> pl.DataFrame:
        """`options` are those of fastexcel's `load_sheet`."""
        return pl.read_ipc(self._ask(json.dumps({"idx_or_name": sheet, **options}).encode()))

    def _ask(self, question: bytes) -> bytes:
        assert self._child.stdin and self._child.stdout
        try:
            _send(self._child.stdin, question)
            answer = _receive(self._child.stdout)
        except (OSError, EOFError):
            raise TooLarge from None
        if not answer:
            raise Unreadable
        return answer


@contextmanager
def open_book(content: bytes, unpacked_size: int) -> Iterator[Book]:
    cap = BASE_BYTES + BYTES_PER_UNPACKED_BYTE * unpacked_size
    child = subprocess.Popen(
        [sys.executable, "-P", __file__, str(cap)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        # Threads' stacks count towards the cap.
        env=os.environ | {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "RUST_BACKTRACE": "0"},
    )
    try:
        yield Book(child, content)
    finally:
        child.kill()
        with suppress(OSError):
            child.communicate()


def _send(stream: IO[bytes], message: bytes) -> None:
    stream.writelines((len(message).to_bytes(8), message))
    stream.flush()


def _receive(stream: IO[bytes]) -> bytes:
    length = stream.read(8)
    message = stream.read(int.from_bytes(length))
    if len(length) < 8 or len(message) < int.from_bytes(length):
        raise EOFError
    return message


def _serve(cap: int) -> None:
    import fastexcel

    # Windows has no cap, and elsewhere a lower one may hold already.
    with suppress(ImportError, ValueError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold the records
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    questions, answers = sys.stdin.buffer, sys.stdout.buffer
    try:
        book = fastexcel.read_excel(_receive(questions))
        _send(answers, json.dumps(book.sheet_names).encode())
        while True:
            sheet = book.load_sheet(header_row=None, skip_rows=0, **json.loads(_receive(questions)))
            pl.DataFrame(sheet).write_ipc(cells := io.BytesIO())
            _send(answers, cells.getvalue())
            del sheet, cells
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError):
        _send(answers, b"")


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
