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
    nodes, leaks, slot_counts = (np.full(run_edges[-1] * GROUP, x) for x in (first_node + size, 0.0, 0))
    nodes[slots], leaks[slots], slot_counts[slots] = first_node + np.arange(size), arrays["leaks"], counts

    group_starts = edges(slot_counts.reshape(-1, GROUP).max(axis=1))
    places = ranges(group_starts[slots // GROUP], counts) * GROUP + np.repeat(slots % GROUP, counts)
    columns, values = np.zeros(group_starts[-1] * GROUP, np.uint16), np.zeros(group_starts[-1] * GROUP)
    columns[places], values[places] = arrays["columns"], arrays["values"]

    table = columns.reshape(-1, GROUP)
    highest = table.max(axis=1, keepdims=True)
    np.copyto(table, highest, where=values.reshape(-1, GROUP) == 0)  # padding may read any feature
    unshared = np.append(np.flatnonzero((table != highest).any(axis=1)), len(table))
    splits = np.minimum(unshared[np.searchsorted(unshared, group_starts[:-1])], group_starts[1:])
    groups = np.column_stack([group_starts[:-1], splits, group_starts[1:]]) * GROUP

    run_depths, activations = np.divmod(run_keys, len(ACTIVATIONS))
    ends_layer = np.diff(run_depths, append=-1) != 0
    layer_starts = np.where(ends_layer, run_edges[np.searchsorted(run_depths, run_depths)], -1)
    runs = np.column_stack([run_edges[:-1], run_edges[1:], activations, layer_starts])
    return Layout(runs, groups, columns, values, nodes, leaks, float(arrays["bias"][0]))


def edges(lengths: Integers) -> Integers:
    """Where each of these lengths starts when they are laid end to end, and where the last one ends."""
    result = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=result[1:])
    return result


def ranges(firsts: Integers, lengths: Integers) -> Integers:
    """The ranges first, first + 1, … of these lengths, one after another."""
    starts = edges(lengths)
    return np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lengths)
