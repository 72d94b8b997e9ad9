"""What reads without a fault, but deserves a look from the file's owner."""

import re
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from esnfed_core.arrays import Floats
from esnfed_core.tables.panel import Panel

_MAX_CODES = 3  # at each end of a column, such as 9999997, 9999998 and 9999999
# A gap is measured in ranges of all the other values. Heavy-tailed amounts seldom leave one of 30.
_FAR, _FAR_FOR_A_CODE = 30, 1
_CODE = re.compile(r"-?(9+[0-9]?|8{3,}|7{3,})(\.(9+|0))?")
_MANY_VALUES = 20
# Among heavy-tailed amounts a code is not far out, but it is far more frequent than other values.
_NINES, _OFTEN = 10.0 ** np.arange(4, 16) - 1, 10
_LONG_WEEKEND = 5


def suspicious_values(values: Floats) -> list[float]:
    """Values far from all the others, or rows of nines that recur: slips, or codes for "no value"."""
    # Quartered, so that no difference overflows.
    distinct, counts = np.unique(values[np.isfinite(values)] / 4, return_counts=True)
    found: list[float] = []
    for cut_low, cut_high in np.ndindex(_MAX_CODES + 1, _MAX_CODES + 1):
        rest = distinct[cut_low : len(distinct) - cut_high]
        if len(distinct) - cut_low - cut_high < 2:
            continue
        outside = [*distinct[:cut_low], *distinct[len(distinct) - cut_high :]]
        if len(outside) > len(found) and all(_is_far(value, rest) for value in outside):
            found = outside
    if len(distinct) >= _MANY_VALUES:
        recurring = distinct[counts >= _OFTEN * np.median(counts)]
        found = sorted({*found, *recurring[np.isin(4 * np.abs(recurring), _NINES)]})
    return [4 * float(value) for value in found]


def _is_far(value: float, rest: Floats) -> bool:
    ranges = float(max(rest[0] - value, value - rest[-1])) / float(rest[-1] - rest[0])
    is_code = _CODE.fullmatch(str(4 * float(value))) is not None
    if len(rest) >= _MANY_VALUES and value < 0 <= rest[0] and (is_code or 4 * value == -1):
        return True  # the one negative among amounts
    return bool(ranges > _FAR_FOR_A_CODE if is_code else ranges > _FAR and len(rest) >= 5)


def longest_gap(panel: Panel) -> dict[str, Any] | None:
    """The longest time between two rows of one entity, in the usual steps between rows."""
    steps = np.diff(on_a_calendar(panel.times).to_physical().to_numpy().astype(np.float64))
    steps[panel.offsets[1:-1] - 1] = 0
    if not steps.any():
        return None
    row = int(steps.argmax())
    return {
        "entity": place_of(panel, row)["entity"],
        "from": as_json(panel.times[row]),
        "to": as_json(panel.times[row + 1]),
        "steps": round(float(steps[row] / np.median(steps[steps > 0]))),
    }


def gap_note(steps: int, where: str = "") -> list[str]:
    """For a report, if the longest gap is more than a long weekend."""
    note = f"The longest gap between two rows is {steps:,} usual steps{where}. Check for lost rows."
    return [note] if steps > _LONG_WEEKEND else []


def own_gap_note(panel: Panel) -> list[str]:
    """For a report that stays with the data, and so may say where."""
    gap = longest_gap(panel)
    return gap_note(gap["steps"], f", from {gap['from']} to {gap['to']}") if gap else []


def on_a_calendar(times: pl.Series) -> pl.Series:
    """From 202312 to 202401 is no gap."""
    if times.dtype == pl.Int64 and times.is_between(190_001, 21_001_231).all():
        days = times.unique()
        dates = (days.cast(pl.String) + "01").str.head(8).str.to_date("%Y%m%d", strict=False)
        if not dates.null_count():
            return times.replace_strict(days, dates)
    return times


def changing_labels(panel: Panel) -> int:
    """The entities whose rows do not all have one label."""
    if not panel.n_rows:
        return 0
    starts = panel.offsets[:-1]
    return int((np.fmax.reduceat(panel.target, starts) > np.fmin.reduceat(panel.target, starts)).sum())


def place_of(panel: Panel, row: int) -> dict[str, Any]:
    at = int(np.searchsorted(panel.offsets, row, side="right")) - 1
    return {
        "entity": None if panel.entities is None else panel.entities[at],
        "time": as_json(panel.times[row]),
    }


def as_json(time: object) -> object:
    return time.isoformat() if isinstance(time, date) else time
