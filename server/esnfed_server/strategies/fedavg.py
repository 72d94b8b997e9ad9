"""Federated averaging toward the ridge readout. Given `l2` and one reservoir, no Gram of states is sent."""

from typing import Any

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.models.readouts import Member
from esnfed_core.solvers.averaging import ConjugateSteps
from esnfed_core.statistics.own_ridge import GramProduct, LocalEpochs
from esnfed_core.training import Fit, TrainingSet
from esnfed_protocols.strategy.readouts import FedAvg

# Converged means provably this close to the least objective.
_EXCESS = 1e-3
# Weights of zero are a poor model already.
_DIVERGED = 100


def fit(given: FedAvg, data: TrainingSet, earlier: Fit | None) -> Fit:
    l2 = data.validate().penalty if given.l2 is None else given.l2
    sites = _Sites(data, data.n_parts(earlier), l2)
    weights, curve = (_preconditioned if given.preconditioned else _plain)(sites, given)

    residual = sites.cross - sites.multiply(weights)
    curve[-1] = sites.objective(weights, residual)
    sites.check(curve[-1])
    # The mean of the sites' inverse curvatures is at least the inverse of their mean, so this is a bound.
    excess = np.vdot(residual, sites.mean(method="newton_step", given=residual)["result"])
    converged = bool(excess <= _EXCESS * (curve[-1] - excess) + 1e-12 * sites.squares)
    facts = {"l2": l2, "rounds": given.rounds, "converged": converged, "curve": curve}
    # Scores from folds left out calibrate better, and ridge's stand for these weights once they are close.
    out_of_fold = (data.validate().fold_weights,) if converged and given.l2 is None else None
    return Fit((Member(data.features, weights),), facts | {"curve_of": "Objective per example"}, out_of_fold)


class _Sites:
    """Sums as means over all examples, so that each site weighs as much as it has examples."""

    def __init__(self, data: TrainingSet, n_parts: int, l2: float) -> None:
        self._sum = data.sums.sum
        self._about: dict[str, Any] = {"features": data.sent, "n_parts": n_parts}
        self._penalised = data.penalised[:, None]
        n_features, n_targets = len(data.penalised), data.study.task.n_targets
        total = self._sum(
            GramProduct(vectors=np.eye(n_features + n_targets, n_targets, -n_features), **self._about)
        )
        self._count = float(total["count"][0])
        self._l2 = l2 / self._count
        self.cross = total["product"][:n_features] / self._count
        self.squares = float(np.trace(total["product"][n_features:])) / self._count

    def multiply(self, weights: Floats) -> Floats:
        query = GramProduct(vectors=np.pad(weights, ((0, weights.shape[1]), (0, 0))), **self._about)
        return (
            self._sum(query)["product"][: len(weights)] / self._count + self._l2 * self._penalised * weights
        )

    def mean(self, **request: Any) -> dict[str, Floats]:
        total = self._sum(LocalEpochs(l2=self._l2, **request, **self._about))
        return {name: array / self._count for name, array in total.items()}

    def penalty(self, weights: Floats) -> float:
        return self._l2 * float(np.vdot(weights, self._penalised * weights))

    def objective(self, weights: Floats, residual: Floats) -> float:
        """The mean squared error plus the penalty."""
        return max(self.squares - float(np.vdot(weights, self.cross + residual)), 0.0)

    def check(self, objective: float) -> None:
        if objective > _DIVERGED * self.squares:
            raise EsnfedError(
                "FedAvg diverged: its error is growing. Lower strategy.learning_rate, or remove it."
            )


def _plain(sites: _Sites, given: FedAvg) -> tuple[Floats, list[float]]:
    weights, curve = np.zeros_like(sites.cross), []
    for _ in range(given.rounds):
        mean = sites.mean(
            method="train", given=weights, epochs=given.local_epochs, learning_rate=given.learning_rate
        )
        curve.append(float(mean["error"][0]) + sites.penalty(weights))
        sites.check(curve[-1])
        weights = mean["result"]
    # Each round reports on the round before it.
    return weights, [*curve[1:], np.nan]


def _preconditioned(sites: _Sites, given: FedAvg) -> tuple[Floats, list[float]]:
    steps, curve = ConjugateSteps(sites.multiply, sites.cross), []
    for _ in range(given.rounds):
        steps.step(sites.mean(method="correct", given=steps.residual, epochs=given.local_epochs)["result"])
        curve.append(sites.objective(steps.weights, steps.residual))
    return steps.weights, curve
