"""The season that a calendar implies, where it is plain, and the periods that a series leaves out."""

import numpy as np
import polars as pl

from esnfed_core.arrays import Floats, Integers
from esnfed_core.lazy_kernel import lazy_kernel
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import Period

_HOUR, _DAY = 3600, 86_400
# The shortest and the longest step between rows, in seconds, and how many rows make a year, week or day.
_CALENDARS = (
    (85 * _DAY, 96 * _DAY, 4),
    (26 * _DAY, 35 * _DAY, 12),
    (6 * _DAY, 8 * _DAY, 52),
    (23 * _HOUR, 25 * _HOUR, 7),
    (_HOUR, _HOUR, 24),
    (_HOUR // 2, _HOUR // 2, 48),
    (_HOUR // 4, _HOUR // 4, 96),
)
_WEEKDAYS = 5
SEASONS = (1, _WEEKDAYS, *(season for *_, season in _CALENDARS))
PERIOD_OF_SEASON: dict[int, Period] = {4: "quarter", 12: "month", 52: "week", 7: "day"}
# A few rows may be missing. Trading days, with their holidays, are not regular enough.
_REGULAR, _REGULAR_WEEKDAYS = 0.9, 0.995


def season_of(panel: Panel, times: pl.Series) -> int:
    """`times` are the panel's, as dates if they stand for any. 1 if there is no plain season."""
    if not times.dtype.is_temporal():
        return 1
    steps = np.delete(np.diff(times.dt.epoch("s").to_numpy()), panel.offsets[1:-1] - 1)
    if not len(steps):
        return 1
    for shortest, longest, season in _CALENDARS:
        if np.mean((shortest <= steps) & (steps <= longest)) >= _REGULAR:
            return season
    from_friday = np.delete((times.dt.weekday() == _WEEKDAYS).to_numpy()[:-1], panel.offsets[1:-1] - 1)
    return _WEEKDAYS if np.mean(steps == _DAY * (1 + 2 * from_friday)) >= _REGULAR_WEEKDAYS else 1


@lazy_kernel("offsets", "offsets", "memory")
def skipped_periods(periods: Integers, offsets: Integers, memory: Floats) -> Floats:
    """Before each row. `memory` holds whether each entity has had a row, and the period that comes next."""
    skipped = np.zeros(len(periods))
    for entity in range(len(offsets) - 1):
        kept = memory[entity]
        for row in range(offsets[entity], offsets[entity + 1]):
            # A second row in one period stands for the next.
            due = kept[1] if kept[0] else periods[row]
            skipped[row] = max(periods[row] - due, 0)
            kept[0], kept[1] = 1, due + skipped[row] + 1
    return skipped
