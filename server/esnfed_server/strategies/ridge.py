"""Ridge: one sum of Grams gives the penalty and the exact pooled solution."""

from esnfed_core.models.model import Member
from esnfed_core.solvers.ridge import solve_ridge
from esnfed_server.problem import Fit, Problem


def fit(problem: Problem, n_parts: int, earlier: Fit | None) -> Fit:
    choice = problem.ridge
    weights = solve_ridge(problem.gram(n_parts), problem.penalised, choice.penalty)
    facts = {"l2": choice.penalty, "rounds": 1, "converged": True}
    return Fit((Member(problem.reservoir, weights),), facts, fold_weights=(choice.fold_weights,))
