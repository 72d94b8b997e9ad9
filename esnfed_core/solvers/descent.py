"""Minimising Σ loss + ½·λ₂‖w‖² + λ₁‖w‖₁ from sums of losses and gradients alone.

The method is L-BFGS, preconditioned by the Gram. Weighted Grams would save rounds, but each is as large
as the Gram, and the difference between two of them can be a single record.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.solvers.losses import LossName, LossSums, Probe
from esnfed_core.solvers.signs import within_signs
from esnfed_core.solvers.solution import Solution

EXACT, ROUGH = 1e-11, 1e-5
_MEMORY = 200
# Where a loss curves unevenly, its mean curvature overshoots in some directions, and each miss costs a round.
_CAUTION = {"huber": 1, "pinball": 2, "logistic": 2}
_ROUNDING = 1e-16
# Where a loss is straight at every example, this keeps the next step finite.
_LEAST_CURVATURE = 1e-3


class Preconditioner:
    """Directions in which both the Gram and the penalty are diagonal."""

    def __init__(self, gram: Floats, penalised: Floats) -> None:
        n = len(penalised)
        self.gram, self.penalised, self.count = gram[:n, :n], penalised[:, None], gram[0, 0]
        free, held = np.flatnonzero(penalised == 0), np.flatnonzero(penalised)
        on_free = np.linalg.lstsq(gram[np.ix_(free, free)], gram[np.ix_(free, held)], rcond=1e-12)[0]
        reduced = gram[np.ix_(held, held)] - gram[np.ix_(held, free)] @ on_free
        self._basis, sizes = np.zeros((n, n)), np.zeros(n)
        sizes[free], self._basis[np.ix_(free, free)] = np.linalg.eigh(gram[np.ix_(free, free)])
        sizes[held], vectors = np.linalg.eigh(reduced)
        self._basis[np.ix_(held, held)], self._basis[np.ix_(free, held)] = vectors, -on_free @ vectors
        self.floor = _ROUNDING * np.trace(self.gram)
        self.sizes = np.maximum(sizes, self.floor)[:, None]

    def solve(self, gradient: Floats, curvatures: float | Floats, l2: float) -> Floats:
        """(curvature · Gram + λ₂ · penalised)⁻¹ · gradient, with a curvature for each column."""
        solved: Floats = self._basis @ (
            self._basis.T @ gradient / (curvatures * self.sizes + l2 * self.penalised)
        )
        return solved


class Descent:
    """One minimisation. `probe` is where it wants the loss next, and `weights` are the best so far.

    It has converged when the next step promises less than `tolerance` of the objective. Outliers can make
    the objective as large as they like, so at most `usual_loss` for each example counts toward that.
    """

    def __init__(
        self,
        preconditioner: Preconditioner,
        start: Probe,
        l2: float,
        l1: float = 0,
        tolerance: float = EXACT,
        usual_loss: float = np.inf,
        signs: Floats | None = None,
    ) -> None:
        self._signs = np.zeros((1, 1)) if signs is None else signs
        start = replace(start, weights=np.where(self._signs * start.weights < 0, 0, start.weights))
        self.preconditioner, self.probe, self.l2, self.l1 = preconditioner, start, l2, l1
        self.tolerance, self.usual_loss = tolerance, usual_loss
        self.weights = start.weights
        self.curve: list[float] = []  # the objective after each round
        self.converged = False
        self._objective = np.inf
        self._gradient = self._direction = np.zeros_like(start.weights)
        self._promised = 0.0
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)

    def advance(self, loss: float, gradient: Floats, curvatures: Floats) -> None:
        """Take in the sums at `probe`, and choose the next one."""
        tried = self.probe.weights
        held = tried * self.preconditioner.penalised
        objective = loss + self.l2 / 2 * np.vdot(held, held) + self.l1 * np.abs(held).sum()
        gradient = gradient + self.l2 * held
        if not np.isfinite(objective):
            raise EsnfedError("Training diverged: the loss is no longer finite. Raise l2.")
        if objective <= self._objective:
            step, change = tried - self.weights, gradient - self._gradient
            if np.isfinite(self._objective) and (curvature := float(np.vdot(step, change))) > 0:
                self._pairs.append((step, change, curvature))
            self.weights, self._objective, self._gradient = tried, objective, gradient
            self._direction = self._newton_step(
                np.maximum(curvatures, _LEAST_CURVATURE) / self.preconditioner.count
            )
            after = (tried + self._direction) * self.preconditioner.penalised
            self._promised = (
                -np.vdot(gradient, self._direction) + self.l1 * (np.abs(held) - np.abs(after)).sum()
            )
        else:
            # The lowest point of the parabola through what is known along this direction.
            share = max(self._promised / (2 * (objective - self._objective + self._promised)), 0.01)
            self._direction, self._promised = share * self._direction, share * self._promised
        self.curve.append(float(self._objective))
        self.converged = bool(
            self._promised / self.preconditioner.count <= self.tolerance * self.mean_loss + 1e-24
        )
        self.probe = replace(self.probe, weights=self.weights + self._direction)

    @property
    def mean_loss(self) -> float:
        return float(min(self.curve[-1] / self.preconditioner.count, self.usual_loss))

    def smooth_over(self, delta: float, start: Floats) -> None:
        """Go on with another δ, under which the loss curves differently."""
        self.probe = replace(self.probe, weights=start, delta=delta)
        self._objective, self.converged = np.inf, False
        self._pairs.clear()

    def _newton_step(self, curvatures: Floats) -> Floats:
        if self.l1:
            return self._sparse_step(curvatures.item())
        step = -self._solve(self._gradient, curvatures)
        if self._signs.any():
            aim = within_signs(self.weights + step, self._signs, lambda push: self._solve(push, curvatures))
            step = aim - self.weights
        return step

    def _solve(self, gradient: Floats, curvatures: Floats) -> Floats:
        rest, shares = gradient.copy(), []
        for step, change, curvature in reversed(self._pairs):
            shares.append(np.vdot(step, rest) / curvature)
            rest -= shares[-1] * change
        rest = self.preconditioner.solve(rest, curvatures, self.l2)
        for step, change, curvature in self._pairs:
            rest += (shares.pop() - np.vdot(change, rest) / curvature) * step
        return rest

    def _sparse_step(self, mean_curvature: float) -> Floats:
        """For one output: the same model of the curvature, written out, and minimised with the L1 penalty."""
        from esnfed_core.solvers.active_set import minimise_l1

        penalised, weights = self.preconditioner.penalised[:, 0], self.weights[:, 0].copy()
        matrix = mean_curvature * self.preconditioner.gram + np.diag(
            self.l2 * penalised + self.preconditioner.floor
        )
        for step, change, curvature in self._pairs:
            expected = matrix @ step
            matrix += change @ change.T / curvature - expected @ expected.T / np.vdot(step, expected)
        minimise_l1(matrix, matrix @ weights - self._gradient[:, 0], self.l1 * penalised, weights)
        return weights[:, None] - self.weights


def descend(sums: LossSums, name: LossName, descents: Sequence[Descent], rounds: int) -> int:
    """Advance them all together, with one sum a round. Returns the rounds used."""
    for used in range(rounds):
        active = [descent for descent in descents if not descent.converged]
        if not active:
            return used
        losses, gradients, curvatures = sums(name, [descent.probe for descent in active])
        for descent, loss, gradient, curvature in zip(active, losses, gradients, curvatures, strict=True):
            descent.advance(loss, gradient, _CAUTION[name] * curvature)
    return rounds


def outcome(
    descents: Sequence[Descent],
    settings: dict[str, Any],
    search_rounds: int,
    earlier: Solution | None,
    fold_weights: Floats | None = None,
) -> Solution:
    """The descents' weights side by side. A refit counts its earlier fit among the rounds of preparation."""
    rounds = max(len(descent.curve) for descent in descents)
    curves = [np.pad(descent.curve, (0, rounds - len(descent.curve)), "edge") for descent in descents]
    facts = {
        "preparation_rounds": earlier.rounds + earlier.facts["preparation_rounds"]
        if earlier
        else search_rounds,
        "curve": (np.sum(curves, axis=0) / descents[0].preconditioner.count).tolist(),
        "curve_of": "Objective per example",
    }
    weights = np.hstack([descent.weights for descent in descents])
    return Solution(weights, settings, rounds, all(each.converged for each in descents), facts, fold_weights)
