"""Time columns that read without a fault, but probably not as their owner means them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.calendar import month_and_number, read_day, read_stated
from esnfed_core.tables.table import Table
from esnfed_core.tables.times import FORMAT_ADVICE, day_and_clock

_SAMPLE_ROWS = 1000
_YEAR_DIGITS = 10_000
_SHORT_YEAR_FORMS = ("%d%m%y", "%m%d%y", "%y%m%d", "%m%y")
_YEAR_FIRST = re.compile(r"\d{4}-\d\d-\d\d")


def refuse_doubtful_times(table: Table, cells: pl.Series, times: pl.Series, is_stated: bool) -> None:
    """`is_stated` says that the job gives the times' format."""
    if len(times) < 2 or not times.count():
        return
    if times.dtype == pl.Int64:
        if form := _date_form(times):
            rule = f'looks like a date with the year last or short. If so, set time_format = "{form}"'
            raise table.fault(cells, times.is_not_null().arg_max() or 0, f"{rule} {FORMAT_ADVICE}")
    elif cells.dtype == pl.String:
        # Long columns of timestamps differ mostly in their clocks.
        texts = cells.filter(times.is_not_null() & times.dt.date().is_first_distinct())
        days = {day_and_clock(text)[0]: text for text in texts}
        if half_swapped := _half_swapped(list(days)):
            rule = (
                f"is a date, but {days[half_swapped[1]]!r} is text. A spreadsheet does that when it opens "
                "dates of another country, and swaps day and month wherever it can. "
                "Export the dates again, all as 2024-01-31."
            )
            raise _fault(table, cells, days[half_swapped[0]], rule)
        if not is_stated and _lack_years(list(days)):
            rule = (
                "may be a day with no year, or a month of a year. Write dates as 2024-01-31. If these are "
                f'months, set a format such as time_format = "%b-%y" {FORMAT_ADVICE}'
            )
            raise _fault(table, cells, next(iter(days.values())), rule)


def _fault(table: Table, cells: pl.Series, text: str, rule: str) -> EsnfedError:
    return table.fault(cells, cells.index_of(text) or 0, rule)


def _date_form(times: pl.Series) -> str | None:
    """As whole numbers, 012026 comes before 122025, and 310124 before 311023."""
    head = times.head(_SAMPLE_ROWS).drop_nulls().to_numpy()
    if len(head) and not 100 <= head.min() <= head.max() < 3113 * _YEAR_DIGITS:
        return None
    numbers = times.drop_nulls().unique().sort().to_numpy()
    if len(numbers) > 60 * 366:
        return None
    lead, year = np.divmod(numbers, _YEAR_DIGITS)
    if ((lead > 0) & (lead <= 3112) & (year >= 1900) & (year < 2100)).all():
        if lead[-1] >= 100:
            return "%d%m%Y" if (lead % 100 <= 12).all() else "%m%d%Y"
        if (np.diff(year) < 0).any():
            return "%m%Y"
    year, month = np.divmod(numbers, 100)
    if ((year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12)).all():
        return None
    return next((form for form in _SHORT_YEAR_FORMS if _are_short_dates(numbers.tolist(), form)), None)


def _are_short_dates(numbers: list[int], form: str) -> bool:
    """Counters and Excel's serial dates can pass for dates too, but they leap about among the years."""
    days = []
    for number in numbers:
        if (day := read_stated(str(number), form)) is None:
            return False
        days.append(day)
    years = {day.year for day in days}
    if max(years) - min(years) >= min(60, 2 * len(years)):
        return False
    # Within one year, 310124 and 310324 happen to sort. Next year's will not.
    is_year_last = form.endswith("y") and len(years) == 1 and len(days) > 2 and numbers[-1] >= 100_000
    return is_year_last or days != sorted(days)


def _half_swapped(days: list[str]) -> tuple[str, str] | None:
    """A date that could have been swapped and a text that could not, if the column splits just so."""
    dates = [day for day in days if _YEAR_FIRST.fullmatch(day)]
    if any(int(day[8:]) > 12 for day in dates) or len(dates) in (0, len(days)):
        return None
    texts = [day for day in days if not _YEAR_FIRST.fullmatch(day)]
    swappable = [day for day in dates if day[5:7] != day[8:]]
    if swappable and all(read.needs_order and not all(read[:2]) for read in map(read_day, texts)):
        return swappable[0], texts[0]
    return None


def _lack_years(days: list[str]) -> bool:
    """Jan-15 is a month of 2015, unless the column's order or spacing says that it is the 15th."""
    pairs = []
    for day in days:
        if (pair := month_and_number(day)) is None or not 1 <= pair[1] <= 31:
            return False
        pairs.append(pair)
    if len({number for _, number in pairs}) < 2:
        return False
    months = [12 * number + month for month, number in pairs]
    as_months, as_days = _is_monotonic(months), _is_monotonic(pairs)
    if as_months != as_days:
        return as_days
    steps = np.diff(sorted(months))
    is_regular = len(steps) >= 0.9 * steps.sum() / max(1, np.gcd.reduce(steps))
    # Spreadsheets write year ends as Dec-22 and Dec-23. People write days as Dec 22 and Dec 23.
    return not is_regular or (" " in days[0] and len({month for month, _ in pairs}) == 1)


def _is_monotonic(values: Sequence[Any]) -> bool:
    return list(values) in (sorted(values), sorted(values, reverse=True))
