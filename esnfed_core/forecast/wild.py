"""Setting aside cells such as 9999999, before they reach a series' running averages.

Only earlier rows can judge a cell, so that scoring day by day gives what the whole history would.
"""

import math

import numpy as np

from esnfed_core.arrays import Floats, Integers
from esnfed_core.lazy_kernel import lazy_kernel

VALUE, RESTART, MEAN_MOVE = range(3)
# A wild cell is further from the last value than this many mean moves, and this many of the largest value.
_MOVES, _SIZES = 100, 10
# A series' first rows say little of its size, so a cell must be this many times further still.
_FIRST_ROWS, _BENEFIT_OF_DOUBT = 5, 100
_MOST_IN_A_ROW = 2
_ALIKE = 3

_SEEN, _LAST, _LARGEST, _MEAN_MOVE, _LAST_WILD, _IN_A_ROW = range(6)
MEMORY_WIDTH = 6


@lazy_kernel("column", "offsets", "memory")
def screen(values: Floats, offsets: Integers, memory: Floats) -> Floats:
    """For each row: its value or NaN, 1 if the history starts afresh there, and the mean move so far.

    It starts afresh where wild values persist, and where its own first value turns out to have been wild.
    """
    screened = np.zeros((len(values), 3))
    for entity in range(len(offsets) - 1):
        kept = memory[entity]
        for row in range(offsets[entity], offsets[entity + 1]):
            value = values[row]
            move, size = abs(value - kept[_LAST]), abs(value)
            reach = max(_MOVES * kept[_MEAN_MOVE], _SIZES * kept[_LARGEST])
            wild = move > reach * (_BENEFIT_OF_DOUBT if kept[_SEEN] < _FIRST_ROWS else 1) > 0
            # A code repeats exactly. A real spike comes again at about its size.
            if value != kept[_LAST_WILD] and abs(kept[_LAST_WILD]) / _ALIKE < size < _ALIKE * abs(
                kept[_LAST_WILD]
            ):
                wild = False
            if wild and kept[_IN_A_ROW] < _MOST_IN_A_ROW:
                kept[_IN_A_ROW] += 1
                kept[_LAST_WILD], value = value, math.nan
            elif wild or (kept[_MEAN_MOVE] == 0 and 0 < _MOVES * size < kept[_LARGEST]):
                kept[:] = 0
                screened[row, RESTART] = 1
            if not math.isnan(value):
                if kept[_SEEN]:
                    kept[_MEAN_MOVE] += (move - kept[_MEAN_MOVE]) / kept[_SEEN]
                kept[_SEEN] += 1
                kept[_LAST], kept[_LARGEST], kept[_IN_A_ROW] = value, max(size, kept[_LARGEST]), 0
            screened[row, VALUE], screened[row, MEAN_MOVE] = value, kept[_MEAN_MOVE]
    return screened
