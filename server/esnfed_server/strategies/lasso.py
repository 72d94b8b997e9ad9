"""Lasso: an exact sparse readout from the same sum of Grams that ridge uses."""

from esnfed_core.solvers.sparse import elastic_net
from esnfed_protocols.strategy.readouts import Lasso
from esnfed_server.problem import Fit, Problem, solution_of


def fit(problem: Problem, n_parts: int, earlier: Fit | None) -> Fit:
    l1 = problem.strategy(Lasso).l1
    return problem.fitted(elastic_net(problem.training, n_parts, l1, 0.0, solution_of(earlier)))
