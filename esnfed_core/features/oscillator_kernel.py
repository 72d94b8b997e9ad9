"""The compiled loop of `Oscillators`. It checks no bounds, and a history's result depends on it alone."""

import numpy as np
from numba import float64, int64

from esnfed_core.arrays import Floats, Integers
from esnfed_core.reservoir.compiler import compiled, reads, writes

# Rows whose signals stay in the processor's first cache while every node reads them.
_BLOCK = 256


@compiled(
    *(reads(float64, 2), reads(int64), int64),
    *(
        reads(int64),
        reads(float64, 2),
        reads(int64, 2),
        reads(float64, 2),
        reads(float64),
        writes(float64, 3),
    ),
    fastmath={"reassoc", "contract", "nsz"},
)
def excesses(
    inputs: Floats,
    offsets: Integers,
    direction: int,
    channels: Integers,
    decays: Floats,
    sources: Integers,
    weights: Floats,
    thresholds: Floats,
    out: Floats,
) -> None:
    """Adds to `out`, for each history and node, the rows above its threshold and the total excess over it.

    The signals are each oscillator's real and imaginary part, and its input. Nodes work in single precision.
    """
    n_oscillators, zero = len(channels), np.float32(0)
    signals, state = np.empty((3 * n_oscillators, _BLOCK), np.float32), np.empty((3, n_oscillators))
    narrow = weights.astype(np.float32)
    real, imaginary, heard = state[0], state[1], state[2]
    for entity in range(len(offsets) - 1):
        state[:] = 0
        length = offsets[entity + 1] - offsets[entity]
        start = offsets[entity] if direction > 0 else offsets[entity + 1] - 1
        for done in range(0, length, _BLOCK):
            n_rows = min(_BLOCK, length - done)
            for step in range(n_rows):
                row = inputs[start + direction * (done + step)]
                for at in range(n_oscillators):
                    value, cosine, sine = row[np.uint64(channels[at])], decays[at, 0], decays[at, 1]
                    turned = cosine * real[at] - sine * imaginary[at] + (value - heard[at])
                    imaginary[at] = sine * real[at] + cosine * imaginary[at]
                    real[at], heard[at] = turned, value
                    signals[3 * at, step], signals[3 * at + 1, step] = turned, imaginary[at]
                    signals[3 * at + 2, step] = value
            for node in range(len(sources)):
                a, b, c = 3 * sources[node, 0], 3 * sources[node, 1], 3 * sources[node, 2]
                w, threshold, above, excess = narrow[node], np.float32(thresholds[node]), zero, zero
                for step in range(n_rows):
                    height = (
                        (w[0] * signals[a, step] + w[1] * signals[a + 1, step] + w[2] * signals[a + 2, step])
                        + (
                            w[3] * signals[b, step]
                            + w[4] * signals[b + 1, step]
                            + w[5] * signals[b + 2, step]
                        )
                        + (
                            w[6] * signals[c, step]
                            + w[7] * signals[c + 1, step]
                            + w[8] * signals[c + 2, step]
                        )
                    ) - threshold
                    above += np.float32(height > zero)
                    excess += max(height, zero)
                out[entity, 0, node] += above
                out[entity, 1, node] += excess
