"""Budgets in zero-concentrated differential privacy (zCDP), where the costs of releases simply add.

Gaussian noise of deviation σ on a sum of sensitivity Δ costs ρ = Δ² / 2σ².
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError

# Rényi orders, less one. Every order gives a true bound, so a grid can only err on the safe side.
_EXCESS = np.geomspace(1e-3, 1e7, 2001)


def epsilon_of(rho: float, delta: float) -> float:
    """The ε at which ρ-zCDP is (ε, δ)-differentially private."""
    return max(0.0, float(np.min(rho * (1 + _EXCESS) + _overheads(delta))))


@lru_cache
def rho_of(epsilon: float, delta: float) -> float:
    """The largest ρ that is (ε, δ)-differentially private."""
    return float(np.max((epsilon - _overheads(delta)) / (1 + _EXCESS)))


def gaussian_sigma(epsilon: float, delta: float, sensitivity: float, *, method: str = "analytic") -> float:
    """The deviation of Gaussian noise that makes one release (ε, δ)-differentially private.

    "analytic" is the least σ with Φ(Δ/2σ − εσ/Δ) − e^ε·Φ(−Δ/2σ − εσ/Δ) ≤ δ.
    "classic" is Δ·√(2·ln(1.25/δ))/ε, which is proven for ε ≤ 1 only.
    """
    checks.one_of("method", method, ("analytic", "classic"))
    checks.positive("epsilon", epsilon)
    checks.positive("sensitivity", sensitivity)
    if not 0 < delta < 1:
        raise EsnfedError(f"delta must lie between 0 and 1, but is {delta!r}.")
    if method == "classic":
        if epsilon > 1:
            raise EsnfedError(f'The classic bound needs epsilon ≤ 1, but it is {epsilon!r}. Use "analytic".')
        return sensitivity * math.sqrt(2 * math.log(1.25 / delta)) / epsilon

    from scipy.special import log_ndtr

    def suffices(sigma: float) -> bool:
        shift, reach = 1 / (2 * sigma), epsilon * sigma
        return math.exp(log_ndtr(shift - reach)) - math.exp(epsilon + log_ndtr(-shift - reach)) <= delta

    return sensitivity * _least(suffices)


def _overheads(delta: float) -> Floats:
    """For each order α, what turns a Rényi divergence into an ε: ln(1 − 1/α) − ln(δα) / (α − 1)."""
    return -np.log1p(1 / _EXCESS) - (math.log(delta) + np.log1p(_EXCESS)) / _EXCESS


def _least(holds: Callable[[float], bool]) -> float:
    low, high = 1.0, 1.0
    while not holds(high):
        high *= 2
    while holds(low):
        low /= 2
    for _ in range(100):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
