"""Moving shared log-odds toward one site's rows, only as far as that site's validation supports.

    tuned = slope · shared + level + Z · change

The level and the slope are fitted first, under fixed priors. The change is one Newton step under a penalty
λ‖change‖². Its candidates, with no change among them, are averaged by their likelihood out of fold, which is
steadier than taking the best.
"""

from typing import NamedTuple

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.odds import sigmoid

# Standard deviations, in log-odds, by which one bank's level and slope are expected to differ.
_PRIOR_SPREADS = np.array([0.15, 0.15])
_PENALTIES = np.append(np.inf, 10 ** np.arange(4, 0.9, -0.5))
# The log-likelihood that each weaker penalty must gain, or a small bank would follow its luck.
_DOUBT = 0.7
_NEWTON_STEPS = 25


class Sample(NamedTuple):
    features: Floats  # Z, whose first column is 1
    shared: Floats  # log-odds
    events: Floats  # 1 or 0
    weights: Floats  # how many independent examples each counts as
    folds: Integers


class Adjustment(NamedTuple):
    slope: float
    change: Floats  # of the weights, with the level in its first row
    penalty: float | None  # the likeliest, if that is not "no change"

    def applied_to(self, weights: Floats) -> Floats:
        """Every column of log-odds moves alike."""
        return self.slope * weights + self.change[:, None]


def tune(sample: Sample, free: Flags) -> Adjustment:
    """`free` marks each weight that may change."""
    level, slope = _level_and_slope(sample)
    log_odds = slope * sample.shared + level
    pds, moving = sigmoid(log_odds), np.flatnonzero(free[1:]) + 1
    residuals = sample.weights * (sample.events - pds)
    curvatures = sample.weights * pds * (1 - pds) + 1e-12
    # Centred by curvature, so that no change moves the mean PD.
    features = sample.features[:, moving]
    means = curvatures @ features / curvatures.sum()
    features -= means
    rooted = features * np.sqrt(curvatures[:, None])
    sizes, directions = np.linalg.eigh(rooted.T @ rooted)

    def steps(gradient: Floats, share: float) -> Floats:
        """A column for each penalty. A share of the examples has about that share of the Hessian."""
        along = (gradient @ directions)[:, None] / (share * sizes[:, None] + _PENALTIES)
        return np.asarray(directions @ along)

    gradient, losses = residuals @ features, _DOUBT * np.arange(len(_PENALTIES))
    for fold in np.unique(sample.folds):
        own = sample.folds == fold
        rows, share = features[own], curvatures[~own].sum() / curvatures.sum()
        tried = log_odds[own, None] + rows @ steps(gradient - residuals[own] @ rows, share)
        losses += sample.weights[own] @ (np.logaddexp(0, tried) - sample.events[own, None] * tried)
    likelihoods = np.exp(losses.min() - losses)
    change = np.zeros(len(free))
    change[moving] = steps(gradient, 1) @ likelihoods / likelihoods.sum()
    change[0] = level - means @ change[moving]
    return Adjustment(slope, change, float(_PENALTIES[losses.argmin()]) if losses.argmin() else None)


def _level_and_slope(sample: Sample) -> tuple[float, float]:
    """The slope turns about the log-odds at which the events lie, so that it leaves the level alone."""
    _, shared, events, weights, _ = sample
    pds = sigmoid(shared)
    pivot = np.average(shared, weights=weights * pds * (1 - pds) + 1e-300)
    design, fitted = np.column_stack([np.ones(len(shared)), shared - pivot]), np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        pds = sigmoid(shared + design @ fitted)
        hessian = design.T * (weights * pds * (1 - pds)) @ design + np.diag(_PRIOR_SPREADS**-2)
        step = np.linalg.solve(hessian, (weights * (events - pds)) @ design - fitted / _PRIOR_SPREADS**2)
        fitted += step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return float(fitted[0] - fitted[1] * pivot), float(1 + fitted[1])
