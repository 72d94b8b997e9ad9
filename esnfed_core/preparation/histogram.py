"""Pooled quantiles from counts alone: a histogram on a public grid, refined where the values lie.

A grid of n edges has 2n + 1 cells: below the first edge, exactly on it, between it and the next, and so on.
Edges are round numbers in binary, so zeros, flags and small whole numbers are counted exactly.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from esnfed_core.arrays import Floats

LARGEST_VALUE = 2.0**120
_SIZES = 4.0 ** np.arange(-60, 61)
PUBLIC_GRID = np.concatenate([-_SIZES[::-1], [0.0], _SIZES])
MAX_EDGES = 2048

# The share of values at each end that lies outside the training range.
TAIL = 0.002
# However few values there are, a cell or two must not decide the range.
_FEWEST_IN_TAIL = 2.5
# A range that is narrower than this share of its values is rounding.
_ROUNDING = 3e-13
_FINE_CELLS, _CELLS_AT_AN_END, _CELLS_TO_RESOLVE = 96, 32, 24


def count_cells(values: Floats, edges: Floats) -> Floats:
    """Each cell's count, and last the number of missing values. Those beyond the largest count as it."""
    ordered = np.sort(values.clip(-LARGEST_VALUE, LARGEST_VALUE))
    ends = np.column_stack([np.searchsorted(ordered, edges, side) for side in ("left", "right")])
    ends = np.append(np.maximum.accumulate(ends.ravel()), [np.searchsorted(ordered, np.inf), len(ordered)])
    return np.diff(ends, prepend=0).astype(np.float64)


def normal_scores(levels: Floats) -> Floats:
    return np.array([NormalDist().inv_cdf(level) for level in levels])


@dataclass(frozen=True)
class Histogram:
    """One column's, pooled over sites."""

    edges: Floats
    counts: Floats  # as count_cells gives them

    @property
    def n_missing(self) -> float:
        return float(self.counts[-1])

    @property
    def n_values(self) -> float:
        return float(self.counts[:-1].sum())

    @cached_property
    def _cells(self) -> tuple[Floats, Floats]:
        """Where each cell begins and ends."""
        limits = np.concatenate([self.edges[:1], np.repeat(self.edges, 2), self.edges[-1:]])
        return limits[:-1], limits[1:]

    def _holding(self, ranks: ArrayLike) -> np.ndarray:
        return np.searchsorted(np.cumsum(self.counts[:-1]), ranks).clip(0, len(self.counts) - 2)

    def quantiles(self, levels: ArrayLike) -> Floats:
        """Each rounded up to an edge, so that values which share a cell share a quantile."""
        found: Floats = self._cells[1][self._holding(np.multiply(levels, self.n_values))]
        return found

    def sizes(self, around: float, level: float) -> float:
        """A quantile of the distances from `around`, among the values that do not round up to it."""
        starts, ends = self._cells
        differs = (ends != around) | ((around == 0) & (starts < 0))
        distances = np.maximum(np.abs(starts - around), np.abs(ends - around))[differs]
        order = np.argsort(distances, kind="stable")
        below = np.cumsum(self.counts[:-1][differs][order])
        return float(distances[order][np.searchsorted(below, level * below[-1])]) if below.any() else 0.0

    @cached_property
    def _end_cells(self) -> np.ndarray:
        """Those that hold the training range's ends. It reaches farther if it would hide a rare flag."""
        n = self.n_values
        fewest = min(_FEWEST_IN_TAIL, n / 8)
        cells = self._holding([max(TAIL * n, fewest), n - max(TAIL * n, fewest)])
        return self._holding([fewest, n - fewest]) if cells[0] == cells[1] else cells

    @property
    def range(self) -> tuple[float, float]:
        """The training range, rounded outwards."""
        first, last = self._end_cells
        return (float(self._cells[0][first]), float(self._cells[1][last])) if self.n_values else (0.0, 0.0)

    @property
    def varies(self) -> bool:
        low, high = self.range
        return high - low > _ROUNDING * max(-low, high)

    def beyond(self, low: float, high: float) -> float:
        """How many values are sure to lie outside these bounds."""
        starts, ends = self._cells
        is_open = starts < ends
        is_open[[0, -1]] = True
        outside = np.where(is_open, (ends <= low) | (starts >= high), (ends < low) | (starts > high))
        return float(self.counts[:-1][outside].sum())

    @property
    def is_resolved(self) -> bool:
        """Whether no cell that holds values is a large part of the range."""
        (first, last), (low, high) = self._end_cells, self.range
        inside = slice(first, last + 1)
        widths = (self._cells[1] - self._cells[0])[inside] * (self.counts[inside] > 0)
        return not self.varies or widths.max() * _CELLS_TO_RESOLVE <= high - low

    def finer_edges(self) -> Floats:
        """Most of them where quantiles are wanted: evenly in normal score, and at the range's ends."""
        if not self.n_values:
            return np.zeros(1)
        (first, last), (starts, ends) = self._end_cells, self._cells
        cells = first + np.flatnonzero(self.counts[first : last + 1])
        above = np.cumsum(self.counts[:-1])[cells]
        upper, lower = (
            normal_scores((ranks / self.n_values).clip(TAIL, 1 - TAIL))
            for ranks in (above, above - self.counts[cells])
        )
        parts = (_FINE_CELLS * (upper - lower) / (upper[-1] - lower[0] + 1e-9)).clip(1)
        parts[[0, -1]] = np.maximum(parts[[0, -1]], _CELLS_AT_AN_END)
        edges = [starts[cells], ends[cells]]
        for start, end, count in zip(starts[cells], ends[cells], parts, strict=True):
            if count >= 2 and end > start:
                step = 2.0 ** np.floor(np.log2((end - start) / count))
                edges.append(step * np.arange(np.ceil(start / step), end / step))
        return np.unique(np.concatenate(edges))


def side_by_side(grids: list[Floats]) -> Floats:
    """Grids as the rows of one array. A repeated last edge only adds empty cells."""
    width = max(map(len, grids), default=1)
    return np.array([np.pad(grid, (0, width - len(grid)), mode="edge") for grid in grids]).reshape(-1, width)
