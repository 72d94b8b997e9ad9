"""The compiled loops of preparation. They check no bounds, and an entity's results depend on it alone."""

import math

import numpy as np
from numba import float64, int64

from esnfed_core.arrays import Floats, Integers
from esnfed_core.preparation.histogram import LARGEST_VALUE
from esnfed_core.reservoir.compiler import compiled, inlined, reads, writes

_WHOLE, _NUMBERS, _TABLE = reads(int64), reads(float64), reads(float64, 2)
_OUT = writes(float64, 2)
_PIECES_AT_ONCE = 5  # of the 15 between a change's knots
_FRACTION_BITS, _ROOT_HALF = 52, int(np.sqrt(0.5).view(np.int64))
_ATANH_SERIES = tuple(2 / power for power in range(21, 0, -2))


@compiled(_TABLE, _WHOLE, _WHOLE, float64, _TABLE, _OUT, int64, _OUT)
def carry(
    raw: Floats,
    offsets: Integers,
    periods: Integers,
    patience: float,
    fences: Floats,
    memory: Floats,
    first_when: int,
    out: Floats,
) -> None:
    """Fills each gap with the entity's latest value, if that is at most `patience` periods old.

    A value beyond the `fences`, if there are any, is held to them unless the one before it was nearly as far.
    `memory` begins with the latest values. Their periods begin at `first_when`, or are not kept if that is 0.
    """
    for entity in range(len(offsets) - 1):
        latest, when = memory[entity], memory[entity, first_when:]
        for row in range(offsets[entity], offsets[entity + 1]):
            given, filled, now = raw[row], out[row], periods[row]
            for at in range(len(filled)):
                value, before = given[at], latest[at]
                if math.isnan(value):
                    filled[at] = value if now - when[at] > patience else before
                    continue
                if len(fences) and not fences[0, at] <= value <= fences[1, at]:
                    low, high = fences[0, at], fences[1, at]
                    if not (
                        abs(value - before) <= abs(before - (low + high) / 2) / 2
                        and abs(value) < LARGEST_VALUE
                    ):
                        value = min(max(value, low), high)
                when[at] = now
                filled[at] = latest[at] = value


@inlined
def _asinh(x: float) -> float:
    """With no call and no branch, so that it is vectorised. NumPy's is, only where there is AVX-512.

    log(1 + t), where 1 + t = 2ᵏ·(1 + f) and log(1 + f) = 2·atanh(f / (2 + f)).
    """
    size, capped = abs(x), min(abs(x), 1e100)
    t = size + size * (capped / (1 + math.sqrt(1 + capped * capped)))
    bits = np.float64(1 + t).view(np.int64)
    k = (bits - _ROOT_HALF) >> _FRACTION_BITS
    f = np.int64(bits - (k << _FRACTION_BITS)).view(np.float64) - 1 if k else t
    z, series = f / (2 + f), 0.0
    for coefficient in _ATANH_SERIES:
        series = series * (z * z) + coefficient
    return math.copysign(np.int32(k) * math.log(2) + z * series, x) if x == x else x


@compiled(_NUMBERS, _NUMBERS, _NUMBERS, _NUMBERS, writes(float64))
def compress(numbers: Floats, lows: Floats, highs: Floats, knees: Floats, out: Floats) -> None:
    """All are flat, and the bounds and knees repeat along the numbers."""
    for first in range(0, len(numbers), len(knees)):
        given, bent = numbers[first : first + len(knees)], out[first : first + len(knees)]
        for at in range(len(given)):
            value, low, high, knee = given[at], lows[at], highs[at], knees[at]
            value = low if value < low else high if value > high else value
            bent[at] = _asinh(value / knee) if knee > 0 else value


@compiled(_TABLE, _NUMBERS, _NUMBERS, _OUT)
def levels(values: Floats, center: Floats, scale: Floats, out: Floats) -> None:
    """Into the first columns of `out`. NaN is 0."""
    for row in range(len(values)):
        given, prepared = values[row], out[row]
        for at in range(len(given)):
            level = (given[at] - center[at]) / scale[at]
            prepared[at] = level if level == level else 0


@compiled(_TABLE, _WHOLE, _WHOLE, _WHOLE, _WHOLE, _WHOLE, _OUT, _OUT)
def differences(
    values: Floats,
    offsets: Integers,
    periods: Integers,
    lags: Integers,
    lag_of: Integers,
    inputs: Integers,
    memory: Floats,
    out: Floats,
) -> None:
    """Input inputs[i] less its value lags[lag_of[i]] periods before, and then 1 for each lag with no row.

    They go in the last columns of `out`. `memory` ends with each entity's latest rows, each followed by its
    period, at that period modulo their number.
    """
    depth, width = lags[-1] + 1, values.shape[1]
    slots = np.empty(len(lags), np.uint64)
    for entity in range(len(offsets) - 1):
        kept = memory[entity, memory.shape[1] - depth * (width + 1) :]
        for row in range(offsets[entity], offsets[entity + 1]):
            given, changes = values[row], out[row, out.shape[1] - len(inputs) - len(lags) :]
            now = periods[row] % depth * (width + 1)
            newest = kept[now:]
            for at in range(width):
                newest[at] = given[at]
            newest[width] = periods[row]
            for at in range(len(lags)):
                then = (periods[row] - lags[at]) % depth * (width + 1)
                found = kept[then + width] == periods[row] - lags[at]
                slots[at], changes[len(inputs) + at] = then if found else now, not found
            for at in range(len(inputs)):
                source = np.uint64(inputs[at])
                changes[at] = given[source] - kept[slots[np.uint64(lag_of[at])] + source]


@compiled(_OUT, int64, _TABLE, _TABLE, float64)
def rank(table: Floats, first: int, middles: Floats, slopes: Floats, step: float) -> None:
    """In place from column `first`: a ramp of height `step` for each row of `middles`, added up. NaN is 0."""
    totals = np.empty(middles.shape[1])
    for row in range(len(table)):
        changes = table[row, first:]
        totals[:] = 0
        for piece in range(0, len(middles), _PIECES_AT_ONCE):
            for at in range(len(totals)):
                total = totals[at]
                for k in range(_PIECES_AT_ONCE):
                    climbed = (changes[at] - middles[np.uint64(piece + k), at]) * slopes[
                        np.uint64(piece + k), at
                    ]
                    climbed = climbed if climbed > -0.5 else -0.5
                    total += climbed if climbed < 0.5 else 0.5
                totals[at] = total
        for at in range(len(totals)):
            changes[at] = step * totals[at] if changes[at] == changes[at] else 0
