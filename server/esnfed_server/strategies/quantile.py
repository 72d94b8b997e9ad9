"""Quantile regression: one readout for each level."""

from dataclasses import replace

from esnfed_core.solvers.robust import quantile
from esnfed_protocols.strategy.readouts import Quantile
from esnfed_server.problem import Fit, Problem, solution_of


def fit(problem: Problem, n_parts: int, earlier: Fit | None) -> Fit:
    given = problem.strategy(Quantile)
    solution = quantile(problem.training, n_parts, given.levels, given.l2, given.rounds, solution_of(earlier))
    return replace(problem.fitted(solution), levels=given.levels)
