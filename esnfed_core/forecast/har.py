"""Corsi's HAR in logs: realised volatility regressed on that of the last day, week and month."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.forecast.outlook import HAR_RATIOS, LOG_EWMA
from esnfed_core.preparation.scaling import Scaling


def har_weights(scaling: Scaling, gram: Floats, n_horizons: int) -> Floats:
    """From the Gram of [1, U, Y]. Inputs and targets are relative to the EWMA, whose log is added back."""
    columns = np.eye(len(gram))

    def unscaled(at: int) -> Floats:
        column: Floats = columns[1 + at] * scaling.scale[at] + columns[0] * scaling.center[at]
        return column

    log_ewma = unscaled(LOG_EWMA) - columns[0] * scaling.center[LOG_EWMA]
    regressors = np.array([columns[0], *(unscaled(at) + log_ewma for at in HAR_RATIOS)])
    moments, targets = regressors @ gram, columns[-n_horizons:] + log_ewma
    coefficients = np.linalg.lstsq(moments @ regressors.T, moments @ targets.T)[0]
    weights: Floats = (coefficients.T @ regressors - log_ewma).T[:-n_horizons]
    return np.ascontiguousarray(weights)
