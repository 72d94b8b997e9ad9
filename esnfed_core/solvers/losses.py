"""Losses of a readout's scores, example by example.

Scores and targets broadcast against each other, with outputs on the last axis. The gradient of a total
loss in the weights is Zᵀ · gradients.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers

LossName = Literal["huber", "pinball", "logistic"]
# Scores held at once. Small enough that the passes over them stay in the processor's cache.
_CHUNK_VALUES = 1 << 15


class Terms(NamedTuple):
    """A loss, and its first and second derivatives in each score."""

    values: Floats
    gradients: Floats
    curvatures: Floats


def huber(scores: Floats, targets: Floats, delta: float | Floats) -> Terms:
    """½r² within δ, and δ(|r| − ½δ) beyond."""
    errors = scores - targets
    gradients = np.minimum(np.maximum(errors, -delta), delta)
    return Terms(gradients * (errors - gradients / 2), gradients, (gradients == errors).astype(np.float64))


def pinball(scores: Floats, targets: Floats, level: float | Floats, delta: float | Floats) -> Terms:
    """τ·r above the score and (τ − 1)·r below it, with the corner rounded off over about δ."""
    errors = scores - targets
    size = np.sqrt(errors * errors + delta * delta)
    tilt = 0.5 - level
    return Terms(size / 2 + tilt * errors, errors / size / 2 + tilt, delta * delta / 2 / (size * size * size))


def logistic(scores: Floats, targets: Floats) -> Terms:
    """Cross-entropy against one-hot targets. A single score is the log-odds of the last class."""
    if scores.shape[-1] == 1:
        hits = targets[..., -1:]
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        probabilities = np.exp(scores - softplus)
        return Terms(softplus - hits * scores, probabilities - hits, probabilities * (1 - probabilities))
    shifted = scores - scores.max(axis=-1, keepdims=True)
    odds = np.exp(shifted)
    total = odds.sum(axis=-1, keepdims=True)
    probabilities = odds / total
    return Terms(
        targets * (np.log(total) - shifted), probabilities - targets, probabilities * (1 - probabilities)
    )


@dataclass(frozen=True)
class Probe:
    """Weights at which to take a loss, over the examples of some validation parts."""

    weights: Floats
    parts: Flags
    delta: float = 1.0
    level: float = 0.5


class Totals(NamedTuple):
    """Sums over examples, with one entry for each probe."""

    losses: Floats
    gradients: Floats
    curvatures: Floats


# All that an iterative solver knows of the data: one machine's arrays, or one round of a federation.
LossSums = Callable[[LossName, Sequence[Probe]], Totals]


def add_up(
    name: LossName, probes: Sequence[Probe], blocks: Iterable[tuple[Floats, Floats, Integers]]
) -> Totals:
    """Totals over blocks of (Z, Y, each example's part). Part −1 is left out."""
    weights = np.stack([probe.weights for probe in probes], axis=1)
    n_features, n_probes, n_outputs = weights.shape
    weights = weights.reshape(n_features, -1)
    delta, level = np.array([(probe.delta, probe.level) for probe in probes]).T[:, :, None]
    counted = np.pad(np.array([probe.parts for probe in probes], np.float64).T, ((0, 1), (0, 0)))
    losses, curvatures = np.zeros((2, n_probes, n_outputs))
    gradients = np.zeros((n_probes * n_outputs, n_features))
    step = max(_CHUNK_VALUES // weights.shape[1], 128)
    for all_features, all_targets, all_parts in blocks:
        for first in range(0, len(all_parts), step):
            rows = slice(first, first + step)
            features, targets, parts = all_features[rows], all_targets[rows], all_parts[rows]
            scores = (features @ weights).reshape(-1, n_probes, n_outputs)
            targets = np.where(parts[:, None] < 0, 0, targets)[:, None]
            if name == "logistic":
                terms = logistic(scores, targets)
            elif name == "huber":
                terms = huber(scores, targets, delta)
            else:
                terms = pinball(scores, targets, level, delta)
            mask = counted[parts][:, :, None]
            losses += (terms.values * mask).sum(axis=0)
            curvatures += (terms.curvatures * mask).sum(axis=0)
            gradients += (terms.gradients * mask).reshape(len(scores), -1).T @ features
    return Totals(losses.sum(axis=1), gradients.reshape(n_probes, n_outputs, -1).swapaxes(1, 2), curvatures)
