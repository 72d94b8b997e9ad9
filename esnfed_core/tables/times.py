"""A time column as dates, timestamps or whole numbers."""

import re
from collections.abc import Collection
from datetime import date

import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.calendar import Readings, read_clock, read_day
from esnfed_core.tables.labels import tally, translate
from esnfed_core.tables.table import Table

_EPOCH = date(1970, 1, 1).toordinal()
_DAY = 86_400 * 10**6
_WHOLE = re.compile(r"\s*([+-]?[0-9]{1,19})([.,]0{1,2}|\.0{4,})?\s*")
_CLOCK_START = re.compile(r"(?:[\s,_]|(?<=\d)t)(?=\d\d?:\d\d)")
_ORDER_ADVICE = "Set day_first = true or day_first = false, or write dates as 2024-01-31."


def read_times(table: Table, cells: pl.Series, day_first: bool | None, lenient: bool) -> pl.Series:
    """Date, Datetime or Int64, and null where a cell is none of these."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells
    if cells.dtype.is_numeric():
        whole = cells.cast(pl.Int64, strict=False)
        return whole if cells.dtype.is_integer() else whole.scatter((whole != cells).arg_true(), None)
    cells = cells.cast(pl.String)
    texts = tally(cells)
    numbers = {text: int(match[1]) for text in texts if (match := _WHOLE.fullmatch(text))}
    numbers = {text: number for text, number in numbers.items() if abs(number) < 1 << 63}
    parts = {text: _day_and_clock(text) for text in texts if text not in numbers}
    readings = {day: read_day(day) for day in {day for day, _ in parts.values()}}
    dated = sum(texts[text] for text, (day, _) in parts.items() if any(readings[day][:2]))
    if sum(texts[text] for text in numbers) >= dated:
        return translate(cells, numbers, pl.Int64)

    if day_first is None and lenient:
        # No record may decide how the others are read. Only the form of the column as a whole can object.
        if 2 * sum(texts[text] for text, (day, _) in parts.items() if readings[day].needs_order) > dated:
            raise EsnfedError(
                f"{table.origin}, column {cells.name!r}: a private run does not work out the order of "
                f"day and month from the data. {_ORDER_ADVICE}"
            )
        readings = {day: Readings() if read.needs_order else read for day, read in readings.items()}
    elif day_first is None:
        day_first = _is_day_first(table, cells, readings)
    chosen = {text: read.day_first if day_first else read.month_first for text, read in readings.items()}
    days = {text: day.toordinal() - _EPOCH for text, day in chosen.items() if day is not None}
    return _combine(
        cells, texts, {text: (days[day], clock) for text, (day, clock) in parts.items() if day in days}
    )


def _day_and_clock(text: str) -> tuple[str, str]:
    day, *clock = _CLOCK_START.split(text.strip().lower(), maxsplit=1)
    return day, "".join(clock)


def _is_day_first(table: Table, cells: pl.Series, readings: dict[str, Readings]) -> bool:
    day_first = [read.day_first for read in readings.values() if read.day_first]
    month_first = [read.month_first for read in readings.values() if read.month_first]
    year_first = [read.year_first for read in readings.values() if read.year_first]
    likelier = max(day_first, month_first, key=len)
    if len(day_first) == len(month_first) and day_first != month_first:
        doubtful = {day for day, read in readings.items() if read.day_first != read.month_first}
        rule = f"is ambiguous: day and month could be either way round. {_ORDER_ADVICE}"
    elif len(year_first) >= len(likelier) and _span(year_first) < _span(likelier):
        doubtful = {day for day, read in readings.items() if read.year_first}
        rule = f"is ambiguous: the year could be first or last. If it is last: {_ORDER_ADVICE}"
    else:
        return likelier is day_first
    row = next(row for row, cell in enumerate(cells) if cell and _day_and_clock(cell)[0] in doubtful)
    raise table.fault(cells, row, rule)


def _span(days: Collection[date]) -> int:
    return (max(days) - min(days)).days if days else 0


def _combine(cells: pl.Series, texts: dict[str, int], parts: dict[str, tuple[int, str]]) -> pl.Series:
    clocks = {text: read_clock(text) for text in {clock for _, clock in parts.values()} - {""}}
    if not clocks:
        return translate(cells, {text: day for text, (day, _) in parts.items()}, pl.Int32).cast(pl.Date)
    zones = {text: clock.zoned for text, clock in clocks.items() if clock} | {"": False}
    offsets = {text: clock.microseconds for text, clock in clocks.items() if clock} | {"": 0}
    # Local times cannot be ordered among zoned ones, so the rarer kind is left unread.
    zoned = sum(texts[text] * (1 if zones.get(clock) else -1) for text, (_, clock) in parts.items()) > 0
    instants = {
        text: day * _DAY + offsets[clock] for text, (day, clock) in parts.items() if zones.get(clock) == zoned
    }
    return translate(cells, instants, pl.Int64).cast(pl.Datetime("us", "UTC" if zoned else None))
