"""A reservoir that is fed its own outputs."""

from typing import Any

import numpy as np
from numba import float64

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir.compiler import compiled, reads, writes
from esnfed_core.reservoir.kernel import LAYOUT, step, workspace


def generate(layout: Any, start: Floats, weights: Floats, steps: int) -> Floats:
    outputs = np.empty((steps, weights.shape[1]))
    _generate(layout, start, np.ascontiguousarray(weights.T), outputs)
    if not np.isfinite(outputs).all():
        raise EsnfedError(
            f"The closed loop blew up to infinity at step {np.isfinite(outputs).all(axis=1).argmin()}. "
            "Fit with a larger ridge, or generate fewer steps."
        )
    return outputs


@compiled(LAYOUT, reads(float64), reads(float64, 2), writes(float64, 2))
def _generate(layout: Any, start: Floats, weights: Floats, outputs: Floats) -> None:
    z, drive = workspace(layout, len(start), np.int64(1))
    for i in range(len(start)):
        z[i] = start[i]
    for t in range(len(outputs)):
        for k in range(len(weights)):
            total = 0.0
            for i in range(len(start)):
                total += z[i] * weights[k, i]
            outputs[t, k] = total
        for k in range(len(weights)):
            z[1 + k] = outputs[t, k]
        step(layout, z, drive, np.int64(1))
