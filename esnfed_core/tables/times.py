"""A time column as dates, timestamps or whole numbers."""

import re
from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime, timedelta

import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.calendar import Readings, read_clock, read_day, read_stated
from esnfed_core.tables.labels import tally, translate
from esnfed_core.tables.settings import Hints
from esnfed_core.tables.table import Table

_EPOCH = date(1970, 1, 1).toordinal()
_START = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = 86_400 * 10**6
_WHOLE = re.compile(r"\s*([+-]?[0-9]{1,19})([.,]0{1,2}|\.0{4,})?\s*")
# SAS writes 31OCT2023:00:00:00, Oracle 31-OCT-23 12.00.00 AM, and Db2 2023-10-31-00.00.00.
_CLOCK_START = re.compile(r"(?:[\s,_]|(?<=\d)[t:])(?=\d\d?:\d\d)|(?<=\d\d)[\s-](?=\d\d?\.\d\d\.\d\d\b)")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(?:(:\d\d)(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
# Polars also takes leap seconds, signed years and unpadded clocks, which `read_day` and `read_clock` do not.
_PLAIN_ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d(:[0-5]\d){1,2}(\.\d+)?(Z|[+-]\d\d:?\d\d)?)?$"
_SAMPLE_ROWS = 1000
FORMAT_ADVICE = "under [data] in the job or [file] in a policy (--policy)."
_ORDER_ADVICE = f"Write dates as 2024-01-31, or set day_first = true or false, {FORMAT_ADVICE}"


def read_times(table: Table, cells: pl.Series, hints: Hints, lenient: bool) -> pl.Series:
    """Date, Datetime or Int64, and null where a cell is none of these."""
    if cells.dtype in (pl.Date, pl.Datetime):
        return cells
    if hints.time_format is not None:
        return _read_stated(cells, hints.time_format)
    if cells.dtype.is_numeric():
        whole = cells.cast(pl.Int64, strict=False)
        return whole if cells.dtype.is_integer() else whole.scatter((whole != cells).arg_true(), None)
    cells = cells.cast(pl.String)
    if len(cells) > _SAMPLE_ROWS and (times := _mostly_iso(cells, lenient)) is not None:
        return times
    texts = tally(cells)
    numbers = {text: int(match[1]) for text in texts if (match := _WHOLE.fullmatch(text))}
    numbers = {text: number for text, number in numbers.items() if abs(number) < 1 << 63}
    parts = {text: day_and_clock(text) for text in texts if text not in numbers}
    readings = {day: read_day(day) for day in {day for day, _ in parts.values()}}
    dated = sum(texts[text] for text, (day, _) in parts.items() if any(readings[day][:2]))
    if sum(texts[text] for text in numbers) >= dated:
        return translate(cells, numbers, pl.Int64)

    day_first = hints.day_first
    if day_first is None and lenient:
        # No record may decide how the others are read. Only the form of the column as a whole can object.
        unordered = sum(texts[text] for text, (day, _) in parts.items() if readings[day].needs_order)
        if 2 * unordered > len(cells):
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


def _read_stated(cells: pl.Series, form: str) -> pl.Series:
    """Dates such as 2024-01-31 are read as well, because a workbook's date cells come so."""
    text = cells.cast(pl.String)
    forms = (form, "%Y-%m-%d", "%Y-%m-%d %H:%M:%S")
    found = {
        cell: next(filter(None, (read_stated(cell, each) for each in forms)), None) for cell in tally(text)
    }
    instants = {
        cell: (time.replace(tzinfo=time.tzinfo or UTC) - _START) // timedelta(microseconds=1)
        for cell, time in found.items()
        if time is not None
    }
    times = translate(text, instants, pl.Int64).cast(pl.Datetime("us", "UTC" if "%z" in form else None))
    return times if re.search("%[HIcX]", form) else times.dt.date()


def iso_format(cells: Iterable[str]) -> str | None:
    """The ISO 8601 format that these cells share. With one, polars can parse millions a second."""
    forms = set()
    for cell in cells:
        if not (match := _ISO.fullmatch(cell)):
            return None
        joint, seconds, fraction, zone = match.groups(default="")
        digits = f".%{len(fraction) - 1}f" if len(fraction) in (4, 7, 10) else "%.f" if fraction else ""
        clock = f"{joint}%H:%M{seconds and ':%S'}{digits}{zone and '%#z'}"
        forms.add(f"%Y-%m-%d{joint and clock}")
    return forms.pop() if len(forms) == 1 else None


def from_iso(cells: pl.Expr, form: str, *, strict: bool) -> pl.Expr:
    if "%H" not in form:
        return cells.str.to_date(form, strict=strict)
    return cells.str.to_datetime(form, time_unit="us", strict=strict, cache=False)


def has_full_years(times: pl.Series) -> bool:
    """Polars takes 12-01-24 for a day in the year 12."""
    earliest = times.dt.year().min()
    return isinstance(earliest, int) and earliest >= 1000


def _mostly_iso(cells: pl.Series, lenient: bool) -> pl.Series | None:
    """The times, if they are in one ISO format and no other cell is a time at all."""
    form = iso_format(cells.slice(len(cells) // 2, _SAMPLE_ROWS // 10).drop_nulls())
    if form is None:
        return None
    times = cells.to_frame().select(from_iso(pl.first(), form, strict=False)).to_series()
    # In a private run, a cell must be read alike whether or not another record rules this shortcut out.
    if lenient and not (2 * times.count() > len(cells) and _are_plain(cells.filter(times.is_not_null()))):
        return None
    others = cells.filter(times.is_null()).drop_nulls().unique()
    if len(others) > _SAMPLE_ROWS or any(any(read_day(day_and_clock(text)[0])[:2]) for text in others):
        return None
    return times if has_full_years(times) else None


def _are_plain(cells: pl.Series) -> bool:
    return cells.str.contains(_PLAIN_ISO).all()


def day_and_clock(text: str) -> tuple[str, str]:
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
    row = next(row for row, cell in enumerate(cells) if cell and day_and_clock(cell)[0] in doubtful)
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
