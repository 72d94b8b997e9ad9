"""The strategies that reach the optimum of all sites' rows together, from sums of Grams and gradients."""

from esnfed_core.pooled_grams import TO_PRECONDITION
from esnfed_core.solvers import logistic as logistic_solver
from esnfed_core.solvers import robust, sparse
from esnfed_core.solvers.solution import Solution
from esnfed_core.training import Fit, TrainingSet
from esnfed_protocols.strategy.readouts import ElasticNet, Huber, Lasso, Logistic, Quantile, Ridge


def ridge(given: Ridge, data: TrainingSet, earlier: Fit | None) -> Fit:
    return data.ridge(data.n_parts(earlier))


def lasso(given: Lasso, data: TrainingSet, earlier: Fit | None) -> Fit:
    return elastic_net(ElasticNet(l1=given.l1, l2=0.0), data, earlier)


def elastic_net(given: ElasticNet, data: TrainingSet, earlier: Fit | None) -> Fit:
    return data.fitted(
        sparse.elastic_net(data.problem(), data.n_parts(earlier), given.l1, given.l2, _start(earlier))
    )


def huber(given: Huber, data: TrainingSet, earlier: Fit | None) -> Fit:
    """Least squares in which no one target can pull harder than δ."""
    terms = given.l1, given.l2, given.delta, given.rounds
    return data.fitted(robust.huber(data.problem(), data.n_parts(earlier), *terms, _start(earlier)))


def quantile(given: Quantile, data: TrainingSet, earlier: Fit | None) -> Fit:
    terms = given.levels, given.l2, given.rounds
    solution = robust.quantile(data.problem(), data.n_parts(earlier), *terms, _start(earlier))
    return data.fitted(solution, is_calibrated=True, levels=given.levels)


def logistic(given: Logistic, data: TrainingSet, earlier: Fit | None) -> Fit:
    solution = logistic_solver.logistic(
        data.problem(TO_PRECONDITION), data.n_parts(earlier), given.l2, given.rounds, _start(earlier)
    )
    return data.fitted(solution, is_calibrated=True)


def _start(earlier: Fit | None) -> Solution | None:
    return None if earlier is None else earlier.solution
