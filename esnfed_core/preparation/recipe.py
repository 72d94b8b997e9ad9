"""What a task asks of preparation, and the choices that follow from a column's histogram."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.preparation.histogram import Histogram

# Curves bend at equal steps of the normal score, out to this. Tails matter more than the middle.
REACH = 2.5
# The numbers share this many pieces of curve, so that a wide table's Gram stays small.
_PIECES, _MOST_FOR_A_NUMBER = 240, 6
# The range over the median distance from the median: 4 for a normal column, and 11 for an exponential one.
_HEAVY_TAIL = 10
_KNEE_QUANTILE = 0.05


class Recipe(NamedTuple):
    # A scorecard holds inputs to their training range and compresses heavy tails. Without one the inputs are
    # signals, whose every digit may count: only what lies far outside that range is cut off.
    scorecard: bool = False
    lags: tuple[int, ...] = ()  # of ranked changes, in periods
    clips_changes: bool = False  # see Changes.clipped
    patience: int | None = None  # the periods for which a gap takes the latest value. None: always
    follows: bool = False  # see Scaling.follows. A spike that training never saw is no wild cell
    may_compress: bool = True  # signals are compressed only if that validates better
    steady: tuple[int, ...] = ()  # numbers that act through their own curve alone: no change, and no node


def has_heavy_tail(histogram: Histogram) -> bool:
    (median,), (low, high) = histogram.quantiles([0.5]), histogram.range
    return histogram.varies and max(high - median, median - low) > _HEAVY_TAIL * histogram.sizes(median, 0.5)


def knee(histogram: Histogram) -> float:
    """The size above which a column is read by its logarithm, or 0 for none."""
    return histogram.sizes(0, _KNEE_QUANTILE) if has_heavy_tail(histogram) else 0.0


def cuts(numbers: list[Histogram]) -> Floats:
    pieces = int(np.clip(_PIECES // max(len(numbers), 1), 1, _MOST_FOR_A_NUMBER))
    levels = [NormalDist().cdf(score) for score in np.linspace(-REACH, REACH, pieces + 1)[1:-1]]
    return np.reshape(
        [each.quantiles(levels).clip(*each.range) for each in numbers], (len(numbers), len(levels))
    )


def fences(coarse: Histogram, fine: Histogram) -> tuple[float, float]:
    """Bounds that no true signal meets: the range's width beyond each end of it.

    A heavy or a sparse tail goes on for as long as no cell of the public grid is empty.
    """
    low, high = fine.range
    fence = 2 * low - high, 2 * high - low
    is_sparse = fine.varies and fine.counts[:-1].max() > fine.n_values / 2
    if not (is_sparse or has_heavy_tail(fine)):
        return fence
    low, high = coarse.edges[coarse.edges <= low].max(), coarse.edges[coarse.edges >= high].min()
    while coarse.beyond(low, np.inf) > coarse.beyond(4 * low, np.inf):
        low *= 4
    while coarse.beyond(-np.inf, high) > coarse.beyond(-np.inf, 4 * high):
        high *= 4
    return min(fence[0], float(low)), max(fence[1], float(high))
