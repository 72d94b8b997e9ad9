"""CSV and its kin: semicolons, tabs and bars."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.headers import HEAD_ROWS, Positions, Request, find_header
from esnfed_core.tables.numbers import MISSING, decimal_evidence
from esnfed_core.tables.table import Table

_HEAD_BYTES = 1 << 18
# Semicolons come first so that, in a file of one column, 1,5 is one cell.
_SEPARATORS = ";,\t|"
_SPARE_COLUMNS = 3
_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d(?:\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")


class _Layout(NamedTuple):
    separator: str
    header: list[str]
    lines_before_data: int
    sample: list[list[str]]


def read_delimited(path: Path, request: Request) -> Table:
    """Polars reads a regular file in place, into the types that its first rows show.

    When a later row breaks those types, every cell is read as text, so that it can be judged and named.
    """
    with suppress(pl.exceptions.PolarsError, EsnfedError), path.open("rb") as file:
        return _read(path, path, _decode(file.read(_HEAD_BYTES)), request)
    text = _decode(path.read_bytes())
    layout = _find_layout(text, request.own_names, path)
    content = text.replace(f'{layout.separator} "', f'{layout.separator}"')
    try:
        return _read(path, (content if "\n" in text else content.replace("\r", "\n")).encode(), text, request)
    except pl.exceptions.PolarsError:
        raise _stray_quote(path, text, layout) from None


def read_header(path: Path) -> list[str]:
    return _find_layout(_decode(path.read_bytes()), (), path).header


def _decode(content: bytes) -> str:
    from charset_normalizer import from_bytes

    # Each of these maps different bytes to different text, so a wrong guess cannot merge two ids.
    return str(from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100).best() or "")


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record, and the line on which it ends."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        for record in reader:
            yield reader.line_num, record


def _find_layout(text: str, wanted: Sequence[str], path: Path) -> _Layout:
    head = text[:_HEAD_BYTES]
    if not head.strip() or re.search("[\x01-\x08]", head[:1000]):
        raise EsnfedError(
            f"{path} is empty or is not a table. Give a CSV file in UTF-8, a workbook or a Parquet file."
        )
    marks = [mark for mark in _SEPARATORS if mark in head] or [","]
    # In a file of one column the only commas may be decimal marks.
    marks = [";", ","] if marks == [","] and "," not in head.partition("\n")[0] else marks
    records = {mark: list(islice(_records(head, mark), HEAD_ROWS)) for mark in marks}
    headers = {mark: find_header([row for _, row in records[mark]], wanted) for mark in marks}
    separator = max(marks, key=headers.__getitem__)
    found, rows = headers[separator], records[separator]
    start = found.rows_before_data
    # The head may end in the middle of a row.
    sample = [row for _, row in rows[start:-1] or rows[start:]]
    return _Layout(separator, found.names, rows[start - 1][0] if start else 0, sample)


def _read(path: Path, content: Path | bytes, head: str, request: Request) -> Table:
    layout = _find_layout(head, request.own_names, path)
    positions = request.locate(layout.header, str(path))
    samples = {at: [row[at] for row in layout.sample if len(row) > at and row[at]] for at in positions.used}
    point_is_usual = layout.separator == "," or len(layout.header) == 1
    decimal = request.hints.decimal
    if decimal is None and not request.lenient:
        cells = {cell for at in positions.values.values() for cell in samples[at]}
        marks = [mark for mark in ".," if any(map(re.compile(decimal_evidence(mark)).match, cells))]
        decimal = "." if marks == ["."] else None
    numeric: list[int] = []
    if isinstance(content, Path):
        if "\n" not in head or "\0" in head or f'{layout.separator} "' in head:
            raise EsnfedError("Polars cannot read this file in place.")
        if decimal == "." or (decimal is None and point_is_usual):
            numeric = _numeric_columns(positions, samples, request)

    frame = _scan(content, layout, positions, {at: samples[at] for at in numeric}, samples)

    def place(row: int) -> str:
        return f"line {_line_of(_decode(path.read_bytes()), layout, row)}"

    if not request.lenient and len(overfull := frame["overfull"].arg_true()):
        raise EsnfedError(
            f"{path}, {place(overfull[0])} has more cells than the header's {len(layout.header)}. "
            f"Put quotes around any cell that holds {layout.separator!r}."
        )
    if request.lenient:
        shifted = pl.col(*{str(at) for at in positions.values.values()})
        frame = frame.with_columns(pl.when(~pl.col("overfull")).then(shifted))
    table = positions.table(lambda at: frame[str(at)].alias(layout.header[at].strip()), str(path), place)
    return replace(table, captions=frame["0"], decimal=decimal, point_is_usual=point_is_usual)


def _numeric_columns(positions: Positions, samples: dict[int, list[str]], request: Request) -> list[int]:
    labels = set(positions.values) if positions.wide else {request.data.target}
    textual = labels if any(isinstance(label, str) for label in request.classes or ()) else set()
    return [
        at
        for name, at in positions.values.items()
        if name not in textual
        and len(odd := _non_numbers(samples[at])) <= 1
        and all(cell.lower() in MISSING for cell in odd)
    ]


def _non_numbers(cells: list[str]) -> set[str]:
    return {cell for cell in cells if not _PLAIN_NUMBER.fullmatch(cell)}


def _scan(
    content: Path | bytes,
    layout: _Layout,
    positions: Positions,
    numeric: dict[int, list[str]],
    samples: dict[int, list[str]],
) -> pl.DataFrame:
    """The first column and the used ones, named by position, and whether each row is too long."""
    width = len(layout.header)
    while (
        width > positions.used[-1] + 1 and not layout.header[width - 1].strip() and _unused(layout, width - 1)
    ):
        width -= 1
    names = [str(at) for at in range(width + _SPARE_COLUMNS)]
    schema: dict[str, type[pl.DataType]] = dict.fromkeys(names, pl.String)
    schema |= {str(at): pl.Float64 for at in numeric}
    columns = {at: pl.col(str(at)) for at in (0, *positions.used)}
    iso = None
    if isinstance(content, Path) and positions.time is not None and (times := samples[positions.time]):
        if all(time.isascii() and time.isdigit() for time in times):
            schema[str(positions.time)] = pl.Int64
        elif all(forms := [_ISO_TIME.fullmatch(time) for time in times]) and (iso := forms[0]):
            columns[positions.time] = _from_iso(columns[positions.time], iso)
    spare = [pl.col(name).str.strip_chars().str.len_bytes() > 0 for name in names[width:]]
    scan = pl.scan_csv(
        content.absolute() if isinstance(content, Path) else content,
        has_header=False,
        separator=layout.separator,
        skip_lines=layout.lines_before_data,
        schema=schema,
        null_values={str(at): cell for at, cells in numeric.items() for cell in _non_numbers(cells)} or None,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
        glob=False,
    )
    overfull = pl.any_horizontal(spare).fill_null(False)
    frame = scan.select(*columns.values(), overfull=overfull).collect(engine="streaming")
    if iso and frame[str(positions.time)].min().year < 1000:  # type: ignore[union-attr]
        raise EsnfedError("Polars took a day or a month for a year.")
    return frame


def _unused(layout: _Layout, position: int) -> bool:
    """Whether a column without a name is only a separator at the end of each line."""
    filled = sum(len(row) > position and row[position].strip() != "" for row in layout.sample)
    return filled == 0 or any(len(row) > len(layout.header) for row in layout.sample)


def _from_iso(cells: pl.Expr, example: re.Match[str]) -> pl.Expr:
    joint, seconds, zone = example.groups()
    if joint is None:
        return cells.str.to_date("%Y-%m-%d")
    form = f"%Y-%m-%d{joint}%H:%M{':%S%.f' if seconds else ''}{'%#z' if zone else ''}"
    return cells.str.to_datetime(form, time_unit="us")


def _line_of(text: str, layout: _Layout, row: int) -> int:
    """Rows and lines differ by the header, and by line breaks inside quotes."""
    start = layout.lines_before_data
    ends = chain([start], (line for line, _ in _records(text, layout.separator) if line > start))
    return next(islice(ends, row, None), start + row) + 1


def _stray_quote(path: Path, text: str, layout: _Layout) -> EsnfedError:
    mark = re.escape(layout.separator)
    cell = rf'(?> *"(?:[^"]|"")*+"|[^"{mark}\r\n]*)'
    sound = re.compile(rf"(?:{cell}(?:{mark}{cell})*+(?:\r\n?|\n))*+")
    start = sum(len(line) for line in islice(io.StringIO(text, newline=""), layout.lines_before_data))
    line = text.count("\n", 0, sound.match(text, start).end()) + 1  # type: ignore[union-attr]
    return EsnfedError(
        f"{path}, line {line} has a stray quote mark. Close it, or put quotes around the cell and double it."
    )
