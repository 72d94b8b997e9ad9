"""Logistic regression, whose scores are log-odds that need no calibration."""

from dataclasses import replace

from esnfed_core.solvers.logistic import logistic
from esnfed_protocols.strategy.readouts import Logistic
from esnfed_server.problem import Fit, Problem, solution_of


def fit(problem: Problem, n_parts: int, earlier: Fit | None) -> Fit:
    given = problem.strategy(Logistic)
    solution = logistic(problem.training, n_parts, given.l2, given.rounds, solution_of(earlier))
    return replace(problem.fitted(solution), gives_logits=True)
