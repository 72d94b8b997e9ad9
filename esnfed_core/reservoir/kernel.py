"""The compiled loop that advances sequences through a reservoir.

z is held as (features, LANES), one sequence in each lane, so a sparse weight costs one multiply-add on one
cache line for all lanes. A sequence with too little company runs alone, with vectors across nodes instead.
Both ways do the same operations in the same order: a sequence's states are the same bit for bit, whatever
runs beside it.
"""

from functools import partial
from typing import Any

import numpy as np
from numba import float64, int64, types, uint16
from numba.core import cgutils

from esnfed_core.arrays import Floats, Integers
from esnfed_core.reservoir import vectors
from esnfed_core.reservoir.compiler import allocating_helper, compiled, helper, reads, writes
from esnfed_core.reservoir.layout import GROUP, LANES
from esnfed_core.reservoir.vectors import Pointer, Vector, vector_code
from esnfed_core.reservoir.weights import ACTIVATIONS

# What becomes of each step's z: nothing, a row of its own, or a term of its sequence's row.
DISCARD, KEEP, ADD = range(3)
# Values activated at once: several vectors, so that their long chains of operations overlap.
_SPAN = 32
LAYOUT = types.Tuple(
    (
        writes(int64, 2),
        writes(int64, 2),
        writes(uint16),
        writes(float64),
        writes(int64),
        writes(float64),
        float64,
    )
)


def _drive(width: int) -> Any:
    """The weighted sums of one group of nodes, from a z of `width` lanes."""

    def drive(
        builder: Any, out: Pointer, at: Any, z: Pointer, columns: Pointer, values: Pointer, *span: Any
    ) -> None:
        def add(shared: bool, i: Any, totals: list[Vector]) -> list[Vector]:
            features = [(columns + i).index()] * GROUP if shared else (columns + i).short_indices(GROUP)
            sources = [(z + builder.mul(feature, feature.type(width))).load(width) for feature in features]
            if width == 1:
                return [(values + i).load(GROUP).times_plus(vectors.joined(sources), totals[0])]
            return [(values + i + n).spread(width).times_plus(sources[n], totals[n]) for n in range(GROUP)]

        start, split, stop = span
        totals = vectors.zeros(builder, *((1, GROUP) if width == 1 else (GROUP, width)))
        totals = vectors.sums(totals, start, split, GROUP, partial(add, True))
        for node, total in enumerate(vectors.sums(totals, split, stop, GROUP, partial(add, False))):
            (out + at + node * width).store(total)

    return vector_code(drive)


@vector_code
def _activate(builder: Any, drive: Pointer, start: Any, stop: Any, activation: Any) -> None:
    """In place. It runs past `stop`, into values that are yet to be computed."""
    for function in (vectors.tanh, vectors.sigmoid, vectors.relu, vectors.sin):
        chosen = builder.icmp_signed("==", activation, activation.type(ACTIVATIONS.index(function.__name__)))
        with (
            builder.if_then(chosen),
            cgutils.for_range_slice(builder, start, stop, start.type(_SPAN)) as (i, _),
        ):
            (drive + i).store(function((drive + i).load(_SPAN)))


def _leak(width: int) -> Any:
    def leak(_: Any, z: Pointer, place: Any, drive: Pointer, at: Any, leaks: Pointer, slot: Any) -> None:
        rate = (leaks + slot).spread(width)
        kept = (z + place).load(width) * rate.times_plus(-1, 1)
        (z + place).store(rate.times_plus((drive + at).load(width), kept))

    return vector_code(leak)


_drive_lanes, _drive_alone = _drive(LANES), _drive(1)
_leak_lanes, _leak_alone = _leak(LANES), _leak(1)


@vector_code
def _emit_square(builder: Any, out: Pointer, stride: Any, rows: Pointer, z: Pointer, *task: Any) -> None:
    """LANES features of every lane, transposed in registers."""
    feature, mode = task
    corner = z + builder.mul(feature, feature.type(LANES))
    for lane, row in enumerate(vectors.transposed([(corner + i * LANES).load(LANES) for i in range(LANES)])):
        place = (rows + lane).index()
        with builder.if_then(builder.icmp_signed(">=", place, place.type(0))):
            target = out + builder.mul(place, stride) + feature
            with builder.if_else(builder.icmp_signed("==", mode, mode.type(ADD))) as (adding, keeping):
                with adding:
                    target.store(target.load(LANES) + row)
                with keeping:
                    target.store(row)


