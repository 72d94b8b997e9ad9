"""Huber regression: least squares in which no one target can pull harder than δ."""

from esnfed_core.solvers.robust import huber
from esnfed_protocols.strategy.readouts import Huber
from esnfed_server.problem import Fit, Problem, solution_of


def fit(problem: Problem, n_parts: int, earlier: Fit | None) -> Fit:
    given, start = problem.strategy(Huber), solution_of(earlier)
    return problem.fitted(
        huber(problem.training, n_parts, given.l1, given.l2, given.delta, given.rounds, start)
    )
