"""Prediction intervals that keep their promise when a series changes character.

Each bound starts at a quantile of the validation errors. As each forecast's outcome becomes known, a bound
that was crossed widens and one that held narrows a little (adaptive conformal inference), so that in the
long run each is crossed as often as promised.
"""

import math
from collections.abc import Sequence

import numpy as np

from esnfed_core.arrays import Floats, Integers
from esnfed_core.forecast.outlook import Outlook, OwnOutlook
from esnfed_core.lazy_kernel import lazy_kernel

# Panels have short histories, and must adapt sooner. At far horizons, news of a miss comes too late for that.
_ADAPTATION_RATE, _PANEL_RATE, _PANEL_HORIZON = 0.03, 0.12, 12
_MOST_LOG_STRETCH = 3.0
# An entity's memory: rows seen, its running sum, each bound's log stretch, then the bounds still pending.
_SEEN, _SUM, _STRETCH, _PENDING = 0, 1, 2, 4


def pending_width(horizons: Sequence[int]) -> int:
    return sum(_PENDING + 2 * horizon for horizon in horizons)


def bounds(
    outlook: Outlook, points: Floats, interval: Floats, coverage: float, memory: Floats | None = None
) -> Floats:
    """The lower and the upper bounds of the corrections. Updates `memory`, if given, for a later call."""
    result, first = np.empty((2, *points.shape)), 0
    for at, (horizon, (low, high)) in enumerate(zip(outlook.horizons, interval.reshape(-1, 2), strict=True)):
        width = pending_width([horizon])
        kept = np.zeros((0, width)) if memory is None else memory[:, first : first + width].copy()
        origin, unit = outlook.anchors[:, at], outlook.units[:, at]
        centre = origin + unit * (points[:, at] + outlook.error_scale * (low + high) / 2)
        reach = unit * outlook.error_scale * (high - low) / 2
        rate = _PANEL_RATE * min(_PANEL_HORIZON / horizon, 1) * isinstance(outlook, OwnOutlook)
        terms = (1 - coverage) / 2, max(rate, _ADAPTATION_RATE)
        ends = _adapt(*outlook.running_sum(), centre, reach, outlook.offsets, *terms, kept)
        result[:, :, at] = (ends.T - origin) / np.where(unit > 0, unit, 1)
        if memory is not None:
            memory[:, first : first + width] = kept
        first += width
    return result


@lazy_kernel("column", "column", "column", "column", "offsets", "number", "number", "memory")
def _adapt(
    steps: Floats,
    ewma: Floats,
    centre: Floats,
    reach: Floats,
    offsets: Integers,
    miss_rate: float,
    rate: float,
    memory: Floats,
) -> Floats:
    """Every forecast is one about a running sum, `horizon` rows on: of changes, or of their squares."""
    result = np.empty((len(steps), 2))
    horizon = (memory.shape[1] - _PENDING) // 2
    scratch = np.zeros(memory.shape[1])
    for entity in range(len(offsets) - 1):
        scratch[:_PENDING] = 0
        kept = memory[entity] if len(memory) else scratch
        for row in range(offsets[entity], offsets[entity + 1]):
            kept[_SUM] += steps[row]
            slot = _PENDING + 2 * (int(kept[_SEEN]) % horizon)
            for side in range(2):
                sign = 2 * side - 1
                if kept[_SEEN] >= horizon:
                    crossed = sign * (kept[_SUM] - kept[slot + side]) > 0
                    stretch = kept[_STRETCH + side] + rate * (crossed - miss_rate)
                    kept[_STRETCH + side] = max(-_MOST_LOG_STRETCH, min(stretch, _MOST_LOG_STRETCH))
                bound = result[row, side] = centre[row] + sign * reach[row] * math.exp(kept[_STRETCH + side])
                ahead = horizon * (ewma[row] * math.exp(bound)) ** 2 if len(ewma) else bound
                kept[slot + side] = kept[_SUM] + ahead
            kept[_SEEN] += 1
    return result
