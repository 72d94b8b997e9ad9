"""Telling a column in other units from a band of the same quantity, by histograms of its sizes.

A change of units shifts a site's whole distribution, so it overlaps the others' or leaves a gap. A bank that
holds one band, such as the largest borrowers, ends sharply where the others begin. Distances are in octaves.
"""

import math

import numpy as np

from esnfed_core.arrays import Floats

# For each column: the shares of its sizes in cells from 2⁻³⁰ to 2⁵⁰, and a 1 in the cell of their median.
SHAPE = (2, 160)
_CELLS_PER_OCTAVE, _FIRST_OCTAVE = 2, -30
_FEWEST_VALUES = 10
# Short of 30 times, so that a factor of 30 is caught despite sampling error and the width of a cell.
_FAR = math.log2(19)
# Larger borrowers are larger in most columns, each by its own factor. That excuses up to this much more.
_LEANING = math.log2(10)


def size_shares(column: Floats) -> Floats:
    """Of the values that are not zero. Shares, so that each site counts once whatever its size."""
    sizes, shares = np.abs(column[np.abs(column) > 0]), np.zeros(SHAPE)
    if len(sizes) >= _FEWEST_VALUES:
        cells = (_CELLS_PER_OCTAVE * (np.log2(sizes) - _FIRST_OCTAVE)).clip(0, SHAPE[1] - 1).astype(np.int64)
        shares[0] = np.bincount(cells, minlength=SHAPE[1]) / len(sizes)
        shares[1, np.searchsorted(np.cumsum(shares[0]), 0.5)] = 1
    return shares


def far_off(own: Floats, pooled: Floats) -> dict[int, float]:
    """The columns that seem to be in other units at this site, each with its sizes over the others'."""
    others = (pooled - own).clip(0)
    comparable = np.minimum(own.sum(axis=2), others.sum(axis=2)).min(axis=1) > 0.5
    compared = {at: _Comparison(own[at], others[at]) for at in np.flatnonzero(comparable).tolist()}
    # Where a site holds a band of one quantity, its other amounts are that much larger or smaller too.
    excused = max((each.distance for each in compared.values() if each.is_band), default=0.0)
    leaning = np.array([each.sign * each.distance for each in compared.values() if each.distance > 2])
    if len(leaning) > 2 and np.median(np.abs(leaning - np.median(leaning))) > 0.15:
        excused = max(excused, min(float(np.abs(leaning).min()), _LEANING))
    far = {at: each for at, each in compared.items() if each.from_most > _FAR + excused}
    return {at: 2 ** (each.sign * each.distance) for at, each in far.items()}


class _Comparison:
    """Turned so that the other sites lie above this one."""

    def __init__(self, own: Floats, others: Floats) -> None:
        self.sign = 1 if _quantile(own[0], 0.5) > _quantile(others[0], 0.5) else -1
        (self._own, median), (self._others, medians) = own[:, :: -self.sign], others[:, :: -self.sign]
        self.distance = self._gap(0.5, 0.5)
        # Of two other sites the nearer counts, so that the one that is wrong does not accuse the rest.
        self.from_most = float(np.searchsorted(np.cumsum(medians), 0.49 * medians.sum()) - median.argmax())
        self.from_most /= _CELLS_PER_OCTAVE

    @property
    def is_band(self) -> bool:
        """Each test is one that no shift of a log-normal column passes, whatever its spread."""
        own, others, distance = self._own, self._others, self.distance
        meets = (
            abs(self._gap(0.9, 0.002)) < 1 and _span(others, 0.002, 0.02) < 2 and _span(own, 0.75, 0.9) < 0.6
        )
        adjoins = self._gap(0.85, 0.15) < 0.4 * distance
        is_apart = self._gap(0.98, 0.02) > -0.1 * distance
        is_narrow = _span(own, 0.15, 0.85) < 0.7 * _span(others, 0.15, 0.85)
        return distance > 1 and (meets or (adjoins and (is_apart or is_narrow)))

    def _gap(self, own_level: float, others_level: float) -> float:
        return _quantile(self._others, others_level) - _quantile(self._own, own_level)


def _span(shares: Floats, low: float, high: float) -> float:
    return _quantile(shares, high) - _quantile(shares, low)


def _quantile(shares: Floats, level: float) -> float:
    below = np.cumsum(np.append(0, shares))
    cell = int(np.searchsorted(below, level * below[-1])) - 1
    return float(cell + (level * below[-1] - below[cell]) / shares[cell]) / _CELLS_PER_OCTAVE
