"""Whole federations on one machine."""

from esnfed_simulations.simulation import Run, simulate

__all__ = ["Run", "simulate"]
