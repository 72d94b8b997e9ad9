"""One way to fit for every strategy: a noisy Gram, then Newton steps on clipped gradients.

The Gram gives a first readout, and whitens the data's own features. Its noise grows with the square of
their number, so the precision comes from the gradients, whose noise shrinks with the residuals.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.units import LARGEST
from esnfed_core.statistics.noisy.base import LOG_SIZE_KNOTS
from esnfed_core.statistics.noisy.gradient import NoisyGradient
from esnfed_core.statistics.noisy.gram import NoisyGram
from esnfed_core.statistics.triangles import from_triangles
from esnfed_protocols.strategy.readouts import Huber
from esnfed_server.estimators.private.budget import PROBE_SHARE, NoisySums, NoisyTotal
from esnfed_server.estimators.private.subspace import Subspace
from esnfed_server.estimators.private.survey import Survey

ROUNDS = 5
# The targets' part of a unit's squared norm in the Gram, as a share of the features'.
_TARGET_SHARE = 0.3
# No eigenvalue of the Gram is taken to be below this share of the noise's largest.
_FLOOR = 0.3
_ROUND_PROBE = 0.04
# Gradients are clipped at this share of their typical size, and steps are longer to make up for it.
_TIGHTNESS = 0.8
# What the rounds together are expected to leave of that size, where the noise hides it.
_EXPECTED_FALL = 0.4
_HUBER_DELTA = 1.345
# To classify, entities are weighed down to this share of a typical norm whatever their label. Their residuals
# are then clipped only near the limit of √2: tighter clipping would silence the rare class.
_REACH, _CLASS_RESIDUAL = 0.5, 1.1


@dataclass(frozen=True)
class Estimate:
    """A readout of F, and the quadratic that stands for the loss around it."""

    subspace: Subspace
    weights: Floats
    gram: Floats  # FᵀF and the subspace's ridge, with its eigenvalues lifted clear of the noise
    error: float  # the share of YᵀY that the Gram leaves unexplained, by which reservoirs are compared
    curvature: float = 1.0  # the loss's second derivative
    noise: float = 0.0  # what privacy is expected to add to the squared error, in each direction


def fit_gram(noisy: NoisySums, survey: Survey, subspace: Subspace, share: float) -> Estimate:
    task, width = noisy.job.task, subspace.projection.shape[1]
    rows = 1 if task.per_entity else survey.n_rows
    target_weight = math.sqrt(_TARGET_SHARE * width)
    terms: dict[str, Any] = subspace.terms() | {"target_weight": target_weight}
    clip, probing = math.sqrt(rows * width * (width + rows)), min(PROBE_SHARE, share / 10)
    clip *= _typical_size(noisy.sum(NoisyGram(share=probing, clip=clip, probe=1, **terms)), 1, survey)
    sums, deviation = noisy.sum(NoisyGram(share=share - probing, clip=clip, probe=0, **terms))
    joined = clip * from_triangles(sums["total"]) / np.sqrt(2 - np.eye(width + task.n_targets))

    gram = _denoised(joined[:width, :width], subspace, clip * deviation)
    cross = joined[:width, width:] / target_weight
    rates = survey.target.shares if task.gives_probabilities else np.zeros(1)
    cross -= cross.sum(axis=1, keepdims=True) * rates
    weights = np.asarray(np.linalg.solve(gram, cross), np.float64)
    total = max(np.trace(joined[width:, width:]), clip * deviation) / target_weight**2
    error = 1 - float(np.vdot(weights, cross)) / total
    if not task.gives_probabilities:
        # Clipped steps would not quite undo this much noise.
        weights = _shrunk(weights, gram, (clip * deviation / target_weight) ** 2 / 2 * width / np.trace(gram))
    return Estimate(subspace, weights + np.eye(width, 1) * rates, gram, error)


def descend(noisy: NoisySums, survey: Survey, start: Estimate, share: float, rounds: int) -> Estimate:
    if noisy.job.task.gives_probabilities:
        return _descend_to_classes(noisy, survey, start, share, rounds)
    strategy, start = noisy.job.strategy, _narrowed(start)
    mixing, scale, unit_size = _whitening(start, survey)
    terms: dict[str, Any] = start.subspace.terms() | {"mixing": mixing, "loss": "huber"}
    clip = unit_size / 2
    probe = NoisyGradient(share=PROBE_SHARE, clip=clip, probe=1, weights=start.weights, **terms)
    clip *= _TIGHTNESS * min(_typical_size(noisy.sum(probe), 1, survey), 2)
    fit = start
    for own_share, length in _schedule(share - PROBE_SHARE, rounds):
        clip = float(np.clip(clip, 1e-6 * unit_size, 1e3 * unit_size))
        if isinstance(strategy, Huber):
            delta = strategy.delta or _HUBER_DELTA * clip / unit_size
            terms["delta"] = float(np.clip(delta, 1 / LARGEST, LARGEST))
        total = noisy.sum(
            NoisyGradient(share=own_share, clip=clip, probe=_ROUND_PROBE, weights=fit.weights, **terms)
        )
        size = clip / _TIGHTNESS / math.sqrt(1 - _ROUND_PROBE)
        fit = _stepped(
            fit, length, size * mixing @ total.sums["total"] / scale, (size * total.deviation) ** 2 / scale
        )
        clip *= _TIGHTNESS * _typical_size(
            total, _ROUND_PROBE, survey, _EXPECTED_FALL ** (1 / rounds) / _TIGHTNESS
        )
    sampling_noise = (clip / _TIGHTNESS / unit_size) ** 2
    return replace(fit, weights=_shrunk(fit.weights, fit.gram, fit.noise + sampling_noise))


def _descend_to_classes(
    noisy: NoisySums, survey: Survey, start: Estimate, share: float, rounds: int
) -> Estimate:
    is_logistic, penalties = noisy.job.strategy.name == "logistic", start.subspace.penalties[:, None]
    fit = _as_logits(start, survey.target.shares) if is_logistic else start
    mixing, scale, unit_size = _whitening(start, survey)
    reach = _REACH * unit_size * math.sqrt(1 - penalties.mean())
    clip = _CLASS_RESIDUAL * reach
    terms: dict[str, Any] = start.subspace.terms() | {
        "mixing": mixing,
        "reach": reach,
        "clip": clip,
        "probe": 0,
    }
    terms["loss"] = "logistic" if is_logistic else "huber"
    # Weighing entities down flattens the loss by about as much.
    stiffness = _REACH * scale * fit.curvature
    for own_share, length in _schedule(share, rounds):
        sums, deviation = noisy.sum(NoisyGradient(share=own_share, weights=fit.weights, **terms))
        # Residuals add up to zero over the classes, so their mean is only noise.
        gradient = clip * (sums["total"] - sums["total"].mean(axis=1, keepdims=True))
        gradient += stiffness * mixing.T @ (penalties * fit.weights)
        noise = scale * (clip * deviation / stiffness) ** 2
        fit = _stepped(fit, length, mixing @ gradient / (1.2 * stiffness), noise)
    return fit


def _narrowed(start: Estimate) -> Estimate:
    """A weak signal bears less noise, so the less that the Gram explains, the fewer directions go on."""
    explained = float(np.vdot(start.weights, start.gram @ start.weights)) / start.gram[0, 0]
    kept = slice(max(round(len(start.gram) * min(0.08 + 2 * explained, 1)), 4))
    projection, penalties = start.subspace.projection[:, kept].copy(), start.subspace.penalties[kept]
    subspace, gram = (
        replace(start.subspace, projection=projection, penalties=penalties),
        start.gram[kept, kept],
    )
    weights = np.asarray(np.linalg.solve(gram, start.gram[kept] @ start.weights), np.float64)
    return Estimate(subspace, weights, gram, start.error)


def _whitening(start: Estimate, survey: Survey) -> tuple[Floats, float, float]:
    """A mixing that makes the Gram `scale` times the identity, and a unit's gradient at a residual of 1."""
    values, vectors = np.linalg.eigh(start.gram)
    scale = float(values.mean())
    return vectors * np.sqrt(scale / values), scale, math.sqrt(len(values) * scale / survey.n_units)


