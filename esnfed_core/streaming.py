"""Readouts that learn as the rows arrive, in constant memory."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.readout import ridge_statistics, solve_readout

# Squares of larger values could overflow when they are summed.
_LARGEST = 1e100


class StreamingRidge:
    """Running sums A and B. The readout is the one that all the rows at once would give."""

    def __init__(self, readout_dim: int, n_outputs: int, ridge: float = 1e-6) -> None:
        self.readout_dim = checks.whole("readout_dim", readout_dim, 1)
        self.n_outputs = checks.whole("n_outputs", n_outputs, 1)
        self.ridge = checks.within("ridge", ridge, 0)
        self.A, self.B = np.zeros((readout_dim, readout_dim)), np.zeros((readout_dim, n_outputs))
        self.n_seen = 0

    def update(self, Z: ArrayLike, Y: ArrayLike) -> Self:
        features, targets = _checked(Z, Y, self.readout_dim, self.n_outputs)
        return self._add(*ridge_statistics(features, targets), len(features))

    def merge(self, other: "StreamingRidge") -> Self:
        if other.B.shape != self.B.shape:
            raise EsnfedError(f"Cannot merge a readout of shape {other.B.shape} into one of {self.B.shape}.")
        return self._add(other.A, other.B, other.n_seen)

    def readout(self) -> Floats:
        return solve_readout(self.A, self.B, self.ridge)

    def _add(self, A: Floats, B: Floats, count: int) -> Self:
        self.A += A
        self.B += B
        self.n_seen += count
        return self


class RLSReadout:
    """Recursive least squares: after n rows, W minimises Σ λⁿ⁻ᵗ·‖zₜW − yₜ‖² + λⁿ·ridge·‖W‖², λ = forgetting.

    It rotates each row into a triangular factor [R, RW] of that problem. Unlike the usual update of the
    inverse P, this cannot lose positive definiteness, however long it runs.
    """

    def __init__(
        self, readout_dim: int, n_outputs: int, ridge: float = 1e-6, forgetting: float = 1.0
    ) -> None:
        from esnfed_core import rotations

        self.readout_dim = checks.whole("readout_dim", readout_dim, 1)
        self.n_outputs = checks.whole("n_outputs", n_outputs, 1)
        self.ridge = checks.positive("ridge", ridge)
        self.forgetting = checks.positive("forgetting", forgetting, 1)
        self.n_seen = 0
        self._factor = np.eye(readout_dim, readout_dim + n_outputs) * math.sqrt(ridge)
        self._rotate_in, self._solve = rotations.rotate_in, rotations.solve

    def update(self, z: ArrayLike, y: ArrayLike) -> Self:
        """One row: z is flat, and y is flat or a number."""
        features, target = checks.numbers("z", z), checks.numbers("y", y)
        target = target if target.ndim else target[None]
        if (features.shape, target.shape) != ((self.readout_dim,), (self.n_outputs,)):
            raise EsnfedError(
                f"z and y must have shapes ({self.readout_dim},) and ({self.n_outputs},), but have "
                f"{features.shape} and {target.shape}. For several rows, use update_batch."
            )
        if self._rotate_in(self._factor, features, target, math.sqrt(self.forgetting), _LARGEST):
            self.n_seen += 1
        else:
            _checked(features[None], target[None], self.readout_dim, self.n_outputs)  # names the fault
        return self

    def update_batch(self, Z: ArrayLike, Y: ArrayLike) -> Self:
        for z, y in zip(*_checked(Z, Y, self.readout_dim, self.n_outputs), strict=True):
            self.update(z, y)
        return self

    def readout(self) -> Floats:
        weights = np.empty((self.n_outputs, self.readout_dim))
        self._solve(self._factor, weights)
        return weights.T

    @property
    def W(self) -> Floats:
        return self.readout()


def _checked(Z: ArrayLike, Y: ArrayLike, readout_dim: int, n_outputs: int) -> tuple[Floats, Floats]:
    features = checks.table("Z", Z, readout_dim)
    targets = checks.table("Y", Y, n_outputs, len(features))
    if max(features.max(), -features.min(), np.abs(targets).max()) >= _LARGEST:
        raise EsnfedError(f"Z or Y holds a value beyond ±{_LARGEST:g}, too large to square. Scale them.")
    return features, targets
