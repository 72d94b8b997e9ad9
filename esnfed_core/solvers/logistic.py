"""Logistic regression: cross-entropy + ½·λ₂‖W‖², as scikit-learn has it with C = 1 / λ₂."""

from dataclasses import replace

import numpy as np

from esnfed_core.solvers.descent import EXACT, ROUGH, Descent, Preconditioner, descend, outcome
from esnfed_core.solvers.losses import Probe
from esnfed_core.solvers.search import PenaltyPath, Search
from esnfed_core.solvers.solution import Problem, Solution

# Cross-entropy curves about a tenth as much as squares do, so it needs about a tenth of their penalty.
_SHARE_OF_RIDGE = 0.1


def logistic(
    problem: Problem,
    n_parts: int,
    l2: float | None,
    rounds: int,
    earlier: Solution | None = None,
) -> Solution:
    """One column of logits for each class. Of two classes, the first has zeros."""
    n_features, search = len(problem.penalised), Search(problem)
    n_classes = problem.grams.shape[1] - n_features
    n_outputs = 1 if n_classes == 2 else n_classes
    start = np.zeros((n_features, n_outputs))
    if earlier is not None:
        l2, start = earlier.settings["l2"], earlier.weights[:, -n_outputs:]
    elif l2 is None:
        grid = search.grid(None, problem.around() * _SHARE_OF_RIDGE)
        (choice,) = search.run("logistic", [PenaltyPath(grid, np.stack([start] * search.n_scored))])
        l2, start = choice.penalty, choice.fold_weights.mean(axis=0)
    preconditioner = Preconditioner(problem.gram(n_parts), problem.penalised)
    descent = Descent(
        preconditioner,
        Probe(start, problem.first(n_parts)),
        l2,
        0,
        EXACT if problem.is_final(n_parts) else ROUGH,
        signs=problem.signs,
    )
    descend(problem.sums, "logistic", [descent], rounds)
    solution = outcome([descent], {"l2": l2}, search.rounds, earlier)
    return replace(solution, weights=np.pad(solution.weights, ((0, 0), (n_classes - n_outputs, 0))))