def _schedule(share: float, rounds: int) -> list[tuple[float, float]]:
    """Each round's share of the budget and step length.

    Step t has length 2 / (t + 1), which weighs its noise by t, and so the budget is split by t.
    More rounds than `ROUNDS` divide those steps up: whole ones on less budget would be mostly noise.
    """
    pace = min(ROUNDS / rounds, 1)
    steps = np.ceil(np.arange(1, rounds + 1) * pace - 1e-9)
    return list(zip((share * steps / steps.sum()).tolist(), (pace * 2 / (steps + 1)).tolist(), strict=True))


def _stepped(fit: Estimate, length: float, newton: Floats, noise: float) -> Estimate:
    noise = (1 - length) ** 2 * fit.noise + length**2 * noise
    return replace(fit, weights=fit.weights - length * newton, noise=noise)


def _typical_size(total: NoisyTotal, probe: float, survey: Survey, expected: float = 1.0) -> float:
    """The units' geometric mean norm over the clip, drawn towards `expected` as far as it is unsure."""
    reach, scale = LOG_SIZE_KNOTS[1], math.sqrt(probe) * survey.n_units
    measured = np.clip(total.sums["sizes"] @ LOG_SIZE_KNOTS / scale, -reach, reach)
    variance, expected_variance = 2 * (reach * total.deviation / scale) ** 2, 1 if probe == 1 else 0.05
    trust = expected_variance / (expected_variance + variance)
    return math.exp(trust * measured + (1 - trust) * math.log(expected))


