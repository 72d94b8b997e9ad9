"""Calibration and held-out scores, from histograms and totals that add up across sites."""
