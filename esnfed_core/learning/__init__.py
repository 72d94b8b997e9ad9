"""From a table to what a readout learns from: examples, validation parts, scaling and calibration."""
