"""The exact minimum of a quadratic with an L1 penalty, however ill-conditioned it is."""

import math

import numpy as np
from numba import float64

from esnfed_core.arrays import Floats, Integers
from esnfed_core.reservoir.compiler import compiled, helper, reads, writes

_EPSILON = float(np.finfo(np.float64).eps)
_STEPS_PER_WEIGHT = 200


@helper
def _forward(factor: Floats, values: Floats, count: int) -> None:
    for place in range(count):
        row, total = factor[place], 0.0
        for at in range(place):
            total += row[at] * values[at]
        values[place] = (values[place] - total) / row[place]


@helper
def _backward(factor: Floats, values: Floats, count: int) -> None:
    for place in range(count - 1, -1, -1):
        row = factor[place]
        value = values[place] = values[place] / row[place]
        for at in range(place):
            values[at] -= row[at] * value


@helper
def _enter(matrix: Floats, factor: Floats, in_use: Integers, count: int, entering: int) -> None:
    row, pivot = factor[count], matrix[entering, entering]
    for place in range(count):
        row[place] = matrix[entering, in_use[place]]
    _forward(factor, row, count)
    for place in range(count):
        pivot -= row[place] ** 2
    # A column that the others span gets a tiny pivot, so the next step is long and drives one of them out.
    row[count] = math.sqrt(max(pivot, 8 * _EPSILON * matrix[entering, entering], 1e-300))
    in_use[count] = entering


@helper
def _leave(factor: Floats, in_use: Integers, count: int, leaving: int, scratch: Floats) -> None:
    """Move the later rows up, and rotate each pair of columns to make the factor triangular again."""
    cosines, sines = scratch[0], scratch[1]
    for place in range(leaving, count - 1):
        in_use[place] = in_use[place + 1]
        row, below = factor[place], factor[place + 1]
        for at in range(leaving):
            row[at] = below[at]
        carried = below[leaving]
        for at in range(leaving, place):
            row[at] = cosines[at] * carried + sines[at] * below[at + 1]
            carried = cosines[at] * below[at + 1] - sines[at] * carried
        row[place] = math.hypot(carried, below[place + 1])
        cosines[place], sines[place] = carried / row[place], below[place + 1] / row[place]


# Reordered sums vectorise.
@compiled(
    reads(float64, 2), reads(float64), reads(float64), writes(float64), fastmath={"reassoc", "contract"}
)
def minimise_l1(matrix: Floats, vector: Floats, l1: Floats, weights: Floats) -> None:
    """Move `weights` to the minimum of ½wᵀAw − bᵀw + Σ l1·|w|.

    With the signs of the weights in use held fixed, the minimum is one Newton step away. A weight that
    reaches zero on the way leaves; at the minimum, the one whose gradient most exceeds its penalty enters.
    """
    n = len(vector)
    factor = np.zeros((n, n))  # lower Cholesky factor of the rows and columns in use
    in_use = np.zeros(n, np.int64)
    signs, gradient, step = np.zeros(n), np.zeros(n), np.zeros(n)
    scratch = np.zeros((2, n))
    count, largest = 0, 0.0
    for at in range(n):
        largest = max(largest, matrix[at, at])
        if weights[at] != 0:
            signs[at] = math.copysign(1.0, weights[at])
            _enter(matrix, factor, in_use, count, at)
            count += 1
    settled = polished = False
    for _ in range(_STEPS_PER_WEIGHT * n):
        size = 0.0
        for at in range(n):
            gradient[at] = -vector[at]
        for place in range(count):
            row, weight = matrix[in_use[place]], weights[in_use[place]]
            size += abs(weight)
            for at in range(n):
                gradient[at] += row[at] * weight
        if settled:
            entering, excess = -1, 2 * _EPSILON * largest * size
            for at in range(n):
                if signs[at] == 0 and abs(gradient[at]) - l1[at] > excess:
                    entering, excess = at, abs(gradient[at]) - l1[at]
            if entering < 0 and polished:
                return
            # One more step on the same weights removes the rounding of the last.
            polished = entering < 0
            if entering >= 0:
                signs[entering] = -math.copysign(1.0, gradient[entering])
                _enter(matrix, factor, in_use, count, entering)
                count += 1
        for place in range(count):
            at = in_use[place]
            step[place] = -gradient[at] - l1[at] * signs[at]
        _forward(factor, step, count)
        _backward(factor, step, count)
        length, leaving = 1.0, -1
        for place in range(count):
            at = in_use[place]
            if l1[at] > 0 and signs[at] * (weights[at] + length * step[place]) < 0:
                length, leaving = -weights[at] / step[place], place
        for place in range(count):
            weights[in_use[place]] += length * step[place]
        settled = leaving < 0
        if not settled:
            weights[in_use[leaving]] = signs[in_use[leaving]] = 0.0
            _leave(factor, in_use, count, leaving, scratch)
            count -= 1
