"""Reservoirs, and the compiled code that runs them. Numba is imported when the first one runs."""

from esnfed_core.reservoir.reservoir import Reservoir, grams_of, product_of, warm_up
from esnfed_core.reservoir.weights import Layer

__all__ = ["Layer", "Reservoir", "grams_of", "product_of", "warm_up"]
