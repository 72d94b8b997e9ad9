"""What forecasts add to regression: signals of the target's own past, baselines and intervals."""
