"""Prediction intervals that keep their promise when a series changes character.

Each bound starts at a quantile of the validation errors. As each forecast's outcome becomes known, a bound
that was crossed widens and one that held narrows a little (adaptive conformal inference), so that in the
long run each is crossed as often as promised.
"""

import math

import numpy as np

from esnfed_core.arrays import Floats, Integers
from esnfed_core.forecast.outlook import Outlook
from esnfed_core.lazy_kernel import lazy_kernel

_ADAPTATION_RATE = 0.03
_MOST_LOG_STRETCH = 3.0
# An entity's memory: rows seen, its running sum, each bound's log stretch, then the bounds still pending.
_SEEN, _SUM, _STRETCH, _PENDING = 0, 1, 2, 4


def pending_width(horizon: int) -> int:
    return _PENDING + 2 * horizon


def bounds(
    outlook: Outlook,
    offsets: Integers,
    point: Floats,
    interval: Floats,
    coverage: float,
    memory: Floats | None = None,
) -> Floats:
    """The lower and upper bound of each row's correction. Updates `memory`, if given, for a later call."""
    scale = outlook.error_scale()
    of_volatility = outlook.predict == "volatility"
    return _adapt(
        outlook.change**2 if of_volatility else outlook.change,
        outlook.volatility if of_volatility else np.zeros(0),
        point + scale * interval.mean(),
        scale * (interval[1] - interval[0]) / 2,
        offsets,
        (1 - coverage) / 2,
        np.zeros((0, pending_width(outlook.horizon))) if memory is None else memory,
    )


@lazy_kernel("column", "column", "column", "column", "offsets", "number", "memory")
def _adapt(
    steps: Floats,
    ewma: Floats,
    centre: Floats,
    reach: Floats,
    offsets: Integers,
    miss_rate: float,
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
                    stretch = kept[_STRETCH + side] + _ADAPTATION_RATE * (crossed - miss_rate)
                    kept[_STRETCH + side] = max(-_MOST_LOG_STRETCH, min(stretch, _MOST_LOG_STRETCH))
                bound = result[row, side] = centre[row] + sign * reach[row] * math.exp(kept[_STRETCH + side])
                ahead = horizon * (ewma[row] * math.exp(bound)) ** 2 if len(ewma) else bound
                kept[slot + side] = kept[_SUM] + ahead
            kept[_SEEN] += 1
    return result
