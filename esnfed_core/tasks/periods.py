"""One calendar for all sites: each time as a whole number of days, weeks, months, quarters or years.

Dates and numbers that spell one, such as 202312, get the same period. Any other number counts periods itself.
"""

import re
from contextlib import suppress
from datetime import date, timedelta
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import AfterValidator, BeforeValidator, StrictInt

from esnfed_core.arrays import Integers
from esnfed_core.errors import Refusal
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import Period

PER_YEAR: dict[Period, int] = {"day": 365, "week": 52, "month": 12, "quarter": 4, "year": 1}
# The most days between an entity's rows that still show each period. Half-years count in quarters.
_LONGEST_STEPS: dict[Period, float] = {"day": 4, "week": 20, "month": 45, "quarter": 250, "year": np.inf}
_FARTHEST = 1 << 40
_EPOCH = date(1970, 1, 1)
_MOMENT = re.compile(r"((?:19|2[01])\d\d)(?:[-/ ]?[Qq]([1-4])|([1-4])|[-/]?(\d\d)(?:[-/]?(\d\d))?)?")


def _days_of(moment: int | str, period: Period | None = None) -> tuple[date, date] | None:
    """The first and the last day of 2023, 2023Q4, 20234, 2023-12, 202312 or 2023-12-31."""
    if not (match := _MOMENT.fullmatch(str(moment).strip())):
        return None
    year, quarter, month, day = int(match[1]), int(match[2] or match[3] or 0), match[4], match[5]
    with suppress(ValueError):
        if day:
            return (date(year, int(month), int(day)),) * 2
        if month and period == "week" and str(moment).isdigit():
            return date.fromisocalendar(year, int(month), 1), date.fromisocalendar(year, int(month), 7)
        if match[3] and period in ("day", "week"):
            return None
        first, length = (int(month), 1) if month else (3 * quarter - 2, 3) if quarter else (1, 12)
        years, months = divmod(first + length - 1, 12)
        return date(year, first, 1), date(year + years, months + 1, 1) - timedelta(1)
    return None


def _readable(moment: int | str) -> int | str:
    if isinstance(moment, str) and _days_of(moment) is None:
        raise ValueError(f'{moment!r:.80} is no time. Write 2023, "2023Q4", "2023-12" or 2023-12-31.')
    return moment


def _date_as_text(value: Any) -> Any:
    return value.strftime("%Y-%m-%d") if isinstance(value, date) else value


# A time in a job: a whole number as in the table, or a year, quarter, month or day.
Moment = Annotated[StrictInt | str, BeforeValidator(_date_as_text), AfterValidator(_readable)]


def spells_a_time(moment: int | str) -> bool:
    return _days_of(moment) is not None


def spells_a_date(moment: int | str) -> bool:
    """As 202312 does, and neither 48 nor 2023."""
    return len(str(moment)) > 4 and spells_a_time(moment)


def periods_within(moment: int | str, period: Period | None) -> tuple[int, int]:
    """The first and the last."""
    days = _days_of(moment, period)
    if period is None or days is None:
        if isinstance(moment, str):
            raise Refusal(f"its times only count periods, so {moment!r} is none of them. Give a number")
        return (max(-_FARTHEST, min(moment, _FARTHEST)),) * 2
    first, last = _of_days(np.array([(day - _EPOCH).days for day in days]), period)
    return int(first), int(last)


def periods_of(times: pl.Series, period: Period | None) -> Integers:
    """Each from its own time alone."""
    if times.dtype.is_temporal():
        if period is None:
            raise Refusal(
                'its times are dates, so the job must say what a period is. Set data.period, as in "month"'
            )
        return _of_days(times.dt.date().to_physical().to_numpy().astype(np.int64), period)
    numbers = times.cast(pl.Int64).clip(-_FARTHEST, _FARTHEST)
    if period is None or numbers.is_empty():
        return numbers.to_numpy()
    distinct = numbers.unique()
    periods = [periods_within(number, period)[1] for number in distinct]
    return numbers.replace_strict(distinct, periods, return_dtype=pl.Int64).to_numpy()


def period_shown_by(panel: Panel) -> Period | None:
    """By the usual step between an entity's rows. None if the times only count periods."""
    times = panel.times
    if not times.dtype.is_temporal():
        distinct = times.unique()
        spans = [_days_of(number) for number in distinct.head(PER_YEAR["day"] * 300)]
        if len(spans) < len(distinct) or not all(spans):
            return None
        times = times.replace_strict(distinct, [span[0] for span in spans if span], return_dtype=pl.Date)
    days = times.dt.date().to_physical().to_numpy()
    steps = np.delete(np.diff(days), panel.offsets[1:-1] - 1)
    steps = steps if len(steps) else np.diff(np.unique(days))
    usual = np.median(steps) if len(steps) else np.inf
    return next(period for period, longest in _LONGEST_STEPS.items() if usual <= longest)


def last_observed(periods: Integers) -> int:
    """The latest that holds a tenth as many rows as the median one, so that a stray date changes nothing."""
    distinct, counts = pl.Series("period", periods).value_counts().to_numpy().T
    return int(distinct[10 * counts >= np.median(counts)].max())


def name_of(index: int, period: Period | None) -> str:
    if period is None or not 1900 <= 1970 + index / PER_YEAR[period] - 1970 * (PER_YEAR[period] <= 12) < 2200:
        return str(index)
    if period in ("day", "week"):
        return (_EPOCH + timedelta(index if period == "day" else 7 * index - 3)).isoformat()
    year, within = divmod(index, PER_YEAR[period])
    return {"month": f"{year}-{within + 1:02}", "quarter": f"{year}Q{within + 1}"}.get(period, str(year))


def _of_days(days: Integers, period: Period) -> Integers:
    if period in ("day", "week"):
        # The first of January 1970 was a Thursday, and weeks begin on Monday.
        return days if period == "day" else (days + 3) // 7
    months = days.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) + 12 * _EPOCH.year
    return months // (12 // PER_YEAR[period])
