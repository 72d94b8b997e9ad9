"""Errors of a prediction, over all its values. A flat array counts as one column; nothing is broadcast."""

import math

import numpy as np
from numpy.typing import ArrayLike

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError


def mse(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    return float(np.mean(_errors(y_true, y_pred) ** 2))


def rmse(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    return math.sqrt(mse(y_true, y_pred))


def mae(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    return float(np.mean(np.abs(_errors(y_true, y_pred))))


def nrmse(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """RMSE over the truth's standard deviation: 1 is no better than the mean."""
    return math.sqrt(_unexplained(y_true, y_pred))


def r2_score(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    return 1 - _unexplained(y_true, y_pred)


def _errors(y_true: ArrayLike, y_pred: ArrayLike) -> Floats:
    truth = checks.table("y_true", y_true)
    return checks.table("y_pred", y_pred, truth.shape[1], len(truth)) - truth


def _unexplained(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    error, truth = mse(y_true, y_pred), checks.table("y_true", y_true)
    if truth.min() == truth.max():
        raise EsnfedError("y_true is constant, so it has no variance to compare with. Use rmse or mae.")
    return error / float(truth.var())
