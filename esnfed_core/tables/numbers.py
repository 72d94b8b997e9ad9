"""Numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Iterable, Sequence
from string import ascii_lowercase

import polars as pl

from esnfed_core.arrays import Integers
from esnfed_core.tables.settings import Level, fold
from esnfed_core.tables.table import NO_ROWS, Parsed, Table, rows_where

MISSING = frozenset(
    {
        "",
        ".",
        "..",
        "...",
        "…",
        "-",
        "--",
        "–",
        "—",
        ":",
        "?",
        "\\n",
        "<na>",
        "(null)",
        "null",
        "none",
        "missing",
    }
    | {"na", "nan", "n/a", "n.a.", "n.a", "nd", "n/d", "n.d.", "nc"}
    | {f".{reason}" for reason in f"_{ascii_lowercase}"}  # SAS and Stata say why a value is missing
)
SPREADSHEET_ERROR = r"(?i)^#(n/?a|nv|n/d|div/0|value|ref|name|num|null|spill|calc|error|wert|zahl|bezug)\b"
TRUTHS = dict.fromkeys(["true", "yes", "y", "wahr", "vrai"], 1.0)
TRUTHS |= dict.fromkeys(["false", "no", "n", "falsch", "faux"], 0.0)

_OTHER_MARK = {".": ",", ",": "."}
_UNIT = "[%$€£¥]"
_SAMPLE_ROWS = 1000


def is_missing(cell: str) -> bool:
    return fold(cell) in MISSING or re.match(SPREADSHEET_ERROR, cell.strip()) is not None


def without_codes(cells: pl.Series, codes: Sequence[Level], mark: str) -> pl.Series:
    """The cells, blank where they hold a code for "no value", however it is spelt."""
    if not codes:
        return cells
    spelt = pl.Series([fold(str(code)) for code in codes])
    # In 32 bits, -999.9 is another number.
    amounts = spelt.cast(pl.Float32 if cells.dtype == pl.Float32 else pl.Float64, strict=False)
    coded = read_numbers(cells, mark).values.is_in(amounts.drop_nulls().cast(pl.Float64).to_list())
    if cells.dtype == pl.String or not amounts.fill_null(math.nan).is_finite().all():
        text = cells.cast(pl.String).str.strip_chars().str.normalize("NFC").str.to_lowercase()
        coded |= text.is_in([*spelt, *(str(code).strip().lower() for code in codes)])
    return cells.zip_with(~coded.fill_null(False), cells.clear(1))


def decimal_evidence(mark: str) -> str:
    """A pattern for numbers, unlike 1.234 and 1,234, that make sense only with this decimal mark."""
    m, other = f"[{mark}]", f"[{_OTHER_MARK[mark]}]"
    return (
        rf"^[^\d.,]*(([\d\s'’]|{other})*{m}(\d\d?|\d{{4,}})|(0?|\d{{4,}}){m}\d{{3}}"
        rf"|\d+(([\s'’]|{other})\d{{2,3}})+{m}\d{{3}}|\d+({other}\d{{2,3}}){{2,}})([eE][+-]?\d+)?[^\d.,]*$"
    )


def decimal_mark(table: Table, columns: Iterable[pl.Series]) -> str:
    """The mark that most numbers show. Raises if none shows it and it matters."""
    texts = [cells for cells in columns if cells.dtype == pl.String]
    for rows in (_SAMPLE_ROWS, len(table)) if texts else ():
        cells = pl.concat([cells.head(rows) for cells in texts], rechunk=False)
        points, commas = (cells.str.contains(decimal_evidence(mark)).sum() for mark in ".,")
        if points or commas:
            return "." if points >= commas else ","
    marks = "," if table.point_is_usual else ".,"
    for cells in texts:
        doubtful = cells.str.contains(rf"^[^\d.,]*\d{{1,3}}[{marks}]\d{{3}}[^\d.,]*$").arg_true()
        if len(doubtful):
            raise table.fault(
                cells,
                doubtful[0],
                'may hold a decimal mark or a thousands separator. Set decimal = "." or decimal = ",".',
            )
    return "."


def read_numbers(cells: pl.Series, mark: str) -> Parsed:
    mixed = unreadable = NO_ROWS
    if cells.dtype == pl.String:
        values, unreadable, mixed = _from_text(cells, mark)
    elif cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        values = cells.cast(pl.Float64)
    else:
        values, unreadable = pl.Series(dtype=pl.Float64).clear(len(cells)), rows_where(cells.is_not_null())
    # One sum is the quickest way to learn that every value is finite.
    if not math.isfinite(values.sum()):
        endless = rows_where(values.is_infinite())
        values = values.fill_nan(None).scatter(endless, None)
        if len(endless):
            rule = 'is not a finite number. Correct it, or list "inf" and "-inf" in data.missing.'
            return Parsed(values, endless, rule)
    if len(unreadable):
        rule = f"is not a number with {mark!r} as its decimal mark. Correct it, or leave the cell blank."
        return Parsed(values, unreadable, rule)
    return Parsed(values, mixed, "is in another unit than the rest of the column. Use one unit throughout.")


def read_with_either_mark(cells: pl.Series) -> Parsed:
    """Under whichever decimal mark reads more of the cells."""
    points = read_numbers(cells, ".")
    if not len(points.faults):
        return points
    return max(points, read_numbers(cells, ","), key=lambda read: read.values.count())


def _plain_numbers(text: pl.Expr, mark: str) -> pl.Expr:
    """Numbers that need no undressing, and null for the rest."""
    if mark == ",":
        text = text.str.replace(".", "x", literal=True).str.replace(",", ".", literal=True)
    return text.cast(pl.Float64, strict=False)


def _from_text(cells: pl.Series, mark: str) -> tuple[pl.Series, Integers, Integers]:
    """The values, the rows that are not numbers, and the rows in an odd unit."""
    values = cells.to_frame().lazy().select(_plain_numbers(pl.first(), mark)).collect().to_series()
    if values.null_count() == cells.null_count():
        return values, NO_ROWS, NO_ROWS
    rows = rows_where(values.is_null() & cells.is_not_null())
    text = pl.col("text")
    dressed = (
        cells.gather(rows)
        .to_frame("text")
        .lazy()
        .select(text.str.strip_chars().str.to_lowercase())
        .with_columns(value=_undress(text, mark), unit=text.str.extract(_UNIT, 0))
        .select(
            "unit",
            value=pl.coalesce(
                pl.when(unit="%").then(pl.col("value") / 100).otherwise("value"),
                text.replace_strict(TRUTHS, default=None, return_dtype=pl.Float64),
            ),
            missing=text.is_in(MISSING) | text.str.contains(SPREADSHEET_ERROR),
        )
        .collect()
    )
    values = values.scatter(rows, dressed["value"])
    unreadable = rows[rows_where(dressed["value"].is_null() & ~dressed["missing"])]
    units = dressed["unit"].drop_nulls()
    if units.is_empty():
        return values, unreadable, NO_ROWS
    unit = pl.Series(dtype=pl.String).clear(len(cells)).scatter(rows, dressed["unit"])
    # 12 beside $12 is plainly dollars, but 12 beside 12% could be either of two numbers.
    odd = unit.ne_missing("%") if units[0] == "%" else unit != units[0]
    return values, unreadable, rows_where(odd & (values != 0))


def _undress(text: pl.Expr, mark: str) -> pl.Expr:
    """The number under a currency sign, accountants' brackets, a trailing minus and digit groups."""
    group = rf"[\s'’{_OTHER_MARK[mark]}]"
    text = text.str.replace_all("[−–]", "-").str.replace(rf"\s*{_UNIT}\s*", "")
    text = text.str.replace(r"^\((.*)\)$|^(.*)-$", "-${1}${2}")
    whole = rf"\d*|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
    well_formed = text.str.contains(rf"^[+-]?({whole})([{mark}]\d*)?(e[+-]?\d+)?$")
    bare = text.str.replace_all(group, "").str.replace(",", ".", literal=True)
    return pl.when(well_formed).then(bare.cast(pl.Float64, strict=False))
