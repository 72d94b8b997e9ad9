"""From log-odds to probabilities."""

import numpy as np

from esnfed_core.arrays import Floats


def sigmoid(log_odds: Floats) -> Floats:
    """It overflows nowhere, and keeps the digits of a small probability."""
    return np.exp(-np.logaddexp(0, -log_odds))
