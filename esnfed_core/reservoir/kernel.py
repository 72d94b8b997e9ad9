"""The compiled loop that advances sequences through a reservoir.

z is held as (features, LANES), one sequence in each lane, so a sparse weight costs one multiply-add on one
cache line for all lanes. A sequence with too little company runs alone, with vectors across nodes instead.
Both ways do the same operations in the same order: a sequence's states are the same bit for bit, whatever
runs beside it.
"""

from typing import Any

import numpy as np
from numba import float64, int64, types, uint32
from numba.core import cgutils

from esnfed_core.arrays import Floats, Integers
from esnfed_core.reservoir import vectors
from esnfed_core.reservoir.compiler import compiled, helper, reads, writes
from esnfed_core.reservoir.layout import GROUP, LANES
from esnfed_core.reservoir.vectors import Memory, Vector, vector_code
from esnfed_core.reservoir.weights import ACTIVATIONS

# What becomes of each step's z: nothing, a row of its own, or a term of its sequence's row.
DISCARD, KEEP, ADD = range(3)
# Fewer sequences than this are quicker one at a time.
_COMPANY = 2
# Values activated at once: several vectors, so that their long chains of operations overlap.
_SPAN = 32
LAYOUT = types.Tuple(
    (
        writes(int64, 2),
        writes(int64),
        writes(uint32),
        writes(float64),
        writes(int64),
        writes(float64),
        float64,
    )
)


@vector_code
def _drive_lanes(builder: Any, drive: Memory, at: Any, z: Memory, *weights: Any) -> None:
    columns, values, start, stop = weights

    def add(i: Any, totals: list[Vector]) -> list[Vector]:
        return [
            (values + i + node)
            .spread(LANES)
            .times_plus((z + (columns + i + node).index()).load(LANES), total)
            for node, total in enumerate(totals)
        ]

    for node, total in enumerate(vectors.sums(builder, start, stop, GROUP, (GROUP, LANES), add)):
        (drive + at + node * LANES).store(total)


