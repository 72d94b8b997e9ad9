"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import fastexcel
import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.headers import HEAD_ROWS, Header, Request, find_header
from esnfed_core.tables.table import Table


class _Sheet(NamedTuple):
    found: Header
    name: str


def read_workbook(path: Path, request: Request) -> Table:
    with _open(path) as book:
        sheet = _choose_sheet(book, request.own_names, request.hints.sheet, path, request.lenient)
        origin, first = f"{path}, sheet {sheet.name!r}", sheet.found.rows_before_data
        positions = request.locate(sheet.found.names, origin)
        # Only cells that hold a number, and not text that looks like one, can be had as booleans.
        dtypes = ("string", "float", "boolean")
        texts, numbers, truths = (_cells(book, sheet.name, dtypes=dtype)[first:] for dtype in dtypes)

    def column(position: int) -> pl.Series:
        cells = texts.to_series(position).alias(sheet.found.names[position].strip())
        if position == positions.time and cells.str.contains(r"^\d{4}-.* (\d\d:){2}\d\d").any():
            timed = cells.str.contains(r":\d\d") & ~cells.str.ends_with(" 00:00:00")
            return cells if timed.any() else cells.str.strip_suffix(" 00:00:00")
        if position in positions.values.values() and position not in positions.texts:
            numeric = truths.to_series(position).is_not_null()
            return _respell(cells, numbers.to_series(position), numeric, request.hints.decimal or ".")
        return cells

    table = positions.table(column, origin, lambda row: f"row {first + row + 1}")
    return replace(table, captions=texts.to_series(0))


def _respell(cells: pl.Series, numbers: pl.Series, numeric: pl.Series, mark: str) -> pl.Series:
    """The cells, with true numbers written in full and so that 1.234 cannot be taken for thousands."""
    exact = numbers.cast(pl.String).str.strip_suffix(".0").str.replace(r"(\.\d{3})(e|$)", "${1}0${2}")
    # A date or a truth value stays as it is, rather than pass for its serial number.
    numeric &= cells.cast(pl.Float64, strict=False).is_not_null()
    return exact.str.replace(".", mark, literal=True).zip_with(numeric, cells).alias(cells.name)


def read_header(path: Path, sheet: str | None) -> list[str]:
    with _open(path) as book:
        return _choose_sheet(book, (), sheet, path).found.names


@contextmanager
def _open(path: Path) -> Iterator[fastexcel.ExcelReader]:
    try:
        yield fastexcel.read_excel(path.read_bytes())
    except fastexcel.FastExcelError:
        raise EsnfedError(
            f"{path} cannot be opened as a workbook. It may be damaged, password-protected or a zip archive. "
            "Save the table again as .xlsx or CSV."
        ) from None


def _cells(book: fastexcel.ExcelReader, sheet: str, **options: Any) -> pl.DataFrame:
    return pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=0, **options))


def _choose_sheet(
    book: fastexcel.ExcelReader,
    wanted: Sequence[str],
    named: str | None,
    path: Path,
    first_only: bool = False,
) -> _Sheet:
    if named is not None and named not in book.sheet_names:
        raise EsnfedError(f"{path} has no sheet {named!r}. Set `sheet` to one of {book.sheet_names}.")
    sheets = []
    for name in book.sheet_names if named is None else [named]:
        rows = _cells(book, name, dtypes="string", n_rows=HEAD_ROWS).fill_null("").rows()
        sheets.append(_Sheet(find_header(rows, wanted, first_only), name))
    best = max(sheets, key=lambda sheet: sheet.found)
    rivals = [sheet.name for sheet in sheets if sheet.found.matches == best.found.matches > 0]
    if len(rivals) > 1:
        raise EsnfedError(f"{path} has the job's columns on several sheets. Set `sheet` to one of {rivals}.")
    return best
