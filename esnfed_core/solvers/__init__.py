"""Readout solvers, as pure functions."""
