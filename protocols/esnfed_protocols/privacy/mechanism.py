"""The Gaussian mechanism on a fixed-point grid, with its noise shared among sites."""

import math

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.precision import Precision

# Answers are clipped to norm 1 for each unit, so one grid serves them all. The secure sum holds it exactly.
GRID = 2.0**-24
# Public, and never checked: a refusal would tell of the data. It holds 2³⁰ units and any noise.
PRECISION = Precision(2.0**31, GRID)
# Rounding to the grid moves two answers apart by up to GRID·√length, under 2.5e-4 for 2²⁴ values.
# The rest of the margin is for floating-point error.
MARGIN = 1.001


def sharers(n_sites: int, *, masked: bool, min_cohort: int) -> int:
    """How many sites are sure to add their noise to a total and keep it secret.

    `min_cohort` is the cohort's largest. It withstands fewer than half as many sites colluding with the hub.
    """
    return n_sites - (min_cohort - 1) // 2 if masked else 1


def site_deviation(sensitivity: float, rho: float, n_sharers: int) -> float:
    """What each site adds, so that `n_sharers` of them together give ρ-zCDP."""
    return MARGIN * sensitivity / math.sqrt(2 * rho * n_sharers)


def with_noise(values: Floats, deviation: float) -> Floats:
    from esnfed_protocols.privacy.sampler import discrete_gaussian

    steps = np.rint(values / GRID).astype(np.int64)
    noisy: Floats = (steps + discrete_gaussian(math.ceil(deviation / GRID), len(values))) * GRID
    return noisy
