"""Ridge regression from statistics that add up across data sets."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from threadpoolctl import ThreadpoolController

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError

# BLAS's threads spin for a tenth of a second after a call. On a smaller system, that costs the next
# harvest more than the threads save.
_THREADED_FROM = 1500
_LIMIT_LOCK = threading.Lock()
_blas_libraries = cache(ThreadpoolController)


def ridge_statistics(Z: ArrayLike, Y: ArrayLike) -> tuple[Floats, Floats]:
    """A = ZᵀZ and B = ZᵀY, in float64. A flat Y gives a flat B."""
    features = checks.table("Z", Z)
    cross = features.T @ checks.table("Y", Y, rows=len(features))
    return features.T @ features, cross[:, 0] if np.ndim(Y) == 1 else cross


def solve_readout(A: ArrayLike, B: ArrayLike, ridge: float) -> Floats:
    """The W of (A + ridge·I)·W = B; where that is singular to rounding, the smallest W that fits best."""
    cross = checks.table("B", B)
    system = checks.shaped("A", A, (len(cross), len(cross))).copy()
    system[np.diag_indices_from(system)] += checks.within("ridge", ridge, 0)
    with _one_blas_thread() if len(system) < _THREADED_FROM else nullcontext():
        weights = _solve_symmetric(system, cross)
    return np.ascontiguousarray(weights[:, 0] if np.ndim(B) == 1 else weights)


def _solve_symmetric(system: Floats, cross: Floats) -> Any:
    probe = np.cos(np.arange(len(system)))
    if np.abs(system @ probe - probe @ system).max() > 1e-5 * np.abs(system.diagonal()).sum():
        raise EsnfedError("A is not symmetric, so it is not a sum of ZᵀZ. Pass what ridge_statistics gives.")
    try:
        return linalg.cho_solve(linalg.cho_factor(system.T, check_finite=False), cross, check_finite=False)
    except linalg.LinAlgError:
        return linalg.lstsq(system, cross, lapack_driver="gelsy")[0]


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """The limit is global, so callers take turns: each must restore what it found."""
    with _LIMIT_LOCK, _blas_libraries().limit(limits=1, user_api="blas"):
        yield
