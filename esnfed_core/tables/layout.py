"""How a text file is laid out: its separator, its header, and the line that holds each row."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.headers import HEAD_ROWS, find_header

HEAD_BYTES = 1 << 18
# Semicolons come first so that, in a file of one column, 1,5 is one cell.
_SEPARATORS = ";,\t|"
# In order of preference. Each maps different bytes to different text, so none can merge two ids.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def decode(content: bytes) -> str:
    from charset_normalizer import from_bytes

    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
    return str(min(readings, key=lambda reading: _ENCODINGS.index(reading.encoding), default=""))


class Layout(NamedTuple):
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

    def requote(self, text: str, path: Path) -> str:
        """The same records in the strict form that polars needs: no inch marks, no space before a quote."""
        start, lines, tidy = self.lines_before_data, io.StringIO(text, newline=""), io.StringIO()
        reader = csv.reader(
            islice(lines, start, None), delimiter=self.separator, skipinitialspace=True, strict=True
        )
        writer, line = csv.writer(tidy, delimiter=self.separator), start
        try:
            for record in reader:
                writer.writerow(record)
                line = start + reader.line_num
        except csv.Error:
            raise EsnfedError(
                f"{path}, line {line + 1} has a stray quote mark. Close it where its cell ends, or remove it."
            ) from None
        return "\n" * start + tidy.getvalue()


def find_layout(text: str, wanted: Sequence[str], path: Path, first_only: bool = False) -> Layout:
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
    return Layout(separator, found.names, rows[start - 1][0] if start else 0, sample)


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record, and the line on which it ends."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        for record in reader:
            yield reader.line_num, record
