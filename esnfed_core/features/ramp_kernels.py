"""The compiled loops of a scorecard. They check no bounds, and a row's results depend on it alone."""

import numpy as np
from numba import float64, int64

from esnfed_core.arrays import Floats, Integers
from esnfed_core.reservoir.compiler import compiled, inlined, reads, writes

_TABLE, _OUT = reads(float64, 2), writes(float64, 2)
# Each ramp's column, middle and slope.
_SHAPE = reads(int64), reads(float64), reads(float64)


@inlined
def _ramp(values: Floats, columns: Integers, middles: Floats, slopes: Floats, out: Floats) -> None:
    # In two loops, so that the second is vectorised.
    for at in range(len(columns)):
        out[at] = values[np.uint64(columns[at])]
    for at in range(len(columns)):
        out[at] = min(max((out[at] - middles[at]) * slopes[at], -1.0), 1.0)


@compiled(_TABLE, *_SHAPE, _OUT)
def ramps(table: Floats, columns: Integers, middles: Floats, slopes: Floats, out: Floats) -> None:
    """Begins each row of `out` with 1 and the ramps."""
    for row in range(len(table)):
        out[row, 0] = 1
        _ramp(table[row], columns, middles, slopes, out[row, 1:])


@compiled(_TABLE, *_SHAPE, reads(int64), _OUT)
def mean_ramps(
    table: Floats, columns: Integers, middles: Floats, slopes: Floats, offsets: Integers, out: Floats
) -> None:
    ramped = np.empty(len(columns))
    for entity in range(len(offsets) - 1):
        total = out[entity]
        total[:] = 0
        for row in range(offsets[entity], offsets[entity + 1]):
            _ramp(table[row], columns, middles, slopes, ramped)
            for at in range(len(columns)):
                total[at] += ramped[at]
        for at in range(len(columns)):
            total[at] /= offsets[entity + 1] - offsets[entity]
