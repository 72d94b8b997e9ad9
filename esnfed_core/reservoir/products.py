"""Products with blocks of Z: Gram matrices and readouts.

They are compiled here because BLAS's thread count is global to the process: its threads would compete with
the ones that harvest, and limiting them would slow every other caller.
"""

from typing import Any

import numba
import numpy as np
from numba import float64, int64
from numba.core.codegen import get_host_cpu_features

from esnfed_core.arrays import Floats, Integers
from esnfed_core.reservoir import vectors
from esnfed_core.reservoir.compiler import compiled, helper, reads, writes
from esnfed_core.reservoir.vectors import Pointer, Vector, vector_code

_FEATURES = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
# A Gram is summed in square tiles, half of one filling half of the processor's vector registers.
_TILE = 16 if "+avx512f" in _FEATURES else 8
# Rows are held back until there are this many, in strips one tile wide that fit the first-level cache.
_DEPTH = 256
_STRIP = (_DEPTH + 1) * _TILE  # one row over, so that strips do not share cache sets
_STRIPS_IN_CACHE = 12
_LINE = 8


@vector_code
def _add_tile(
    builder: Any, tiles: Pointer, at: Any, strips: Pointer, left: Any, right: Any, stop: Any
) -> None:
    for line in range(0, _TILE * _TILE, _LINE):
        (tiles + at + line).prefetch()
    for top in (0, _TILE // 2):

        def add(i: Any, totals: list[Vector], top: int = top) -> list[Vector]:
            across = (strips + right + i).load(_TILE)
            down = strips + left + i + top
            return [(down + n).spread(_TILE).times_plus(across, total) for n, total in enumerate(totals)]

        totals = vectors.sums(vectors.zeros(builder, _TILE // 2, _TILE), stop.type(0), stop, _TILE, add)
        for n, total in enumerate(totals, top):
            row = tiles + at + n * _TILE
            row.store(row.load(_TILE) + total)


@vector_code
def _copy_span(_: Any, strips: Pointer, to: Any, row: Pointer, start: Any) -> None:
    (strips + to).store((row + start).load(_TILE))


@helper
def _flush(tiles: Floats, strips: Floats, depth: int) -> None:
    count = len(strips) // _STRIP
    for first in range(0, count, _STRIPS_IN_CACHE):
        for j in range(first, count):
            for i in range(first, j + 1 if j < first + _STRIPS_IN_CACHE else first + _STRIPS_IN_CACHE):
                at = (j * (j + 1) // 2 + i) * _TILE * _TILE
                _add_tile(tiles, at, strips, i * _STRIP, j * _STRIP, depth * _TILE)


@compiled(
    writes(float64, 2),
    writes(float64, 2),
    writes(int64),
    reads(float64, 2),
    reads(int64),
    reads(float64, 2),
    reads(int64),
    writes(float64, 3),
)
def _add_rows(
    tiles: Floats,
    strips: Floats,
    depths: Integers,
    block: Floats,
    rows: Integers,
    targets: Floats,
    groups: Integers,
    grams: Floats,
) -> None:
    """Takes in the block's rows, then hands over the sums to as many groups as `grams` has."""
    n_features = block.shape[1]
    spans = n_features // _TILE
    for r in range(len(rows)):
        group = groups[rows[r]]
        if group >= 0:
            held, z, y = strips[group, depths[group] * _TILE :], block[r], targets[rows[r]]
            for span in range(spans):
                _copy_span(held, span * _STRIP, z, span * _TILE)
            for i in range(spans * _TILE, n_features + len(y)):
                held[i // _TILE * _STRIP + i % _TILE] = z[i] if i < n_features else y[i - n_features]
            depths[group] += 1
            if depths[group] == _DEPTH:
                _flush(tiles[group], strips[group], _DEPTH)
                depths[group] = 0
    for group in range(len(grams)):
        _flush(tiles[group], strips[group], depths[group])
        gram, width = grams[group], grams.shape[1]
        for j in range(strips.shape[1] // _STRIP):
            for i in range(j + 1):
                tile = tiles[group, (j * (j + 1) // 2 + i) * _TILE * _TILE :]
                for a in range(i * _TILE, (i + 1) * _TILE if (i + 1) * _TILE < width else width):
                    for b in range(j * _TILE, (j + 1) * _TILE if (j + 1) * _TILE < width else width):
                        if a <= b:
                            gram[a, b] += tile[a % _TILE * _TILE + b % _TILE]
                            gram[b, a] = gram[a, b]


class GramSums:
    """One thread's running MᵀM for each group's rows of M = [Z, targets]. Callers check the arguments."""

    def __init__(self, n_features: int, targets: Floats, groups: Integers, n_groups: int) -> None:
        count = -(-(n_features + targets.shape[1]) // _TILE)
        tiles = _aligned_zeros(n_groups, count * (count + 1) // 2 * _TILE * _TILE)
        self._sums = tiles, _aligned_zeros(n_groups, count * _STRIP), np.zeros(n_groups, np.int64)
        self._labels = targets, groups

    def add(self, rows: Integers, block: Floats) -> None:
        _add_rows(*self._sums, block, rows, *self._labels, np.empty((0, 0, 0)))

    def finish_into(self, grams: Floats) -> None:
        _add_rows(*self._sums, np.empty((0, 0)), np.empty(0, np.int64), *self._labels, grams)


@compiled(
    reads(float64, 2), reads(float64, 2), reads(int64), writes(float64, 2), fastmath={"reassoc", "contract"}
)
def project(block: Floats, weights: Floats, rows: Integers, out: Floats) -> None:
    """out[rows] = block·weightsᵀ."""
    for r in range(len(rows)):
        for k in range(len(weights)):
            total = 0.0
            for i in range(block.shape[1]):
                total += block[r, i] * weights[k, i]
            out[rows[r], k] = total


def _aligned_zeros(rows: int, columns: int) -> Floats:
    room = np.zeros(rows * columns + _LINE)
    return room[-room.ctypes.data // 8 % _LINE :][: rows * columns].reshape(rows, columns)
