"""Federated averaging for ridge: what a site does in its local epochs, and what the hub does with the mean.

Objectives here are per example, so `l2` is the job's penalty over the number of examples at all sites.
"""

from collections import deque
from collections.abc import Callable
from functools import cached_property

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.solvers.descent import Preconditioner

# A site trusts its own curvature in no more directions than this share of its examples.
_TRUSTED = 0.5
_MEMORY = 100


class OwnRidge:
    """One site's share of the problem. An epoch is a full-batch step, which its Gram gives without a pass."""

    def __init__(self, gram: Floats, penalised: Floats) -> None:
        n = len(penalised)
        self.gram, self.count = gram, gram[0, 0]
        self._moments, self._cross = gram[:n, :n] / self.count, gram[:n, n:] / self.count
        self._penalised = penalised

    def train(self, weights: Floats, l2: float, epochs: int, learning_rate: float | None) -> Floats:
        """Gradient descent from these weights. By default the step is the longest that cannot overshoot."""
        rate = learning_rate or 1 / (self._steepest + l2)
        for _ in range(epochs):
            weights = weights - rate * (self._hessian_times(weights, l2) - self._cross)
        return weights

    def correct(self, residual: Floats, l2: float, epochs: int) -> Floats:
        """Damped Newton steps on this site's curvature, toward undoing all sites' gradient, −residual."""
        sizes, trusted = np.sort(self._preconditioner.sizes[:, 0])[::-1], int(_TRUSTED * self.count)
        damping = sizes[trusted] / self.count if trusted < len(sizes) else 0
        step = np.zeros_like(residual)
        for _ in range(epochs):
            step += self.newton_step(residual - self._hessian_times(step, l2), l2 + damping)
        return step

    def newton_step(self, residual: Floats, l2: float) -> Floats:
        return self._preconditioner.solve(residual, 1 / self.count, l2)

    def _hessian_times(self, weights: Floats, l2: float) -> Floats:
        product: Floats = self._moments @ weights + l2 * self._penalised[:, None] * weights
        return product

    @cached_property
    def _preconditioner(self) -> Preconditioner:
        return Preconditioner(self.gram, self._penalised)

    @cached_property
    def _steepest(self) -> float:
        return float(np.linalg.eigvalsh(self._moments)[-1])


class ConjugateSteps:
    """Solves A·W = B column by column, going as far along each proposed direction as is best.

    Each direction is first made conjugate to the earlier ones, so no round undoes another.
    """

    def __init__(self, multiply: Callable[[Floats], Floats], cross: Floats) -> None:
        self._multiply = multiply
        self.weights, self.residual = np.zeros_like(cross), cross
        self._earlier: deque[tuple[Floats, Floats, Floats]] = deque(maxlen=_MEMORY)

    def step(self, direction: Floats) -> None:
        direction = _unit(direction)
        for earlier, image, curvature in self._earlier:
            direction = direction - earlier * (image * direction).sum(axis=0) / curvature
        direction = _unit(direction)
        image = self._multiply(direction)
        curvature = (direction * image).sum(axis=0)
        curvature[curvature <= 0] = np.inf
        length = (direction * self.residual).sum(axis=0) / curvature
        self.weights, self.residual = self.weights + length * direction, self.residual - length * image
        self._earlier.append((direction, image, curvature))


def _unit(columns: Floats) -> Floats:
    scaled: Floats = columns / np.maximum(np.abs(columns).max(axis=0), 1e-300)
    return scaled
