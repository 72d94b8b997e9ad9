"""How well scores rank, from two histograms of them: the negative examples' and the positive ones'."""

import math

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.scores.metric import Z_95, Scores

_ROC_POINTS = 101
# See `auc_interval`. The least tenth at which each of seven shapes of score, from 2 to 500 defaults, was
# covered about 95% of the time. tests/validation/test_intervals.py confirms it on other shapes.
_SURPRISE = 0.4


def auc(ranks: Floats) -> float:
    """The chance that a positive outranks a negative. Two in one bin count as a tie."""
    negative, positive = ranks / ranks.sum(axis=1, keepdims=True)
    return float(positive @ (np.cumsum(negative) - negative / 2))


def auc_interval(area: float, ranks: Floats, draws: Floats, noise: float = 0.0) -> tuple[float, float]:
    """A 95% score interval. `draws` is how many independent examples each class is worth.

    DeLong's variance v is least just when a few defaults all happen to rank well. So, as Wilson does for a
    proportion, a value θ is judged by the variance that would go with it. A true AUC that lies d below the
    estimate means defaults that rank badly and were not drawn, and they add to the variance:

        d² ≤ z² · (v + noise² + surprise · d · θ · (1 / n₀ + 1 / n₁))        and above it with 1 − θ
    """
    shares = ranks / ranks.sum(axis=1, keepdims=True)
    below = np.cumsum(shares, axis=1) - shares / 2
    placements = np.array([1 - below[1], below[0]])
    variance = (shares * (placements - area) ** 2).sum(axis=1) @ (1 / np.maximum(draws - 1, 1)) + noise**2
    slope = Z_95**2 * _SURPRISE * float((1 / np.maximum(draws, 1)).sum())

    def reach(room: float) -> float:
        root = math.sqrt((slope * room) ** 2 + 4 * (1 + slope) * Z_95**2 * variance)
        return min((slope * room + root) / (2 + 2 * slope), room)

    return area - reach(area), area + reach(1 - area)


def ks(ranks: Floats) -> float:
    """Kolmogorov and Smirnov's largest gap between the two distribution functions."""
    negative, positive = np.cumsum(ranks, axis=1) / ranks.sum(axis=1, keepdims=True)
    return float(np.abs(negative - positive).max())


def average_precision(ranks: Floats) -> float:
    """The mean, over positives, of the precision at their rank. Each stands in the middle of its bin."""
    positive, both = ranks[1, ::-1], ranks.sum(axis=0)[::-1]
    found, read = (np.cumsum(each) - (each - 1) / 2 for each in (positive, both))
    return float(positive @ (found / read) / positive.sum())


def ranking(ranks: Floats, draws: Floats) -> Scores:
    """The mean over classes, each against the rest, of those that have examples on both sides."""
    ranked = ranks.sum(axis=2).min(axis=1) > 0
    if not ranked.any():
        return {"auc": None}
    figures = [
        (auc(each), *auc_interval(auc(each), each, sizes), ks(each), average_precision(each))
        for each, sizes in zip(ranks[ranked], draws[ranked], strict=True)
    ]
    area, low, high, gap, precision = np.mean(figures, axis=0).tolist()
    return auc_scores(area, low, high) | {"ks": gap, "average_precision": precision}


def auc_scores(area: float, low: float, high: float) -> Scores:
    margin = max(area - low, high - area)
    return {"auc": area, "auc_interval": [low, high], "auc_margin": margin, "gini": 2 * area - 1}


def roc(ranks: Floats) -> list[list[float]]:
    """The mean of each class's curve against the rest."""
    grid = np.linspace(0, 1, _ROC_POINTS)
    rates = [np.cumsum(np.pad(each[:, ::-1], ((0, 0), (1, 0))), axis=1) for each in ranks]
    rates = [each for each in rates if each[:, -1].all()]
    curves = [np.interp(grid, false / false[-1], true / true[-1]) for false, true in rates]
    return [[0, 0], *np.column_stack([grid, np.mean(curves, axis=0)]).round(4).tolist()]
