"""The few directions of a reservoir's state that are worth learning, found from made-up inputs.

Noise grows with the number of directions, and drowns any whose variance is small. Principal components
of synthetic states cost no budget, and whitening them gives each the same chance against the noise.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.units import Blocks
from esnfed_core.features.base import FeatureMap, Rows
from esnfed_core.preparation.scaling import RawRows
from esnfed_core.statistics.base import Features
from esnfed_core.tasks import Task
from esnfed_server.estimators.private.survey import Survey

_MOST_DIRECTIONS = 200
_EXAMPLES_PER_FEATURE = 8
_LEAST_EXAMPLES = 3000
_MOST_SYNTHETIC_ROWS = 200_000
# Variances below these, as a share of the largest and outright, are rounding.
_FAINTEST_SHARE, _FAINTEST = 1e-11, 1e-14
# In short histories, faint directions tell a row's position, and fail on later ones.
_FAINTEST_SHARE_IF_SHORT = 1e-4
# Synthetic histories that move more than real ones cost little. Ones that move less hide directions.
_MOST_PERSISTENCE_TO_CLASSIFY = 0.6


@dataclass(frozen=True)
class Subspace:
    features: Features
    blocks: Blocks | None
    projection: Floats  # F = Z · projection; its first column is the constant 1
    moments: Floats  # ZᵀZ for one synthetic example
    penalties: Floats  # a ridge on each column of F, for one example

    def terms(self) -> dict[str, Any]:
        """What every query about F says."""
        return {"features": self.features, "blocks": self.blocks, "projection": self.projection}


def affordable_directions(task: Task, survey: Survey, deviation: float) -> int:
    """How many directions can be told from a Gram's noise. With none, nothing can be learnt.

    The constants are empirical. To find them again, fix the count here and run the privacy experiment.
    """
    signal = survey.n_units / deviation
    if task.gives_probabilities:
        return int(min(0.62 * signal**0.6, 0.6 * math.sqrt(survey.n_units)))
    return int(0.28 * signal * math.sqrt(min(survey.n_rows, 35)))


def find_subspace(task: Task, survey: Survey, features: FeatureMap, n_directions: int) -> Subspace:
    """Class labels are noisy, so to classify, twice as many directions fade out under a growing ridge."""
    states = _synthetic_states(task, survey, features)
    mean = states.mean(axis=0)
    states -= mean
    covariance = states.T @ states / len(states)
    variances, directions = np.linalg.eigh(covariance)
    fades = task.gives_probabilities
    faintest = _FAINTEST_SHARE_IF_SHORT if survey.is_short and not fades else _FAINTEST_SHARE
    distinct = int((variances > max(faintest * variances[-1], _FAINTEST)).sum())
    ranks = np.arange(1, min(n_directions * (1 + fades), _MOST_DIRECTIONS, distinct) + 1)
    ridge = fades * (ranks / n_directions) ** 1.5
    components = directions[:, -ranks] / np.sqrt(variances[-ranks] * (1 + ridge))
    constant = constant_readout(features)
    return Subspace(
        Features.of(features),
        survey.blocks,
        np.hstack([constant, components - constant * (mean @ components)]),
        covariance + np.outer(mean, mean),
        np.append(0, ridge / (1 + ridge)),
    )


def constant_readout(features: FeatureMap) -> Floats:
    """The column of weights whose score is always 1."""
    return np.eye(features.n_features, 1) / features.constant


def _synthetic_states(task: Task, survey: Survey, features: FeatureMap) -> Floats:
    """Z under inputs that have the surveyed marginals and persistence, and are otherwise independent."""
    from scipy.special import ndtr

    wanted = max(_EXAMPLES_PER_FEATURE * features.n_features, _LEAST_EXAMPLES)
    kept = survey.persistence
    if task.per_entity:
        n_histories, length = wanted, max(min(round(survey.n_rows), _MOST_SYNTHETIC_ROWS // wanted), 1)
        kept = np.minimum(kept, _MOST_PERSISTENCE_TO_CLASSIFY)
    else:
        scored = 500 if survey.blocks else min(round(survey.n_rows), 500)
        skipped = 100 if survey.blocks else scored // 9 if task.washout is None else min(task.washout, 100)
        n_histories, length = math.ceil(wanted / scored), skipped + scored
    # The seed is public, like all that is made from it.
    rng = np.random.default_rng(0)
    normals = rng.standard_normal((n_histories, length, len(survey.inputs)))
    for step in range(1, length):
        normals[:, step] = kept * normals[:, step - 1] + np.sqrt(1 - kept**2) * normals[:, step]
    levels = ndtr(normals).reshape(-1, len(survey.inputs))
    inputs = np.column_stack([each.quantiles(at) for each, at in zip(survey.inputs, levels.T, strict=True)])
    offsets = length * np.arange(n_histories + 1)
    scaling = features.scaling
    inputs[:, scaling.n_numbers :] = inputs[:, scaling.n_numbers :].round()
    inputs[rng.random(inputs.shape) < survey.missing] = np.nan
    states = features.sweep(Rows(scaling.inputs(RawRows(inputs, offsets)), offsets))
    return (
        states
        if task.per_entity
        else states.reshape(n_histories, length, -1)[:, skipped:].reshape(-1, features.n_features)
    )
