"""The obvious alternatives to a model: linear readouts of the inputs alone."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.forecast.outlook import HAR_RATIOS, LOG_EWMA, N_CORE_INPUTS
from esnfed_core.learning.scaling import Scaling
from esnfed_core.learning.task import TaskSettings
from esnfed_core.reservoir import Reservoir
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.solvers.ridge import solve_ridge, validate_ridge


def idle_reservoir(n_inputs: int) -> Reservoir:
    """A baseline gives no weight to any node, but is stored and scored like any other readout."""
    return ReservoirSettings(size=(2,), topology=("ring",)).build(n_inputs)


def penalised_weights(task: TaskSettings, n_features: int) -> Floats:
    """1 where the penalty acts. What it leaves free is what a model with no signal shrinks to."""
    penalised = np.ones(n_features)
    if task.kind != "forecast":
        penalised[0] = 0
    elif task.predict == "volatility":
        penalised[: 1 + N_CORE_INPUTS] = 0
    return penalised


def fit_baselines(
    task: TaskSettings, scaling: Scaling, reservoir: Reservoir, folds: Floats
) -> dict[str, tuple[Floats, Floats]]:
    """Each baseline's weights and out-of-fold weights, from the folds' Grams under the idle reservoir."""
    n_features = task.n_features(reservoir.n_features)
    nothing = np.zeros((n_features, task.n_targets))
    if task.kind == "forecast" and task.predict == "volatility":
        har = _har(scaling, folds.sum(axis=0))
        return {"EWMA": (nothing, nothing[None]), "HAR": (har, har[None])}
    linear = {"Linear model": _linear(task, reservoir, folds)}
    return {"No change": (nothing, nothing[None])} | linear if task.kind == "forecast" else linear


def _linear(task: TaskSettings, reservoir: Reservoir, folds: Floats) -> tuple[Floats, Floats]:
    n_features = task.n_features(reservoir.n_features)
    is_input = np.arange(reservoir.n_features) <= reservoir.n_inputs
    is_input = np.concatenate([is_input, is_input[1:]])[:n_features]
    kept = np.concatenate([is_input, np.ones(task.n_targets, dtype=bool)])
    folds = folds[:, kept][:, :, kept]
    penalised = penalised_weights(task, is_input.sum())
    choice = validate_ridge(folds, penalised, forward=task.kind == "forecast")
    widen = np.eye(n_features)[:, is_input]
    return widen @ solve_ridge(folds.sum(axis=0), penalised, choice.penalty), widen @ choice.fold_weights


def _har(scaling: Scaling, gram: Floats) -> Floats:
    """Corsi's HAR in logs: realised volatility regressed on that of the last day, week and month.

    Inputs and target are all relative to the EWMA, so each gets its logarithm added back first.
    """
    columns = np.eye(len(gram))

    def unscaled(at: int) -> Floats:
        column: Floats = columns[1 + at] * scaling.scale[at] + columns[0] * scaling.center[at]
        return column

    log_ewma = unscaled(LOG_EWMA) - columns[0] * scaling.center[LOG_EWMA]
    regressors = np.array([columns[0], *(unscaled(at) + log_ewma for at in HAR_RATIOS)])
    moments = regressors @ gram
    coefficients = np.linalg.lstsq(moments @ regressors.T, moments @ (columns[-1] + log_ewma))[0]
    weights: Floats = (coefficients @ regressors - log_ewma)[:-1, None]
    return weights
