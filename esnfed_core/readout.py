"""Ridge regression from statistics that add up across data sets."""

import numpy as np
from numpy.typing import ArrayLike

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError


def ridge_statistics(Z: ArrayLike, Y: ArrayLike) -> tuple[Floats, Floats]:
    """A = ZᵀZ and B = ZᵀY, in float64. A flat Y gives a flat B."""
    features = checks.table("Z", Z)
    cross = features.T @ checks.table("Y", Y, rows=len(features))
    return features.T @ features, cross[:, 0] if np.ndim(Y) == 1 else cross


def solve_readout(A: ArrayLike, B: ArrayLike, ridge: float) -> Floats:
    """The W of (A + ridge·I)·W = B; where that is singular to rounding, the smallest W that fits best."""
    from scipy import linalg

    cross = checks.table("B", B)
    system = checks.shaped("A", A, (len(cross), len(cross))).copy()
    probe = np.cos(np.arange(len(system)))
    if np.abs(system @ probe - probe @ system).max() > 1e-5 * np.abs(system.diagonal()).sum():
        raise EsnfedError("A is not symmetric, so it is not a sum of ZᵀZ. Pass what ridge_statistics gives.")
    system[np.diag_indices_from(system)] += checks.within("ridge", ridge, 0)
    try:
        weights: Floats = linalg.cho_solve(
            linalg.cho_factor(system.T, check_finite=False), cross, check_finite=False
        )
    except linalg.LinAlgError:
        weights = linalg.lstsq(system, cross, lapack_driver="gelsy")[0]
    return np.ascontiguousarray(weights[:, 0] if np.ndim(B) == 1 else weights)
