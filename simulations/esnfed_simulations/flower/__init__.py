"""The flower engine: Flower's simulation engine, with sites on Ray's workers."""

from esnfed_simulations.flower.launcher import run

__all__ = ["run"]
