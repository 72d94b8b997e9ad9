"""The weights, rearranged so that the kernel's inner loop has no branch and no wait.

Nodes are sorted by layer, activation and number of weights, then taken GROUP at a time. A group's weights
are interleaved and padded with zeros to one length (sliced ELLPACK), so GROUP sums advance side by side.
Leading weights that the whole group takes from the same features, such as the inputs', are *shared*.
A *run* is the groups of one layer that share an activation.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from esnfed_core.arrays import Arrays, Floats, Integers
from esnfed_core.reservoir.weights import ACTIVATIONS

GROUP = 8
LANES = 8  # sequences that advance together: one cache line of float64 per node


class Layout(NamedTuple):
    runs: (
        Integers  # rows of (first group, end group, activation, the layer's first group or -1 until its end)
    )
    groups: Integers  # rows of (start, end of the shared weights, stop) in columns and values
    columns: NDArray[Any]
    values: Floats
    nodes: Integers  # each slot's place in z; padding points just past z's end
    leaks: Floats
    bias: float


def arrange(arrays: Arrays) -> Layout:
    counts = np.diff(arrays["row_starts"])
    size, first_node = len(counts), 1 + int(arrays["n_inputs"][0])
    depths = np.repeat(np.arange(len(arrays["layer_sizes"])), arrays["layer_sizes"])
    keys = depths * len(ACTIVATIONS) + arrays["activations"]
    run_keys, run_sizes = np.unique(keys, return_counts=True)
    run_edges = edges(-(-run_sizes // GROUP))

    slots = np.empty(size, np.int64)
    slots[np.lexsort((counts, keys))] = ranges(run_edges[:-1] * GROUP, run_sizes)
    nodes, leaks = np.full(run_edges[-1] * GROUP, first_node + size), np.zeros(run_edges[-1] * GROUP)
    nodes[slots], leaks[slots] = first_node + np.arange(size), arrays["leaks"]

    run_depths, activations = np.divmod(run_keys, len(ACTIVATIONS))
    ends_layer = np.diff(run_depths, append=-1) != 0
    layer_starts = np.where(ends_layer, run_edges[np.searchsorted(run_depths, run_depths)], -1)
    runs = np.column_stack([run_edges[:-1], run_edges[1:], activations, layer_starts])
    return Layout(runs, *_interleaved(arrays, slots), nodes, leaks, float(arrays["bias"][0]))


def _interleaved(arrays: Arrays, slots: Integers) -> tuple[Integers, NDArray[Any], Floats]:
    counts, (homes, seats) = np.diff(arrays["row_starts"]), np.divmod(slots, GROUP)
    members, owners = np.bincount(homes), np.repeat(homes, counts)
    longest = np.zeros_like(members)
    np.maximum.at(longest, homes, counts)

    # A shared weight costs under half as much, so a dense group is filled with zeros to share them all.
    keys, ranks, readers = np.unique(
        owners << 16 | arrays["columns"], return_inverse=True, return_counts=True
    )
    used = np.bincount(keys >> 16, minlength=len(members))
    common = np.bincount(keys >> 16, readers == members[keys >> 16], len(members))
    is_dense = used - common <= 2 * (longest - common)
    starts = edges(np.where(is_dense, used, longest))
    ranks = np.where(is_dense[owners], ranks - edges(used)[owners], ranges(np.zeros_like(counts), counts))

    columns, values = np.zeros((starts[-1], GROUP), np.uint16), np.zeros((starts[-1], GROUP))
    places = starts[owners] + ranks, np.repeat(seats, counts)
    columns[places], values[places] = arrays["columns"], arrays["values"]
    highest = columns.max(axis=1, keepdims=True)
    np.copyto(columns, highest, where=values == 0)  # padding may read any feature
    unshared = np.append(np.flatnonzero((columns != highest).any(axis=1)), len(columns))
    splits = np.minimum(unshared[np.searchsorted(unshared, starts[:-1])], starts[1:])
    return np.column_stack([starts[:-1], splits, starts[1:]]) * GROUP, columns.ravel(), values.ravel()


def edges(lengths: Integers) -> Integers:
    """Where each of these lengths starts when they are laid end to end, and where the last one ends."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:])
    return result


def ranges(firsts: Integers, lengths: Integers) -> Integers:
    """The ranges first, first + 1, … of these lengths, one after another."""
    starts = edges(lengths)
    return np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lengths)
