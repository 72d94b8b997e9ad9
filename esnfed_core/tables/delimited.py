"""CSV and its kin: semicolons, tabs and bars."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.dialect import HEAD_BYTES, Dialect, decode, find_dialect
from esnfed_core.tables.headers import Positions, Selection
from esnfed_core.tables.numbers import MISSING, decimal_evidence
from esnfed_core.tables.opening import DataFile
from esnfed_core.tables.table import Table
from esnfed_core.tables.times import from_iso, has_full_years, iso_format

_SPARE_COLUMNS = 2
_WHOLE = re.compile(r"[+-]?[0-9]+")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


class _Irregular(Exception):
    """The file must be read as text."""


@dataclass
class _Types:
    """What polars is to parse as it reads, by column position. The rest stays text."""

    dtypes: dict[int, type[pl.DataType]] = field(default_factory=dict)
    null_markers: dict[str, str] = field(default_factory=dict)
    time_format: str | None = None


def read_delimited(file: DataFile, request: Selection) -> Table:
    """Polars reads a regular file in place, into the types that its first rows show.

    When a later row breaks those types, every cell is read as text, so that it can be judged and named.
    """
    with suppress(pl.exceptions.PolarsError, EsnfedError, _Irregular), file.open() as stream:
        start = stream.read(HEAD_BYTES) + stream.readline()
        head = decode(start)
        dialect = find_dialect(head, request.own_names, file.path, request.lenient)
        if b"\n" in start and _is_strict(head, dialect):
            return _read(file, None, dialect, request)
    text = decode(file.read())
    dialect = find_dialect(text, request.own_names, file.path, request.lenient)
    if _is_strict(text, dialect):
        with suppress(pl.exceptions.PolarsError):
            return _read(file, text, dialect, request)
    return _read(file, dialect.mend_quotes(text, file.path), dialect, request)


def delimited_header(file: DataFile) -> list[str]:
    return find_dialect(decode(file.read()), (), file.path).header


def _is_strict(text: str, dialect: Dialect) -> bool:
    """False for the habit that polars would misread without a word."""
    return f'{dialect.separator} "' not in text


def _read(file: DataFile, text: str | None, dialect: Dialect, request: Selection) -> Table:
    """Without `text`, in place."""
    path, content = file.path, file.content if text is None else text.encode()
    positions = request.locate(dialect.header, str(path))
    point_is_usual = dialect.separator == "," or len(dialect.header) == 1
    decimal = request.hints.decimal or (None if request.lenient else _evident_mark(dialect, positions))
    points = decimal == "." or (decimal is None and point_is_usual)
    types = _infer_types(dialect, positions, request, points) if text is None else _Types()
    # In a private run, no record may decide whether a last column without a name is there.
    width = len(dialect.header) if request.lenient else dialect.width
    frame = _scan(content, dialect, width, positions, types, in_place=text is None)

    def place(row: int) -> str:
        return f"line {dialect.line_of(decode(file.read()), row)}"

    if len(overfull := frame["overfull"].arg_true()):
        if not request.lenient:
            raise EsnfedError(
                f"{path}, {place(overfull[0])} has more cells than the header has names. "
                f"Put quotes around any cell that holds {dialect.separator!r}."
            )
        shifted = pl.col(*{str(at) for at in positions.values.values()})
        frame = frame.with_columns(pl.when(~pl.col("overfull")).then(shifted))
    table = positions.table(lambda at: frame[str(at)].alias(dialect.header[at].strip()), str(path), place)
    return replace(table, captions=frame["0"], decimal=decimal, point_is_usual=point_is_usual)


def _evident_mark(dialect: Dialect, positions: Positions) -> str | None:
    cells = {cell for at in set(positions.values.values()) - positions.texts for cell in dialect.cells(at)}
    marks = [mark for mark in ".," if any(map(re.compile(decimal_evidence(mark)).match, cells))]
    return "." if marks == ["."] else None


def _infer_types(dialect: Dialect, positions: Positions, request: Selection, points: bool) -> _Types:
    types = _Types()
    number, dtype = (_DECIMAL, pl.Float64) if points else (_WHOLE, pl.Int64)
    # As a number, 1e0 is the label 1. In a private run, whether it is may not depend on other rows.
    labels_are_text = any(request.lenient or isinstance(label, str) for label in request.classes or ())
    for at in positions.values.values():
        odd = {cell for cell in dialect.cells(at) if not number.fullmatch(cell)}
        is_text = labels_are_text and (positions.wide or at == positions.values.get(request.data.target))
        if (
            not is_text
            and at not in positions.texts
            and len(odd) <= 1
            and all(cell.lower() in MISSING for cell in odd)
        ):
            types.dtypes[at] = dtype
            types.null_markers |= {str(at): marker for marker in odd}
    if request.lenient:
        # Polars takes times that the text's reader does not, and one record can force the text on all.
        types.dtypes = {at: dtype for at, dtype in types.dtypes.items() if at != positions.time}
        return types
    is_typed = positions.time != positions.group and request.hints.time_format is None
    if is_typed and positions.time is not None and (times := dialect.cells(positions.time)):
        types.time_format = iso_format(times)
        if all(map(_WHOLE.fullmatch, times)):
            types.dtypes[positions.time] = pl.Int64
    return types


def _scan(
    content: Path | bytes, dialect: Dialect, width: int, positions: Positions, types: _Types, in_place: bool
) -> pl.DataFrame:
    """The first column and the used ones, named by position, and whether each row is too long."""
    width = max(width, positions.used[-1] + 1)
    schema = {str(at): types.dtypes.get(at, pl.String) for at in range(width)}
    columns = {at: pl.col(str(at)) for at in (0, *positions.used)}
    if positions.time is not None and types.time_format:
        columns[positions.time] = from_iso(columns[positions.time], types.time_format, strict=True)
    # Polars overlooks extra cells unless it is asked for them. Booleans take the least room.
    spare = [str(width + extra) for extra in range(_SPARE_COLUMNS)]
    filled = pl.col(spare).is_not_null() if in_place else pl.col(spare).str.strip_chars() != ""
    scan = pl.scan_csv(
        content,
        has_header=False,
        separator=dialect.separator,
        skip_lines=dialect.lines_before_data,
        schema=schema | dict.fromkeys(spare, pl.Boolean if in_place else pl.String),
        null_values=types.null_markers or None,
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
        glob=False,
    )
    overfull = pl.any_horizontal(filled).fill_null(False)
    frame = scan.select(*columns.values(), overfull=overfull).collect(engine="streaming")
    if types.time_format and not has_full_years(frame[str(positions.time)]):
        raise _Irregular
    return frame
