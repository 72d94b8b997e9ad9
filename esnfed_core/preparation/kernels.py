"""The compiled loops of preparation. They check no bounds, and an entity's results depend on it alone."""

import math

import numpy as np
from numba import float64, int64

from esnfed_core.arrays import Floats, Integers
from esnfed_core.preparation.histogram import LARGEST_VALUE
from esnfed_core.reservoir.compiler import compiled, reads, writes

_WHOLE, _NUMBERS, _TABLE = reads(int64), reads(float64), reads(float64, 2)
_OUT = writes(float64, 2)


@compiled(_OUT, _WHOLE, _WHOLE, float64, _TABLE, _OUT, _OUT)
def carry(
    values: Floats,
    offsets: Integers,
    periods: Integers,
    patience: float,
    fences: Floats,
    latest: Floats,
    when: Floats,
) -> None:
    """Fills each gap with the entity's `latest` value, if that is at most `patience` periods old.

    A value beyond the `fences`, if there are any, is held to them unless the one before it was nearly as far.
    """
    for entity in range(len(offsets) - 1):
        for row in range(offsets[entity], offsets[entity + 1]):
            for at in range(values.shape[1]):
                value, before = values[row, at], latest[entity, at]
                if math.isnan(value):
                    if not periods[row] - when[entity, at] > patience:
                        values[row, at] = before
                    continue
                if len(fences) and not fences[0, at] <= value <= fences[1, at]:
                    low, high = fences[0, at], fences[1, at]
                    if not (
                        abs(value - before) <= abs(before - (low + high) / 2) / 2
                        and abs(value) < LARGEST_VALUE
                    ):
                        value = values[row, at] = min(max(value, low), high)
                latest[entity, at], when[entity, at] = value, periods[row]


@compiled(_TABLE, _WHOLE, _WHOLE, _WHOLE, _WHOLE, _WHOLE, writes(float64, 3), _OUT)
def differences(
    values: Floats,
    offsets: Integers,
    periods: Integers,
    lags: Integers,
    lag_of: Integers,
    inputs: Integers,
    recent: Floats,
    out: Floats,
) -> None:
    """Input inputs[i] less its value lags[lag_of[i]] periods before, and then 1 for each lag with no row.

    `recent` holds each entity's latest rows, each followed by its period, at that period modulo their number.
    """
    depth, width = recent.shape[1], values.shape[1]
    slots = np.empty(len(lags), np.int64)
    for entity in range(len(offsets) - 1):
        kept = recent[entity]
        for row in range(offsets[entity], offsets[entity + 1]):
            now = periods[row] % depth
            for at in range(width):
                kept[now, at] = values[row, at]
            kept[now, width] = periods[row]
            for at in range(len(lags)):
                then = periods[row] - lags[at]
                found = kept[then % depth, width] == then
                slots[at], out[row, len(inputs) + at] = then % depth if found else now, not found
            for at in range(len(inputs)):
                source = np.uint64(inputs[at])
                out[row, at] = kept[now, source] - kept[np.uint64(slots[np.uint64(lag_of[at])]), source]


@compiled(_OUT, _TABLE, _NUMBERS)
def rank(changes: Floats, knots: Floats, scores: Floats) -> None:
    """In place, the broken line from each column's knots to `scores`. A tie takes its middle; NaN is 0."""
    last = len(scores) - 1
    for row in range(len(changes)):
        for at in range(len(knots)):
            value, below, up_to = changes[row, at], 0, 0
            for knot in range(len(scores)):
                below += knots[at, knot] < value
                up_to += knots[at, knot] <= value
            before, after = np.uint64(max(below - 1, 0)), np.uint64(min(below, last))
            if math.isnan(value):
                changes[row, at] = 0
            elif up_to > below:
                changes[row, at] = (scores[below] + scores[up_to - 1]) / 2
            elif before == after:
                changes[row, at] = scores[after]
            else:
                share = (value - knots[at, before]) / (knots[at, after] - knots[at, before])
                changes[row, at] = scores[before] + share * (scores[after] - scores[before])


@compiled(_TABLE, _WHOLE, _NUMBERS, _NUMBERS, _TABLE, _OUT)
def ramps(
    table: Floats, columns: Integers, middles: Floats, slopes: Floats, beside: Floats, out: Floats
) -> None:
    """Fills `out` with 1, the ramps, and as many of the last columns of `beside` as fit."""
    n_kept = out.shape[1] - 1 - len(columns)
    for row in range(len(table)):
        values, ramped = table[row], out[row, 1:]
        out[row, 0] = 1
        for at in range(len(columns)):
            ramped[at] = values[np.uint64(columns[at])]
        for at in range(len(columns)):
            ramped[at] = min(max((ramped[at] - middles[at]) * slopes[at], -1.0), 1.0)
        kept, copied = beside[row, beside.shape[1] - n_kept :], ramped[len(columns) :]
        for at in range(n_kept):
            copied[at] = kept[at]


@compiled(_TABLE, _WHOLE, _WHOLE, _NUMBERS, _NUMBERS, _OUT)
def mean_ramps(
    table: Floats, offsets: Integers, columns: Integers, middles: Floats, slopes: Floats, out: Floats
) -> None:
    for entity in range(len(offsets) - 1):
        total = out[entity]
        total[:] = 0
        for row in range(offsets[entity], offsets[entity + 1]):
            for at in range(len(columns)):
                value = table[row, np.uint64(columns[at])]
                total[at] += min(max((value - middles[at]) * slopes[at], -1.0), 1.0)
        for at in range(len(columns)):
            total[at] /= offsets[entity + 1] - offsets[entity]
