"""The compiled half of recursive least squares, on an upper triangular factor [R, RW]."""

import math

import numpy as np
from numba import float64

from esnfed_core.arrays import Floats
from esnfed_core.reservoir.compiler import compiled, reads, writes

# Forgetting shrinks a feature that is never excited. This keeps its square from underflowing.
_SMALLEST_PIVOT = 1e-140


@compiled(writes(float64, 2), reads(float64), reads(float64), float64, float64, fastmath={"contract"})
def rotate_in(factor: Floats, z: Floats, y: Floats, decay: float, largest: float) -> bool:
    """Scales the factor by `decay` and takes in [z, y] by Givens rotations, unless a value is too large."""
    row = np.empty(len(z) + len(y))
    for i in range(len(row)):
        row[i] = z[i] if i < len(z) else y[i - len(z)]
        if not abs(row[i]) < largest:
            return False
    for i in range(len(factor)):
        kept, new = factor[i, i + 1 :], row[i + 1 :]
        pivot = max(factor[i, i] * decay, _SMALLEST_PIVOT)
        factor[i, i] = length = math.sqrt(pivot * pivot + row[i] * row[i])
        cosine, sine = pivot / length, row[i] / length
        for j in range(len(kept)):
            old = kept[j] * decay
            kept[j] = cosine * old + sine * new[j]
            new[j] = cosine * new[j] - sine * old
    return True


@compiled(writes(float64, 2), writes(float64, 2), fastmath={"reassoc", "contract"})
def solve(factor: Floats, weights: Floats) -> None:
    """Back substitution. `weights` has a row per output."""
    size = len(factor)
    for k in range(len(weights)):
        for i in range(size - 1, -1, -1):
            row, solved = factor[i, i + 1 :], weights[k, i + 1 :]
            total = 0.0
            for j in range(len(solved)):
                total += row[j] * solved[j]
            weights[k, i] = (factor[i, size + k] - total) / factor[i, i]
