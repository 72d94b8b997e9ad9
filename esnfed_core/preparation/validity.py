"""Checks on stored arrays, which may come from anyone and are read by kernels that check no bounds."""

import numpy as np
from numpy.typing import NDArray

from esnfed_core.arrays import Integers
from esnfed_core.errors import EsnfedError


def require(holds: object, problem: str) -> None:
    if not holds:
        raise EsnfedError(f"The scaling does not fit the job's inputs: {problem}. Train the model again.")


def whole_numbers(array: NDArray[np.generic], least: int, most: int) -> Integers:
    values = array.astype(np.float64)
    fit = (values == values.round()) & (least <= values) & (values <= most)
    require(fit.all(), f"a number that must be whole, from {least} to {most}, is not")
    return values.astype(np.int64)
