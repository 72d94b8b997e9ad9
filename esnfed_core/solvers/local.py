"""The solvers on one machine, on a matrix of features such as `EchoStateNetwork.harvest` gives.

The first column of `features` is the constant 1, whose weight is not penalised. A penalty left as None is
chosen by validation on four consecutive blocks of rows.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir import grams_of
from esnfed_core.solvers.logistic import logistic
from esnfed_core.solvers.losses import add_up
from esnfed_core.solvers.ridge import solve_ridge, validate_ridge
from esnfed_core.solvers.robust import huber, quantile
from esnfed_core.solvers.solution import MOST_ROUNDS, Problem, Solution
from esnfed_core.solvers.sparse import elastic_net

_FOLDS = 4


def fit_ridge(features: ArrayLike, targets: ArrayLike, l2: float | None = None) -> Solution:
    problem = _problem(features, checks.table("targets", targets), l2)
    l2 = problem.ridge.penalty
    return Solution(solve_ridge(problem.gram(_FOLDS), problem.penalised, l2), {"l2": l2}, 1, True)


def fit_lasso(features: ArrayLike, targets: ArrayLike, l1: float | None = None) -> Solution:
    return fit_elastic_net(features, targets, l1, 0.0)


def fit_elastic_net(
    features: ArrayLike, targets: ArrayLike, l1: float | None = None, l2: float | None = None
) -> Solution:
    l1 = None if l1 is None else checks.positive("l1", l1)
    return _checked(elastic_net(_problem(features, checks.table("targets", targets), l2), _FOLDS, l1, l2))


def fit_huber(
    features: ArrayLike,
    targets: ArrayLike,
    delta: float | None = None,
    l1: float = 0.0,
    l2: float | None = None,
    rounds: int = MOST_ROUNDS,
) -> Solution:
    """`delta` is in the targets' units. By default it is 1.345 robust standard deviations of the errors."""
    delta = None if delta is None else checks.positive("delta", delta)
    l1, rounds = checks.within("l1", l1, 0), checks.whole("rounds", rounds, 1)
    problem = _problem(features, checks.table("targets", targets, columns=1), l2)
    return _checked(huber(problem, _FOLDS, l1, l2, delta, rounds))


def fit_quantile(
    features: ArrayLike,
    targets: ArrayLike,
    levels: Sequence[float] = (0.05, 0.5, 0.95),
    l2: float | None = None,
    rounds: int = MOST_ROUNDS,
) -> Solution:
    given = checks.finite("levels", levels)
    if given.ndim != 1 or not len(given) or (np.diff(given, prepend=0, append=1) <= 0).any():
        raise EsnfedError(f"levels must be a list that rises between 0 and 1, but is {levels!r}.")
    problem = _problem(features, checks.table("targets", targets, columns=1), l2)
    return _checked(quantile(problem, _FOLDS, given.tolist(), l2, checks.whole("rounds", rounds, 1)))


def fit_logistic(
    features: ArrayLike, labels: ArrayLike, l2: float | None = None, rounds: int = MOST_ROUNDS
) -> Solution:
    """Scores are logits, with a column for each distinct label in sorted order."""
    classes, numbers = np.unique(np.asarray(labels), return_inverse=True)
    if numbers.ndim != 1 or len(classes) < 2 or (classes != classes).any():
        raise EsnfedError("labels must be a flat list of at least two classes, with none missing.")
    l2 = None if l2 is None else checks.positive("l2", l2)
    # Labels often come sorted, so each class is dealt round the folds.
    places = np.argsort(np.argsort(numbers, kind="stable"))
    one_hot = (numbers[:, None] == np.arange(len(classes))).astype(np.float64)
    problem = _problem(features, one_hot, l2, places % _FOLDS)
    return _checked(logistic(problem, _FOLDS, l2, checks.whole("rounds", rounds, 1)))


def _problem(
    features: ArrayLike, targets: Floats, l2: float | None, folds: ArrayLike | None = None
) -> Problem:
    matrix = checks.table("features", features, rows=len(targets))
    checks.whole("The number of rows", len(matrix), _FOLDS)
    if matrix.shape[1] < 2 or (matrix[:, 0] != 1).any():
        raise EsnfedError("features must be a column of ones and then the rest. Put that column in front.")
    l2 = None if l2 is None else checks.within("l2", l2, 0)
    parts = np.asarray(np.arange(len(matrix)) * _FOLDS // len(matrix) if folds is None else folds)
    grams = grams_of(matrix, targets, parts, _FOLDS)
    penalised = np.append(0, np.ones(matrix.shape[1] - 1))
    return Problem(
        lambda name, probes: add_up(name, probes, [(matrix, targets, parts)]),
        grams,
        _FOLDS,
        penalised,
        forward=False,
        ridge=validate_ridge(grams, penalised, False, l2),
    )


def _checked(solution: Solution) -> Solution:
    if not solution.converged:
        advice = "Raise the penalty, or rounds if the solver takes it."
        warnings.warn(f"The solver stopped before it converged. {advice}", RuntimeWarning, stacklevel=3)
    return solution
