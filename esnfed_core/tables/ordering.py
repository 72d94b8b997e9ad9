"""Rows into order."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from esnfed_core.arrays import Integers
from esnfed_core.tables.table import NO_ROWS

Keys: TypeAlias = NDArray[np.integer[Any]]


def sort_order(codes: Keys, ticks: Keys) -> tuple[Integers | None, Integers]:
    """The stable order by entity and time (None if the rows are in it), and where it repeats a time."""
    if len(codes) < 2:
        return None, NO_ROWS
    if ((codes[1:] > codes[:-1]) | ((codes[1:] == codes[:-1]) & (ticks[1:] > ticks[:-1]))).all():
        return None, NO_ROWS
    first = int(ticks.min())
    span, row_bits = int(ticks.max()) - first + 1, len(codes).bit_length()
    if (int(codes.max()) + 1) * span << row_bits >= 1 << 63:
        order = np.lexsort((ticks, codes))
        return order, np.flatnonzero((np.diff(codes[order]) == 0) & (np.diff(ticks[order]) == 0))
    # Sorting keys that carry their row number is several times faster than an argsort.
    keys = np.multiply(codes, span, dtype=np.int64)
    keys += ticks
    keys -= first
    keys <<= row_bits
    keys |= np.arange(len(keys), dtype=np.uint32)
    keys.sort()
    order = keys & ((1 << row_bits) - 1)
    keys >>= row_bits
    return order, np.flatnonzero(keys[1:] == keys[:-1])