@helper
def step(layout: Any, z: Floats, drive: Floats, width: int) -> None:
    """Updates the states in z, whose inputs are in place: `width` is its number of lanes: LANES or 1."""
    runs, groups, columns, values, nodes, leaks, _ = layout
    for run in range(len(runs)):
        first, end, activation, layer_first = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        for group in range(first, end):
            start, split, stop = groups[group, 0], groups[group, 1], groups[group, 2]
            if width == 1:
                _drive_alone(drive, group * GROUP, z, columns, values, start, split, stop)
            else:
                _drive_lanes(drive, group * GROUP * LANES, z, columns, values, start, split, stop)
        _activate(drive, first * GROUP * width, end * GROUP * width, activation)
        if layer_first >= 0:
            for slot in range(layer_first * GROUP, end * GROUP):
                if width == 1:
                    _leak_alone(z, nodes[np.uint64(slot)], drive, slot, leaks, slot)
                else:
                    _leak_lanes(z, nodes[np.uint64(slot)] * LANES, drive, slot * LANES, leaks, slot)


@allocating_helper
def workspace(layout: Any, n_features: int, width: int) -> tuple[Floats, Floats]:
    """z, with its bias in place and a spare row for padding nodes, and the drives. Both are aligned."""
    gap = (n_features * width // LANES + 1) * LANES
    room = np.zeros(LANES + gap + len(layout[4]) * width + _SPAN)
    z = room[-np.int64(room.ctypes.data) // 8 % LANES :]
    for lane in range(width):
        z[lane] = layout[-1]
    return z, z[gap:]


@helper
def _emit(z: Floats, width: int, out: Floats, rows: Integers, mode: int) -> None:
    """Each lane's z into its row of `out`, unless that row is negative."""
    n_features = out.shape[1]
    squared = n_features // LANES * LANES if width > 1 else 0
    for feature in range(0, squared, LANES):
        _emit_square(out, n_features, rows, z, feature, mode)
    for lane in range(width):
        if rows[lane] >= 0:
            row = out[rows[lane]]
            for i in range(np.uint64(squared), np.uint64(n_features)):
                row[i] = z[i * np.uint64(width) + np.uint64(lane)] + (row[i] if mode == ADD else 0.0)


@compiled(LAYOUT, reads(float64, 2), writes(int64, 2), writes(float64, 2), writes(float64, 2), int64)
def advance(layout: Any, inputs: Floats, plan: Integers, states: Floats, out: Floats, mode: int) -> bool:
    """Runs each sequence of the plan from its row of `states`, and leaves the end state there.

    The plan's rows are (first row of inputs, length, first row of out), longest first.
    Returns whether the inputs and the end states are finite: a node that is not can never recover.
    """
    n_inputs, size = inputs.shape[1], states.shape[1]
    rows = np.empty(LANES, np.int64)
    finite = True
    for lead in range(0, len(plan), LANES):
        count = LANES if lead + LANES < len(plan) else len(plan) - lead
        together = plan[lead + 1, 1] if count > 1 else 0
        # The lanes go together while two have steps left. Then the longest finishes alone.
        for width, used, start, stop in ((LANES, count, 0, together), (1, 1, together, plan[lead, 1])):
            if start >= stop:
                continue
            z, drive = workspace(layout, 1 + n_inputs + size, width)
            x = z[(1 + n_inputs) * width :]
            for lane in range(used):
                state, column = states[lead + lane], x[lane:]
                for node in range(size):
                    column[np.uint64(node * width)] = state[node]
            for t in range(start, stop):
                for lane in range(width):
                    rows[lane] = -1
                    if lane < used and t < plan[lead + lane, 1]:
                        rows[lane] = plan[lead + lane, 2] + (t if mode == KEEP else 0)
                        u, column = inputs[plan[lead + lane, 0] + t], z[width + lane :]
                        for i in range(n_inputs):
                            column[np.uint64(i * width)] = u[i]
                            finite &= u[i] * 0.0 == 0.0
                step(layout, z, drive, width)
                if mode != DISCARD:
                    _emit(z, width, out, rows, mode)
                for lane in range(used):
                    if rows[lane] >= 0 and (t + 1 == stop or t + 1 == plan[lead + lane, 1]):
                        state, column = states[lead + lane], x[lane:]
                        for node in range(size):
                            state[node] = column[np.uint64(node * width)]
                            finite &= state[node] * 0.0 == 0.0
    return finite
