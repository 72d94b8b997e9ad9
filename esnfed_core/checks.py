"""Checks on the arrays and numbers that Python callers pass in. Nothing is reshaped to fit."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError

_FLOAT = np.dtype(np.float64)


def numbers(name: str, values: ArrayLike) -> Floats:
    """The values as aligned, C-ordered float64, copied only if need be."""
    if type(values) is np.ndarray and values.dtype is _FLOAT and values.flags.carray:
        return values
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "fiubO":
            raise TypeError(f"its type is {array.dtype}")
        array = np.asarray(array, np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise EsnfedError(f"{name} must be a rectangular array of real numbers: {error}") from None
    return array if array.flags.aligned else array.copy()


def finite(name: str, values: ArrayLike) -> Floats:
    array = numbers(name, values)
    if np.count_nonzero(np.isfinite(array)) < array.size:
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise EsnfedError(f"{name} holds NaN or infinity, first at {place}. Fill or drop those values.")
    return array


def shaped(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    array = finite(name, values)
    if array.shape != shape:
        raise EsnfedError(f"{name} must have shape {shape}, but has shape {array.shape}.")
    return array


def table(name: str, values: ArrayLike, columns: int | None = None, rows: int | None = None) -> Floats:
    """A finite (rows, columns) array that is not empty. A flat array is one column."""
    given = finite(name, values)
    array = given[:, None] if given.ndim == 1 else given
    if array.ndim != 2 or columns not in (None, array.shape[1]) or rows not in (None, len(array)):
        advice = "Transpose it." if given.ndim == 2 and len(given) == columns else "Give one row per step."
        wanted = f"({rows or 'steps'}, {columns or 'columns'})"
        raise EsnfedError(f"{name} must have shape {wanted}, but has shape {given.shape}. {advice}")
    if not array.size:
        raise EsnfedError(f"{name} is empty: its shape is {given.shape}. Give at least one value.")
    return array


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise EsnfedError(f"{name} must be a whole number {_span(least, most)}, but is {value!r}.")
    return int(value)


def within(name: str, value: Any, least: float, most: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not least <= float(value) <= most:
        raise EsnfedError(f"{name} must be a number {_span(least, most)}, but is {value!r}.")
    return float(value)


def positive(name: str, value: Any, most: float = math.inf) -> float:
    if within(name, value, 0, most) == 0:
        raise EsnfedError(f"{name} must be above 0, but is {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise EsnfedError(f"{name} must be one of {', '.join(choices)}, but is {value!r}.")
    return value


def _span(least: float, most: float) -> str:
    return f"of at least {least:,}" if most == math.inf else f"from {least:,} to {most:,}"
