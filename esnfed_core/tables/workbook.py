"""Excel and OpenDocument workbooks."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.headers import HEAD_ROWS, Header, Selection, find_header
from esnfed_core.tables.opening import DataFile
from esnfed_core.tables.sheets import Book, TooLarge, Unreadable, open_book
from esnfed_core.tables.table import Table

_EXACT_DIGITS = 15  # Excel turns the rest of a number's digits into zeros
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})([0-9]{1,7})"[^>]*(?<!/)>')
_SEARCHED_BYTES = 64 << 20


class _Sheet(NamedTuple):
    found: Header
    name: str


def read_workbook(file: DataFile, request: Selection) -> Table:
    path = file.path
    with _open(file) as book:
        sheet = _choose_sheet(book, request.own_names, request.hints.sheet, path, request.lenient)
        origin, first = f"{path}, sheet {sheet.name!r}", sheet.found.rows_before_data
        positions = request.locate(sheet.found.names, origin)
        # Only cells that hold a number, and not text that looks like one, can be had as booleans.
        dtypes = ("string", "float", "boolean")
        used = sorted({0, *positions.used})
        names = [f"__UNNAMED__{at}" for at in used]  # fastexcel's, which count from the first filled column
        loads = (book.cells(sheet.name, dtypes=dtype, use_columns=names)[first:] for dtype in dtypes)
        texts, numbers, truths = (dict(zip(used, load.get_columns(), strict=True)) for load in loads)

    def column(position: int) -> pl.Series:
        cells = texts[position].alias(sheet.found.names[position].strip())
        numeric = truths[position].is_not_null()
        if position in (positions.entity, positions.group):
            rounded = (numeric & (numbers[position].abs() >= 10.0**_EXACT_DIGITS)).arg_true()
            return cells.scatter(rounded, [f"{number:.14E}" for number in numbers[position].gather(rounded)])
        if position == positions.time and cells.str.contains(r"^\d{4}-.* (\d\d:){2}\d\d").any():
            timed = cells.str.contains(r":\d\d") & ~cells.str.ends_with(" 00:00:00")
            return cells if timed.any() else cells.str.strip_suffix(" 00:00:00")
        if position in positions.values.values() and position not in positions.texts:
            return _respell(cells, numbers[position], numeric, request.hints.decimal or ".")
        return cells

    table = positions.table(column, origin, lambda row: f"row {first + row + 1}")
    return replace(table, captions=texts[0])


def _respell(cells: pl.Series, numbers: pl.Series, numeric: pl.Series, mark: str) -> pl.Series:
    """The cells, with true numbers written in full and so that 1.234 cannot be taken for thousands."""
    exact = numbers.cast(pl.String).str.strip_suffix(".0").str.replace(r"(\.\d{3})(e|$)", "${1}0${2}")
    # A date or a truth value stays as it is, rather than pass for its serial number.
    numeric &= cells.cast(pl.Float64, strict=False).is_not_null()
    return exact.str.replace(".", mark, literal=True).zip_with(numeric, cells).alias(cells.name)


def workbook_header(file: DataFile, sheet: str | None) -> list[str]:
    with _open(file) as book:
        return _choose_sheet(book, (), sheet, file.path).found.names


@contextmanager
def _open(file: DataFile) -> Iterator[Book]:
    try:
        with open_book(file.read(), file.unpacked_size) as book:
            yield book
    except Unreadable:
        raise EsnfedError(
            f"{file.path} cannot be opened as a workbook. It may be damaged or password-protected. "
            "Save the table again as .xlsx or CSV."
        ) from None
    except TooLarge:
        raise EsnfedError(
            f"{file.path} is damaged, or needs more than the limit of memory for a workbook of its size. "
            f"A stray cell far from the table does that{_farthest_cells(file)}. "
            "Delete any such cell, or save the table as CSV."
        ) from None


def _farthest_cells(file: DataFile) -> str:
    """Those of an .xlsx file's widest-spread sheet."""
    area, cells = 0, ""
    with suppress(zipfile.BadZipFile, zlib.error, EOFError), file.open() as stream:
        archive = zipfile.ZipFile(stream)
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")):
            if found := _FILLED_CELL.findall(archive.open(name).read(_SEARCHED_BYTES)):
                right, low = max(found, key=lambda cell: (len(cell[0]), cell[0])), found[-1]
                if (own := int(right[0], 36) * int(low[1])) > area:
                    named = dict.fromkeys(b"".join(cell).decode() for cell in (right, low))
                    area, cells = own, f": look at {' and '.join(named)} on {Path(name).stem}"
    return cells


def _choose_sheet(
    book: Book,
    wanted: Sequence[str],
    named: str | None,
    path: Path,
    first_only: bool = False,
) -> _Sheet:
    if named is not None and named not in book.sheet_names:
        raise EsnfedError(f"{path} has no sheet {named!r}. Set `sheet` to one of {book.sheet_names}.")
    sheets = []
    for name in book.sheet_names if named is None else [named]:
        rows = book.cells(name, dtypes="string", n_rows=HEAD_ROWS).fill_null("").rows()
        sheets.append(_Sheet(find_header(rows, wanted, first_only), name))
    best = max(sheets, key=lambda sheet: sheet.found)
    rivals = [sheet.name for sheet in sheets if sheet.found.matches == best.found.matches > 0]
    if len(rivals) > 1:
        raise EsnfedError(f"{path} has the job's columns on several sheets. Set `sheet` to one of {rivals}.")
    return best