@vector_code
def _drive_alone(builder: Any, drive: Memory, at: Any, z: Memory, *weights: Any) -> None:
    columns, values, start, stop = weights

    def add(i: Any, totals: list[Vector]) -> list[Vector]:
        sources = [(z + (columns + i + node).index()).load(1) for node in range(GROUP)]
        return [
            (values + i + 2 * pair)
            .load(2)
            .times_plus(sources[2 * pair].picked([0, 1], sources[2 * pair + 1]), total)
            for pair, total in enumerate(totals)
        ]

    for pair, total in enumerate(vectors.sums(builder, start, stop, GROUP, (GROUP // 2, 2), add)):
        (drive + at + 2 * pair).store(total)


@vector_code
def _activate(builder: Any, drive: Memory, start: Any, stop: Any, activation: Any) -> None:
    """In place. It runs past `stop`, into values that are yet to be computed."""
    for function in (vectors.tanh, vectors.sigmoid, vectors.relu, vectors.sin):
        chosen = builder.icmp_signed("==", activation, activation.type(ACTIVATIONS.index(function.__name__)))
        with (
            builder.if_then(chosen),
            cgutils.for_range_slice(builder, start, stop, start.type(_SPAN)) as (i, _),
        ):
            (drive + i).store(function((drive + i).load(_SPAN)))


def _leak(width: int) -> Any:
    def leak(_: Any, z: Memory, place: Any, drive: Memory, at: Any, leaks: Memory, slot: Any) -> None:
        rate = (leaks + slot).spread(width)
        kept = (z + place).load(width) * rate.times_plus(-1, 1)
        (z + place).store(rate.times_plus((drive + at).load(width), kept))

    return vector_code(leak)


_leak_lanes, _leak_alone = _leak(LANES), _leak(1)


@vector_code
def _emit_square(builder: Any, out: Memory, places: Memory, z: Memory, feature: Any, mode: Any) -> None:
    """LANES features of every lane, each lane's to its own place in `out`. A negative place is skipped."""
    corner = z + builder.mul(feature, feature.type(LANES))
    rows = vectors.transposed([(corner + i * LANES).load(LANES) for i in range(LANES)])
    for lane, row in enumerate(rows):
        place = (places + lane).index()
        with builder.if_then(builder.icmp_signed(">=", place, place.type(0))):
            target = out + place + feature
            with builder.if_else(builder.icmp_signed("==", mode, mode.type(ADD))) as (adding, keeping):
                with adding:
                    target.store(target.load(LANES) + row)
                with keeping:
                    target.store(row)


@helper
def step(layout: Any, z: Floats, drive: Floats, width: int) -> None:
    """Updates the states in z, whose inputs are in place: in every lane, or in the first if width is 1."""
    runs, group_starts, columns, values, nodes, leaks, _ = layout
    for run in range(len(runs)):
        first, end, activation, layer_first = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
        for group in range(first, end):
            start, stop = group_starts[group], group_starts[group + 1]
            if width == 1:
                _drive_alone(drive, group * GROUP, z, columns, values, start, stop)
            else:
                _drive_lanes(drive, group * GROUP * LANES, z, columns, values, start, stop)
        _activate(drive, first * GROUP * width, end * GROUP * width, activation)
        if layer_first >= 0:
            for slot in range(layer_first * GROUP, end * GROUP):
                if width == 1:
                    _leak_alone(z, nodes[np.uint64(slot)] * LANES, drive, slot, leaks, slot)
                else:
                    _leak_lanes(z, nodes[np.uint64(slot)] * LANES, drive, slot * LANES, leaks, slot)


@compiled(
    LAYOUT,
    reads(float64, 2),
    reads(int64, 2),
    writes(float64, 2),
    writes(float64, 2),
    int64,
    writes(float64),
    writes(int64),
)
def advance(
    layout: Any,
    inputs: Floats,
    plan: Integers,
    states: Floats,
    out: Floats,
    mode: int,
    work: Floats,
    places: Integers,
) -> bool:
    """Runs each sequence of the plan from its row of `states` to its end, and leaves the end state there.

    The plan's rows are (first row of inputs, length, first row of out), longest first.
    Returns whether the states stayed finite: a node that does not can never recover.
    """
    n_inputs, size = inputs.shape[1], states.shape[1]
    n_features = 1 + n_inputs + size
    skew = -work.ctypes.data // 8 % LANES
    z, drive = work[skew:], work[skew + (n_features + 1) * LANES :]
    x = z[(1 + n_inputs) * LANES :]
    for lane in range(LANES):
        z[lane] = layout[-1]
    poison = 0.0
    for lead in range(0, len(plan), LANES):
        count = LANES if lead + LANES < len(plan) else len(plan) - lead
        together = plan[lead + _COMPANY - 1, 1] if count >= _COMPANY else 0
        # The lanes go together while there is company. Then each that has steps left finishes alone.
        for turn in range(-1, count):
            base, used, width = (lead, count, LANES) if turn < 0 else (lead + turn, 1, 1)
            start, stop = (0, together) if turn < 0 else (together, plan[base, 1])
            if start >= stop:
                continue
            for node in range(size):
                for lane in range(width):
                    x[node * LANES + lane] = states[base + lane, node] if lane < used else 0.0
            for t in range(start, stop):
                for lane in range(LANES):
                    places[lane] = -1
                    if lane < used and t < plan[base + lane, 1]:
                        places[lane] = (plan[base + lane, 2] + (t if mode == KEEP else 0)) * n_features
                        for i in range(n_inputs):
                            z[(1 + i) * LANES + lane] = inputs[plan[base + lane, 0] + t, i]
                step(layout, z, drive, width)
                if mode != DISCARD:
                    squared = n_features // LANES * LANES if width > 1 else 0
                    for feature in range(0, squared, LANES):
                        _emit_square(out, places, z, feature, mode)
                    for lane in range(used):
                        if places[lane] >= 0:
                            row = out[plan[base + lane, 2] + (t if mode == KEEP else 0)]
                            for i in range(squared, n_features):
                                row[i] = z[i * LANES + lane] + (row[i] if mode == ADD else 0.0)
                for lane in range(used):
                    if places[lane] >= 0 and (t + 1 == stop or t + 1 == plan[base + lane, 1]):
                        for node in range(size):
                            states[base + lane, node] = x[node * LANES + lane]
                            if x[node * LANES + lane] * 0.0 != 0.0:
                                poison = 1.0
    return poison == 0.0


def workspace(layout: Any, n_features: int) -> Floats:
    """Room for z, a spare row for padding nodes, every slot's drive, and alignment."""
    return np.zeros((n_features + 2 + len(layout[4])) * LANES + _SPAN)


def run(layout: Any, inputs: Floats, plan: Integers, states: Floats, out: Floats, mode: int) -> bool:
    work = workspace(layout, 1 + inputs.shape[1] + states.shape[1])
    return bool(advance(layout, inputs, plan, states, out, mode, work, np.empty(LANES, np.int64)))
