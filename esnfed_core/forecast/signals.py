"""What a forecast sees of its own target: changes and volatilities, from past rows only."""

import math

import numpy as np

from esnfed_core.arrays import Floats, Integers
from esnfed_core.lazy_kernel import lazy_kernel

WEEK, MONTH = 5, 22
EWMA_DECAY = 0.94  # the RiskMetrics convention for daily data
_DECAYS = (EWMA_DECAY, 0.985, 0.997)
_FAST_DECAY = 0.8

SIGNALS = (
    "level",
    "change",
    "day",
    "week",
    "month",
    "ewma",
    "quarter",
    "year",
    "fast mean size",
    "slow mean size",
)
LEVEL, CHANGE, DAY, EWMA, YEAR = 0, 1, 2, 5, 7
N_SIGNALS = len(SIGNALS)

# An entity's memory: its last value, changes seen, five running averages, and a month of squared changes.
_LAST, _SEEN, _AVERAGES, _WINDOW = 0, 1, 2, 7
MEMORY_WIDTH = _WINDOW + MONTH


def blank_memory(n_entities: int) -> Floats:
    memory = np.zeros((n_entities, MEMORY_WIDTH))
    memory[:, _LAST] = np.nan
    return memory


@lazy_kernel("column", "column", "offsets", "memory")
def trace_signals(values: Floats, restarts: Floats, offsets: Integers, memory: Floats) -> Floats:
    """One row of SIGNALS per value, in the values' units. Updates `memory`, so a later call can go on.

    A missing value repeats the last one. The level is NaN until an entity's first value.
    """
    signals = np.zeros((len(values), N_SIGNALS))
    for entity in range(len(offsets) - 1):
        kept = memory[entity]
        for row in range(offsets[entity], offsets[entity + 1]):
            out = signals[row]
            if restarts[row]:
                kept[:], kept[_LAST] = 0, math.nan
            if not math.isnan(values[row]):
                if not math.isnan(kept[_LAST]):
                    change = out[CHANGE] = values[row] - kept[_LAST]
                    kept[_SEEN] += 1
                    # Each average starts as a plain mean, so that it owes nothing to a made-up first value.
                    newest = 1 / kept[_SEEN]
                    for at, decay in enumerate(_DECAYS):
                        kept[_AVERAGES + at] += max(1 - decay, newest) * (change**2 - kept[_AVERAGES + at])
                    for at, decay in ((_AVERAGES + 3, _FAST_DECAY), (_AVERAGES + 4, EWMA_DECAY)):
                        kept[at] += max(1 - decay, newest) * (abs(change) - kept[at])
                    for at in range(MEMORY_WIDTH - 1, _WINDOW, -1):
                        kept[at] = kept[at - 1]
                    kept[_WINDOW] = change**2
                kept[_LAST] = values[row]
            out[LEVEL] = kept[_LAST]
            total = 0.0
            for age in range(MONTH):
                total += kept[_WINDOW + age]
                if age == WEEK - 1:
                    out[DAY + 1] = math.sqrt(total / min(WEEK, max(kept[_SEEN], 1)))
            out[DAY] = math.sqrt(kept[_WINDOW])
            out[DAY + 2] = math.sqrt(total / min(MONTH, max(kept[_SEEN], 1)))
            for at in range(3):
                out[EWMA + at] = math.sqrt(kept[_AVERAGES + at])
            out[YEAR + 1], out[YEAR + 2] = kept[_AVERAGES + 3], kept[_AVERAGES + 4]
    return signals
