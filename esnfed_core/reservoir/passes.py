"""What a Reservoir's methods do once their arguments are checked."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from esnfed_core.arrays import Floats, Integers
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir import kernel
from esnfed_core.reservoir.products import GramSums, project
from esnfed_core.reservoir.sweep import Sweep
from esnfed_core.reservoir.threads import in_threads, threads_for

# Each thread has its own sums, half a result's size. Beyond two threads, this bounds them all together.
_SUMS_BYTES = 1 << 30


def advance_one(layout: Any, inputs: Floats, state: Floats, features: Floats) -> bool:
    finite: bool = kernel.advance(layout, inputs, _whole(len(inputs)), state, features, kernel.KEEP)
    return finite


@cache
def _whole(length: int) -> Integers:
    return np.array([[0, length, 0]])


def harvest(sweep: Sweep, dtype: DTypeLike) -> tuple[NDArray[Any], Floats]:
    features = np.empty((len(sweep.inputs), sweep.n_features), dtype)
    ends = np.empty((sweep.n_entities, sweep.size))

    def round_blocks(batches: list[Integers]) -> None:
        for rows, block in sweep.blocks(batches):
            features[rows] = block

    sweep.over(
        (lambda batches: sweep.fill(batches, features)) if features.dtype == float else round_blocks, ends
    )
    return features, ends


def read_out(sweep: Sweep, weights: Floats, keep_states: bool) -> tuple[Floats, Floats]:
    outputs = np.empty((len(sweep.inputs), weights.shape[1]))
    ends = np.empty((sweep.n_entities if keep_states else 0, sweep.size))
    by_output = np.ascontiguousarray(weights.T)

    def multiply(batches: list[Integers]) -> None:
        for rows, block in sweep.blocks(batches):
            project(block, by_output, rows, outputs)

    sweep.over(multiply, ends if keep_states else None, weights.size)
    return outputs, ends


def means(sweep: Sweep, out: Floats, end_states: Floats | None) -> None:
    """Each entity's mean z, as many of its last columns as `out` has."""
    lengths = np.bincount(sweep.entities, sweep.lengths)
    shares = np.empty((len(sweep.lengths) - sweep.n_whole, out.shape[1]))

    def average(batches: list[Integers]) -> None:
        for batch in batches:
            entities, is_cut = sweep.entities[batch], batch >= sweep.n_whole
            totals = sweep.totals(batch)
            totals /= lengths[entities, None]
            out[entities] = totals[:, -out.shape[1] :]
            shares[batch[is_cut] - sweep.n_whole] = totals[is_cut, -out.shape[1] :]

    sweep.over(average, end_states)
    cut, firsts = np.unique(sweep.entities[sweep.n_whole :], return_index=True)
    out[cut] = np.add.reduceat(shares, firsts)


def grams(sweep: Sweep, targets: Floats, groups: Integers, n_groups: int) -> Floats:
    width = sweep.n_features + targets.shape[1]

    def add(batches: list[Integers]) -> GramSums:
        sums = GramSums(sweep.n_features, targets, groups, n_groups)
        for rows, block in sweep.blocks(batches):
            sums.add(rows, block)
        return sums

    return _total(sweep.over(add, None, width * width // 2, _max_threads(n_groups, width)), n_groups, width)


def stored_grams(features: Floats, targets: Floats, groups: Integers, n_groups: int) -> Floats:
    width = features.shape[1] + targets.shape[1]
    count = min(threads_for(len(features) * width * width // 8), _max_threads(n_groups, width))

    def add(thread: int) -> GramSums:
        start, stop = len(features) * thread // count, len(features) * (thread + 1) // count
        sums = GramSums(features.shape[1], targets, groups, n_groups)
        sums.add(np.arange(start, stop), features[start:stop])
        return sums

    return _total(in_threads(add, count), n_groups, width)


def stored_product(features: Floats, weights: Floats) -> Floats:
    product = np.empty((len(features), weights.shape[1]))
    project(features, np.ascontiguousarray(weights.T), np.arange(len(features)), product)
    return product


def _max_threads(n_groups: int, width: int) -> int:
    return max(2, _SUMS_BYTES // (4 * n_groups * width * width))


def _total(parts: list[GramSums], n_groups: int, width: int) -> Floats:
    total = np.zeros((n_groups, width, width))
    while parts:
        parts.pop().finish_into(total)
    # No entry exceeds the larger of its two diagonal entries.
    if not np.isfinite(total.diagonal(axis1=1, axis2=2)).all():
        raise EsnfedError(
            "The sums of squares are not finite: a target is missing or huge, or the states blew up. "
            "Check the targets, scale the inputs, or lower spectral_radius."
        )
    return total
