"""What privacy noise leaves of ranking and calibration.

`counts` is (classes, misses and hits, knots), with each probability split between its two nearest knots,
and each count carries noise of one `deviation`.
"""

import math
from collections.abc import Iterator

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.scores.classes import calibration_curve
from esnfed_core.scores.metric import Z_95, Scores
from esnfed_core.scores.ranking import auc, auc_interval, auc_scores

# The hits that a figure needs, in deviations of their noise.
_LEAST_FOR_AUC, _LEAST_FOR_A_GROUP = 3, 5


def noisy_auc(counts: Floats, deviation: float) -> Scores:
    """Give the counts as they came, on an odd number of knots. Dropping negative ones would bias it.

    Splitting a score between two knots blurs the ranking by about the square of their distance. Every other
    knot alone blurs it four times as much, which shows how much to put back (Richardson's extrapolation).
    """
    found, n_knots = [], counts.shape[2]
    halving = np.maximum(1 - np.abs(np.arange(n_knots)[:, None] - np.arange(0, n_knots, 2)) / 2, 0)
    for each in counts[counts.sum(axis=2).min(axis=1) > _LEAST_FOR_AUC * deviation * math.sqrt(n_knots)]:
        blur = (auc(each) - auc(each @ halving)) / 3
        area, noise = float(np.clip(auc(each) + blur, 0, 1)), 4 * _auc_gradient(each) / 3
        noise -= _auc_gradient(each @ halving) @ halving.T / 3
        spread = math.hypot(deviation * np.linalg.norm(noise) / math.sqrt(len(counts)), blur / 2)
        found.append((area, *auc_interval(area, each.clip(0), each.sum(axis=1), spread)))
    return auc_scores(*np.mean(found, axis=0).tolist()) if found else {"auc": None}


def _auc_gradient(counts: Floats) -> Floats:
    """One more example moves the area by its own placement less the area, over its class's size."""
    sizes = counts.sum(axis=1, keepdims=True)
    below = (np.cumsum(counts, axis=1) - counts / 2) / sizes
    gradient: Floats = (np.array([1 - below[1], below[0]]) - auc(counts)) / sizes
    return gradient


def noisy_calibration(counts: Floats, knots: Floats, deviation: float) -> Scores:
    """From counts that are not negative."""
    return calibration_curve(list(_groups(counts, knots, deviation)))


def _groups(counts: Floats, knots: Floats, deviation: float) -> Iterator[Scores]:
    """Neighbouring knots, from the highest down, until the hits that they predict stand out of the noise."""
    cells = np.array([counts.sum(axis=1), counts.sum(axis=1) * knots, counts[:, 1], np.ones_like(knots)])
    cells, totals = cells.reshape(4, -1)[:, np.argsort(-knots, axis=None)], [np.zeros(4)]
    for cell in cells.T[cells[0] > 0]:
        totals[-1] += cell
        if totals[-1][1] >= _LEAST_FOR_A_GROUP * (1 + deviation * math.sqrt(totals[-1][3])):
            totals.append(np.zeros(4))
    if len(totals) == 1:
        return
    totals[-2:] = [totals[-2] + totals[-1]]
    for names, expected, hits, n_cells in np.array(totals[::-1]).tolist():
        rate, pd = hits / names, expected / names
        variance = names * max(rate * (1 - rate), pd * (1 - pd)) + n_cells * deviation**2
        margin = Z_95 * math.sqrt(variance) / names
        interval = [max(rate - margin, 0), min(rate + margin, 1)]
        yield {"names": round(names), "defaults": round(hits), "pd": pd, "rate": rate, "interval": interval}
