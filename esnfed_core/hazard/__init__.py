"""Fitting a hazard model from sums: over a federation, or at one site by itself."""
