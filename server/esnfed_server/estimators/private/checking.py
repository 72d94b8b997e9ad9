"""Does the fit beat the baseline by more than the noise? If it classifies, calibrate it as well."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.models.readouts import Member
from esnfed_core.scores.calibration import SCORE_EDGES, fit_probabilities
from esnfed_core.statistics.noisy.errors import RelativeGain
from esnfed_core.statistics.noisy.scores import NoisyScores
from esnfed_server.estimators.private.budget import NoisySums
from esnfed_server.estimators.private.fitting import Estimate
from esnfed_server.estimators.private.survey import Survey

_CONVINCING = 2.5  # deviations of the noise
# Where scores are counted, in their standard deviations. Each is a whole number of calibration's bins.
_SCORE_KNOTS = np.array([-5, -3, -1.75, -1, -0.5, 0, 0.5, 1.25, 2.25, 3.5, 5.5])
_FEW_SCORE_KNOTS = np.array([-3, -1, 1, 3.0])
_BINS_PER_DEVIATION = 16


def error_ratio(noisy: NoisySums, survey: Survey, estimate: Estimate, member: Member) -> float | None:
    """At most about what share of the baseline's squared error is left. None if it may be all of it."""
    sums, deviation = noisy.sum(RelativeGain(share=noisy.last_share(), **_terms(estimate, member.weights)))
    plain, magnified = sums["gain"]
    if magnified < _CONVINCING * math.sqrt(deviation**2 + survey.n_units / 2) or plain < -deviation:
        return None
    gain = float(np.clip((plain - deviation) * math.sqrt(2) / survey.n_units, 0, 0.95))
    return (1 - gain) / (1 + gain)


def calibrated(noisy: NoisySums, survey: Survey, estimate: Estimate, member: Member) -> Member | None:
    """None if its scores are not clearly related to the labels."""
    weights, readout = member.weights, estimate.weights
    if binary := weights.shape[1] == 2:
        weights, readout = np.diff(weights) * [-0.5, 0.5], np.diff(readout) / 2
    moments = estimate.gram / estimate.gram[0, 0]
    means = moments[0] @ readout
    centred = readout - np.eye(len(readout), 1) * means
    spread = math.sqrt(max(np.vdot(centred, moments @ centred) / len(means), 1e-12))
    is_plentiful = survey.n_units > 100 * noisy.deviation(noisy.last_share()) * math.sqrt(len(means))
    steps = _SCORE_KNOTS if is_plentiful else _FEW_SCORE_KNOTS

    query = NoisyScores(
        share=noisy.last_share(), knots=means[:, None] + spread * steps, **_terms(estimate, weights)
    )
    sums, deviation = noisy.sum(query)
    counts, deviation = sums["counts"] / query.weight, deviation / query.weight
    # Noise on an empty knot far out would have great leverage on the slope.
    filled = counts.sum(axis=1, keepdims=True) > 3 * math.sqrt(2) * deviation
    if not _are_related(counts * filled, filled[:, 0], steps, deviation):
        return None
    centres = (SCORE_EDGES[1:] + SCORE_EDGES[:-1]) / 2
    middle = len(centres) // 2
    binned = np.zeros((*counts.shape[:2], len(centres)))
    binned[:, :, middle + (steps * _BINS_PER_DEVIATION).astype(np.int64)] = counts.clip(0) * filled
    slopes, offsets = fit_probabilities(binned)
    offsets = offsets + slopes * centres[middle]
    slopes = slopes * _BINS_PER_DEVIATION * (centres[1] - centres[0]) / spread
    calibration = np.array([slopes, offsets - slopes * means])
    if binary:
        calibration = calibration * [[1, 1], [-1, 1]]
    return replace(member, weights=weights, calibration=calibration)


def _are_related(counts: Floats, filled: Floats, steps: Floats, deviation: float) -> bool:
    """Whether scores and hits go together by more than noise and chance would make them."""
    covariance = variance = 0.0
    for (misses, hits), kept in zip(counts, filled, strict=True):
        totals = misses + hits
        if kept.any():
            rate = np.clip(hits.sum() / totals.sum(), 0, 1)
            centred = kept * (steps - steps @ totals / totals.sum())
            covariance += centred @ hits
            variance += centred**2 @ (deviation**2 * (rate**2 + (1 - rate) ** 2) + totals * rate * (1 - rate))
    return covariance > _CONVINCING * math.sqrt(variance) > 0


def _terms(estimate: Estimate, weights: Floats) -> dict[str, Any]:
    return estimate.subspace.terms() | {"projection": weights}
