"""From scores to honest probabilities and intervals, by way of histograms that add up across sites."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.odds import sigmoid

# Least-squares scores of one-hot targets lie about [0, 1].
SCORE_EDGES = np.linspace(-0.5, 1.5, 257)
SCORE_CENTRES = (SCORE_EDGES[1:] + SCORE_EDGES[:-1]) / 2
# Errors can be of any size, so their bins grow geometrically on both sides of zero.
ERROR_EDGES = 1e-9 * np.sinh(np.linspace(-32, 32, 4097))
# Of a prior that draws many classes' offsets together. From a few examples each, they would be mostly noise,
# and overturn the right order of the scores.
_OFFSET_PRECISION = 25


def histogram(values: Floats, edges: Floats) -> Floats:
    """Counts per bin. The outer bins take all that lies beyond them."""
    return np.bincount(np.searchsorted(edges[1:-1], values), minlength=len(edges) - 1).astype(np.float64)


def class_histograms(scores: Floats, labels: Floats, edges: Floats) -> Floats:
    """For each class, its scores on the other classes' examples and on its own."""
    return np.array(
        [
            [histogram(column[labels != label], edges), histogram(column[labels == label], edges)]
            for label, column in enumerate(scores.T)
        ]
    )


def fit_interval(counts: Floats, coverage: float) -> Floats:
    """The quantiles of the scaled errors that hold `coverage` between them."""
    below = np.concatenate([[0], np.cumsum(counts)])
    tails = np.array([1 - coverage, 1 + coverage]) / 2
    return np.asarray(np.interp(tails * below[-1], below, ERROR_EDGES))


def fit_probabilities(counts: Floats, centres: Floats = SCORE_CENTRES) -> Floats:
    """Platt scaling: one slope for all classes and an offset each, as (slope and offset, classes).

    Each class's probability against the rest is σ(slope · score + offset).
    """
    n_classes = len(counts)
    # Platt's soft targets keep the slope finite when the classes are perfectly separated.
    softness = 1 / (counts.sum(axis=2, keepdims=True) + 2)
    hits = counts[:, 0] * softness[:, 0] + counts[:, 1] * (1 - softness[:, 1])
    totals = counts.sum(axis=1)
    slope, offsets = 0.0, np.zeros(n_classes)
    together = _OFFSET_PRECISION * (n_classes > 2) * (np.eye(n_classes) - 1 / n_classes)
    for _ in range(100):
        probability = sigmoid(slope * centres + offsets[:, None])
        residual, curvature = hits - totals * probability, totals * probability * (1 - probability)
        hessian = np.diag(np.append(curvature.sum(axis=1), (curvature @ centres**2).sum()) + 1e-6)
        hessian[-1, :-1] = hessian[:-1, -1] = curvature @ centres
        hessian[:-1, :-1] += together
        gradient = np.append(residual.sum(axis=1) - together @ offsets, (residual @ centres).sum())
        step = np.linalg.solve(hessian, gradient)
        step /= max(1, np.abs(step).max() / 2)
        slope, offsets = slope + step[-1], offsets + step[:-1]
        if np.abs(step).max() < 1e-12:
            break
    if slope < 0 and n_classes > 2:
        # Leaving a fold out lowers its own classes' scores. That is no reason to turn the scores round.
        return np.array([np.ones(n_classes), np.log(hits.sum(axis=1) / (totals - hits).sum(axis=1))])
    return np.array([np.full(n_classes, slope), offsets])


def probabilities(scores: Floats, calibration: Floats | None) -> Floats:
    """Calibrated scores or, without a calibration, the softmax of logits."""
    if calibration is not None:
        scores = -np.logaddexp(0, -(scores * calibration[0] + calibration[1]))
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    shares: Floats = odds / odds.sum(axis=1, keepdims=True)
    return shares