def _as_logits(start: Estimate, rates: Floats) -> Estimate:
    """Logits half way to those that match the least-squares scores near the base rates."""
    rates = (rates + 0.01 / len(rates)) / 1.01
    curvature = float(rates @ (1 - rates)) / (len(rates) - 1)
    constant = np.eye(len(start.weights), 1)
    weights = (start.weights - constant * rates) / curvature / 2 + constant * np.log(rates)
    return replace(start, weights=weights, curvature=curvature)


def _denoised(measured: Floats, subspace: Subspace, deviation: float) -> Floats:
    """The synthetic Gram, plus as much of the noisy one's departure from it as stands out from the noise."""
    width = len(measured)
    expected = subspace.projection.T @ subspace.moments @ subspace.projection
    count = max(np.trace(measured), 2 * deviation * math.sqrt(width)) / np.trace(expected)
    values, vectors = np.linalg.eigh(measured - count * expected)
    # Noise alone spreads its eigenvalues over a semicircle of this radius.
    radius = deviation * math.sqrt(2 * width)
    trust = 1 - radius**2 / max(4 * (values**2).mean(), radius**2)
    sizes = np.maximum(trust * np.abs(values), np.sqrt((values**2 - radius**2).clip(0)))
    values, vectors = np.linalg.eigh(count * expected + (vectors * np.copysign(sizes, values)) @ vectors.T)
    values = np.hypot(values.clip(0), _FLOOR * min(radius, count))
    gram: Floats = (vectors * values) @ vectors.T + np.diag(count * subspace.penalties)
    return gram


def _shrunk(weights: Floats, gram: Floats, variance: float) -> Floats:
    """James–Stein shrinkage on ever longer runs of directions, so that those of mere noise drop out."""
    root = np.linalg.cholesky(gram).T
    gains, first = root @ weights, 0
    while first < len(gains):
        run = gains[first : 4 + first * 3 // 2]
        run *= max(1 - len(run) * variance / max(float(np.vdot(run, run)), 1e-300), 0)
        first += len(run)
    shrunk: Floats = np.linalg.solve(root, gains)
    return shrunk
