"""Readout solvers, as pure functions of sums. The `fit_` functions run them on one machine."""

from esnfed_core.solvers.local import (
    fit_elastic_net,
    fit_huber,
    fit_lasso,
    fit_logistic,
    fit_quantile,
    fit_ridge,
)
from esnfed_core.solvers.solution import Solution

__all__ = [
    "Solution",
    "fit_elastic_net",
    "fit_huber",
    "fit_lasso",
    "fit_logistic",
    "fit_quantile",
    "fit_ridge",
]
