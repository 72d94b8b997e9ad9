"""How a text file is laid out: its separator, its header, and the line that holds each row."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.headers import HEAD_ROWS, find_header

HEAD_BYTES = 1 << 18
# Semicolons come first so that, in a file of one column, 1,5 is one cell.
_SEPARATORS = ";,\t|"
# Windows-1252 gives five bytes no meaning. They keep their number, so that no two ids can merge.
_WINDOWS = [bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)]


def _as_windows(error: Any) -> tuple[str, int]:
    return "".join(_WINDOWS[byte] for byte in error.object[error.start : error.end]), error.end


codecs.register_error("esnfed-windows", _as_windows)


def decode(content: bytes) -> str:
    """Unicode, in which a stray byte is Windows-1252. So no record changes how another is read."""
    encoding = "utf-16" if content.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8-sig"
    text = content.decode(encoding, "esnfed-windows")
    return text if "\n" in text else text.replace("\r", "\n")


class Dialect(NamedTuple):
    separator: str
    header: list[str]
    lines_before_data: int
    sample: list[list[str]]

    def cells(self, position: int) -> list[str]:
        """A column's first cells, without the blanks."""
        return [row[position] for row in self.sample if len(row) > position and row[position]]

    @property
    def width(self) -> int:
        """The number of columns, less any that only a separator at the end of each line makes."""
        width, overfull = len(self.header), any(len(row) > len(self.header) for row in self.sample)
        while width and not self.header[width - 1].strip() and (overfull or not self.cells(width - 1)):
            width -= 1
        return width

    def line_of(self, text: str, row: int) -> int:
        """Rows and lines differ by the header, and by line breaks inside quotes."""
        start = self.lines_before_data
        ends = chain([start], (line for line, _ in _records(text, self.separator) if line > start))
        return next(islice(ends, row, None), start + row) + 1

    def mend_quotes(self, text: str, path: Path) -> str:
        """Polars takes neither an inch mark in a bare cell, nor spaces around a quoted one."""
        *head, body = text.split("\n", self.lines_before_data)
        ends = rf"{self.separator}\r\n"

        def mended(cell: re.Match[str]) -> str:
            if not cell["quoted"] and cell[0].lstrip().startswith('"'):
                line = len(head) + body.count("\n", 0, cell.start()) + 1
                raise EsnfedError(
                    f"{path}, line {line} has a stray quote mark. Close it where its cell ends, or remove it."
                )
            return cell["quoted"] or '"' + cell[0].replace('"', '""') + '"'

        quoted, bare = rf' *+(?P<quoted>(?:"[^"]*+")++) *+(?![^{ends}])', rf'[^"{ends}]*+"[^{ends}]*'
        return "\n" * len(head) + re.sub(rf"(?<![^{ends}])(?:{quoted}|{bare})", mended, body)


def find_dialect(text: str, wanted: Sequence[str], path: Path, first_only: bool = False) -> Dialect:
    # A wide file's header alone can be longer than the usual head.
    head = text[: max(HEAD_BYTES, text.find("\n", HEAD_BYTES) + 1)]
    marks = [mark for mark in _SEPARATORS if mark in head or mark == ";"]
    records = {mark: list(islice(_records(head, mark), HEAD_ROWS)) for mark in marks}
    headers = {mark: find_header([row for _, row in records[mark]], wanted, first_only) for mark in marks}
    separator = max(marks, key=headers.__getitem__)
    found, rows = headers[separator], records[separator]
    if not head.strip() or (not found.matches and re.search("[\x00-\x08]", head[:1000])):
        raise EsnfedError(
            f"{path} is empty or is not a table. Give a CSV file in UTF-8, a workbook or a Parquet file."
        )
    start = found.rows_before_data
    sample = [row for _, row in rows[start:]]
    return Dialect(separator, found.names, rows[start - 1][0] if start else 0, sample)


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record, and the line on which it ends."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        for record in reader:
            yield reader.line_num, record
