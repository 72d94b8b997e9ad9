"""Rows that are not observations: units, footnotes, totals and blank lines."""

import numpy as np
import polars as pl

from esnfed_core.arrays import Flags, Integers
from esnfed_core.errors import EsnfedError
from esnfed_core.tables.numbers import MISSING
from esnfed_core.tables.table import NO_ROWS, Table, rows_where
from esnfed_core.tables.totals import ONLY_A_SUM, SUM

_NUMBER = r"^[^\p{L}]*\d[^\p{L}]*([eE][+-]?\d+)?$"
_TOTAL = rf"(?i)^\W*({SUM}|average|mean|median|min(imum)?|max(imum)?|high|low|count)\b|\btotal\s*$"
_LAST_ROWS = 20


def undated_notes(table: Table, cells: pl.Series, times: pl.Series) -> Integers:
    """The rows without a time, once it is certain that none is an observation."""
    rows = rows_where(times.is_null())
    text = cells.gather(rows).cast(pl.String, strict=False).str.strip_chars().str.to_lowercase()
    first_dated = times.is_not_null().arg_max() or 0
    heading = (rows < first_dated) & _flags(text.str.contains(r"^\D*$") & ~text.is_in(MISSING))
    captions = (column for column in (cells, table.captions) if column is not None)
    total = np.any([_matches(column.gather(rows), _TOTAL) for column in captions], axis=0)
    numeric = np.any([_holds_number(column.gather(rows)) for column in table.values.values()], axis=0)
    faults = rows[numeric & ~heading & ~total]
    if len(faults):
        raise table.fault(
            cells,
            faults[0],
            "is not a date, timestamp or whole number in the form of the rest of the column. "
            "Correct it or remove the row. Write dates as 2024-01-31, or state their time_format.",
        )
    _refuse_second_table(table, cells, times, rows[~total])
    return rows


def _refuse_second_table(table: Table, cells: pl.Series, times: pl.Series, notes: Integers) -> None:
    """Between rows of data there may be blank lines, captions, or the same header with nothing before it."""
    dated = rows_where(times.is_not_null())
    notes = notes[(notes > dated[0]) & (notes < dated[-1])] if len(dated) else NO_ROWS
    if not len(notes):
        return
    after = np.searchsorted(dated, notes)  # the same for all notes between two rows of data

    def worded(column: pl.Series) -> Flags:
        text = column.gather(notes).cast(pl.String).str.strip_chars().str.to_lowercase()
        return _flags(text.str.contains(r"\p{L}") & ~text.is_in(MISSING) & ~text.str.starts_with("#"))

    def repeats_name(column: pl.Series) -> Flags:
        text = column.gather(notes).cast(pl.String).str.strip_chars("\ufeff \t").str.to_lowercase()
        return _flags(text.fill_null("") == column.name.strip().lower())

    values = table.values.values()
    repeats = np.all([repeats_name(column) for column in (cells, *values)], axis=0)
    headers = (worded(cells) | repeats_name(cells)) & np.any([worded(column) for column in values], axis=0)
    titles = worded(cells if table.captions is None else table.captions) & ~headers
    starts = headers & ~repeats | repeats & np.isin(after, after[titles])
    rows = notes[starts]
    if times.dtype == pl.Int64 and not len(rows):
        # Years below months, as 2021 below 202212.
        digits = [
            np.char.str_len(times.gather(dated[after - back]).to_numpy().astype(str)) for back in (0, 1)
        ]
        rows = dated[after][(abs(digits[0] - digits[1]) > 1) & (np.minimum(*digits) > 3)]
    if len(rows):
        raise EsnfedError(
            f"{table.origin}, {table.place(int(rows[0]))}: a second table seems to start here. Give each "
            "table a file or a sheet of its own. If it is one table, remove the lines that break it up."
        )


def closing_total(table: Table, lenient: bool) -> Integers:
    """In a table without times, the last row if its caption, and not the row's above, says "Total"."""
    if table.captions is None or table.captions.dtype != pl.String:
        return NO_ROWS
    if lenient:
        # Each row is judged alone, so its caption must say nothing else.
        return rows_where(table.captions.str.contains(ONLY_A_SUM))
    captions = table.captions.tail(_LAST_ROWS)
    written = rows_where(captions.str.strip_chars() != "")[-2:]
    totals = _matches(captions.gather(written), _TOTAL).tolist()
    return written[1:] + len(table) - len(captions) if totals == [False, True] else NO_ROWS


def _holds_number(cells: pl.Series) -> Flags:
    return _matches(cells, _NUMBER) if cells.dtype == pl.String else _flags(cells.is_not_null())


def _matches(cells: pl.Series, pattern: str) -> Flags:
    return _flags(cells.cast(pl.String).str.contains(pattern))


def _flags(flags: pl.Series) -> Flags:
    return flags.fill_null(False).to_numpy()
