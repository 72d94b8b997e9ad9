"""From a histogram of scores on `SCORE_KNOTS` to the slope and the intercept that make them log-odds."""

from typing import NamedTuple

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.odds import sigmoid
from esnfed_core.scores.calibration import fit_probabilities
from esnfed_core.statistics.hazard import SCORE_KNOTS


class Stretch(NamedTuple):
    slope: float  # never negative
    loss: float
    gain: float  # of the loss, over the base rate's


def standardised(weights: Floats, hessian: Floats) -> tuple[Floats, Floats]:
    """Readouts whose scores have mean 0 and deviation 1 among the risky, and the deviations that they had."""
    moments, centred = hessian / hessian[0, 0], weights.copy()
    centred[:, 0] -= weights @ moments[0]
    deviations = np.sqrt(np.vecdot(centred @ moments, centred).clip(1e-24))
    return centred / deviations[:, None], deviations


def log_odds(counts: Floats) -> Floats:
    """Of (survivors, defaults), with Jeffreys' half of each so that they are finite."""
    odds: Floats = np.log((counts[..., 1] + 0.5) / (counts[..., 0] + 0.5))
    return odds


def stretch(counts: Floats) -> Stretch:
    slope = max(float(fit_probabilities(counts[None], SCORE_KNOTS)[0, 0]), 0)
    loss = _loss(counts, slope)
    return Stretch(slope, loss, _loss(counts, 0) - loss)


def intercept_for(counts: Floats, slope: float) -> float:
    """That with which the mean probability is the rate of default."""
    totals, (low, high) = counts.sum(axis=0), (-200.0, 200.0)
    wanted = totals.sum() * sigmoid(log_odds(counts.sum(axis=1)))
    for _ in range(50):
        middle = (low + high) / 2
        expected = totals @ sigmoid(slope * SCORE_KNOTS + middle)
        low, high = (middle, high) if expected <= wanted > 0 else (low, middle)
    return low


def _loss(counts: Floats, slope: float) -> float:
    scores = slope * SCORE_KNOTS + intercept_for(counts, slope)
    return float(counts.sum(axis=0) @ np.logaddexp(0, scores) - counts[1] @ scores)
