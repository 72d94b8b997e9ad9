"""Elastic net: lasso and ridge penalties together, from one sum of Grams."""

from esnfed_core.solvers.sparse import elastic_net
from esnfed_protocols.strategy.readouts import ElasticNet
from esnfed_server.problem import Fit, Problem, solution_of


def fit(problem: Problem, n_parts: int, earlier: Fit | None) -> Fit:
    given = problem.strategy(ElasticNet)
    return problem.fitted(elastic_net(problem.training, n_parts, given.l1, given.l2, solution_of(earlier)))
