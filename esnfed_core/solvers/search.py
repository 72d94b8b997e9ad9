"""Choosing λ₂ for any loss. Every fold at every penalty is fitted at once, sharing each round."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from esnfed_core.arrays import Flags, Floats
from esnfed_core.solvers.descent import Descent, Preconditioner, descend
from esnfed_core.solvers.losses import LossName, Probe
from esnfed_core.solvers.ridge import Choice, baseline_penalty, choose_by_errors
from esnfed_core.solvers.solution import Problem

# Penalties a factor of ten apart can be told apart long before their fits are exact.
_ROUNDS = 25
_TOLERANCE = 1e-4
_DECADES = np.arange(-3, 3)
# A typical residual is read off the counts within each of these sizes.
_SIZES = 2.0 ** np.arange(-32, 8)
_MEDIAN_OF_NORMAL = 0.6745


@dataclass(frozen=True)
class PenaltyPath:
    """One loss at ascending penalties, from weights that have not seen the folds to be scored."""

    penalties: Floats
    fold_weights: Floats
    delta: float = 1.0
    level: float = 0.5
    usual_loss: float = np.inf  # see Descent


class Search:
    def __init__(self, problem: Problem, penalised: Floats | None = None) -> None:
        self.problem = problem
        self._penalised = problem.penalised if penalised is None else penalised
        self.rounds = 0
        part, n_folds = np.arange(len(problem.grams)), problem.n_folds
        self.n_scored = problem.folds_to_score()
        self._scored: list[Flags] = [part == fold for fold in range(n_folds - self.n_scored, n_folds)]
        self._fitted: list[Flags] = [
            own if n_folds == 1 else ~own & (part < (own.argmax() if problem.forward else n_folds))
            for own in self._scored
        ]

    def grid(self, given: float | None, middle: float) -> Floats:
        """Powers of ten about `middle`, ending for a forecast with the penalty that leaves nothing."""
        if given is not None:
            return np.array([given])
        penalties = 10 ** (np.round(np.log10(middle)) + _DECADES)
        penalties = np.unique(np.maximum(penalties, 10 ** np.ceil(np.log10(self._preconditioners[-1].floor))))
        nothing = baseline_penalty(self.problem.folds[:, 0, 0].sum())
        return np.append(penalties, nothing) if self.problem.forward else penalties

    def run(self, name: LossName, paths: Sequence[PenaltyPath]) -> list[Choice]:
        groups = [
            [
                Descent(
                    preconditioner,
                    Probe(start, parts, path.delta, path.level),
                    l2,
                    0,
                    _TOLERANCE,
                    path.usual_loss,
                )
                for preconditioner, parts, start in zip(
                    self._preconditioners, self._fitted, path.fold_weights, strict=True
                )
                for l2 in path.penalties
            ]
            for path in paths
        ]
        self.rounds += descend(self.problem.sums, name, [each for group in groups for each in group], _ROUNDS)
        return [self._choose(name, path, group) for path, group in zip(paths, groups, strict=True)]

    def spread(self, fold_weights: Floats) -> float:
        """The last fold's residual standard deviation, from the median so that outliers do not move it."""
        probes = [Probe(fold_weights[-1], self._scored[-1], size) for size in _SIZES]
        self.rounds += 1
        within = self.problem.sums("huber", probes).curvatures[:, 0] / self.problem.folds[-1, 0, 0]
        median, large = np.exp(np.interp([0.5, 0.9], within, np.log(_SIZES)))
        # Where most targets repeat exactly, the median residual is zero and says nothing.
        return float(max(median / _MEDIAN_OF_NORMAL, large / 100))

    @cached_property
    def _preconditioners(self) -> list[Preconditioner]:
        return [
            Preconditioner(self.problem.grams[parts].sum(axis=0), self._penalised) for parts in self._fitted
        ]

    def _choose(self, name: LossName, path: PenaltyPath, descents: Sequence[Descent]) -> Choice:
        shape = (self.n_scored, len(path.penalties))
        weights = np.array([descent.weights for descent in descents])
        if shape[1] == 1:
            return Choice(float(path.penalties[0]), 0.0, weights)
        probes = [
            replace(descent.probe, weights=descent.weights, parts=self._scored[at // shape[1]])
            for at, descent in enumerate(descents)
        ]
        self.rounds += 1
        errors = self.problem.sums(name, probes).losses.reshape(shape)
        # What outliers add to every penalty's loss alike would make them all look tied.
        usual = path.usual_loss * self.problem.folds[-self.n_scored :, 0, :1]
        errors = errors - (errors.min(axis=1, keepdims=True) - usual).clip(0)
        fitted = list(weights.reshape(*shape, *weights.shape[1:]))
        return choose_by_errors(self.problem.folds, path.penalties, fitted, errors, self.problem.forward)
