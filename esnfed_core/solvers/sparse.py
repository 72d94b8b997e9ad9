"""Lasso and elastic net from Gram matrices of [Z, Y]: ½‖ZW − Y‖² + ½·λ₂‖W‖² + λ₁‖W‖₁."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.solvers.ridge import Choice, baseline_penalty, choose, splits, squared_errors
from esnfed_core.solvers.solution import Problem, Solution

KKT_TOLERANCE = 1e-8
# Below this share of the largest useful λ₁, rounding in the Gram would outweigh the penalty.
_SMALLEST_L1 = 1e-12
# Small penalties cost the most, so the search stops after this many in a row that do not help...
_PATIENCE = 3
# ...once this share of the weights is in use. Before that, the error may only be pausing.
_DENSE = 0.15
# With λ₂ at ridge's own choice, λ₁ can only add to a shrinkage that is already right.
_SHARES_OF_RIDGE = (0.3, 0.01)


def elastic_net(
    problem: Problem, n_parts: int, l1: float | None, l2: float | None, earlier: Solution | None = None
) -> Solution:
    """A penalty that is None is chosen by validation."""
    fold_weights = None
    if earlier is not None:
        l1, l2, start = earlier.settings["l1"], earlier.settings["l2"], earlier.weights
    else:
        options = [l2] if l2 is not None else [problem.around() * share for share in _SHARES_OF_RIDGE]
        choice, l2 = min(((_validate(problem, l1, each), each) for each in options), key=lambda c: c[0].error)
        l1, fold_weights, start = choice.penalty, choice.fold_weights, choice.fold_weights[-1]
    gram = problem.gram(n_parts)
    weights = solve_elastic_net(gram, problem.penalised, l1, l2, start)
    residual = kkt_residual(gram, problem.penalised, l1, l2, weights)
    facts = {"weights_in_use": int(np.count_nonzero(weights)), "kkt_residual": residual}
    return Solution(weights, {"l1": l1, "l2": l2}, 1, residual <= KKT_TOLERANCE, facts, fold_weights)


def solve_elastic_net(
    gram: Floats, penalised: Floats, l1: float, l2: float, start: Floats | None = None
) -> Floats:
    from esnfed_core.solvers.active_set import minimise_l1

    n = len(penalised)
    matrix, vectors = gram[:n, :n] + np.diag(l2 * penalised), np.ascontiguousarray(gram[n:, :n])
    weights = np.zeros_like(vectors) if start is None else start.T.copy()
    for vector, column in zip(vectors, weights, strict=True):
        minimise_l1(matrix, vector, l1 * penalised, column)
    return np.ascontiguousarray(weights.T)


def kkt_residual(gram: Floats, penalised: Floats, l1: float, l2: float, weights: Floats) -> float:
    """The largest breach of the optimality conditions, over the largest entry of ZᵀY."""
    n, held = len(penalised), penalised[:, None]
    gradient = gram[:n, :n] @ weights - gram[:n, n:] + l2 * held * weights
    breach = np.where(
        weights == 0, np.abs(gradient) - l1 * held, np.abs(gradient + l1 * held * np.sign(weights))
    )
    return float(breach.max(initial=0) / max(np.abs(gram[:n, n:]).max(), 1e-300))


def _validate(problem: Problem, l1: float | None, l2: float) -> Choice:
    """Walk down from the penalty that leaves nothing, each fit starting from the last."""
    folds, penalised, n = problem.folds, problem.penalised, len(problem.penalised)
    pairs = list(splits(folds, problem.forward))[-problem.folds_to_score() :]
    if l1 is not None:
        paths = [solve_elastic_net(gram, penalised, l1, l2)[None] for gram, _ in pairs]
        return choose(folds, np.array([l1]), paths, against_baseline=False)
    top = np.floor(2 * np.log10(max(np.abs(folds.sum(axis=0)[:n, n:]).max(), 1e-300))) / 2
    grid = [baseline_penalty(folds[:, 0, 0].sum()), *10 ** np.arange(top, top + np.log10(_SMALLEST_L1), -0.5)]
    fits: list[list[Floats]] = []
    errors: list[float] = []
    for penalty in grid:
        starts = fits[-1] if fits else [None] * len(pairs)
        fits.append([])
        errors.append(0)
        for (gram, scored), start in zip(pairs, starts, strict=True):
            fits[-1].append(solve_elastic_net(gram, penalised, penalty, l2, start))
            errors[-1] += squared_errors(scored, fits[-1][-1][None]).item()
        stalled = min(errors[-_PATIENCE:]) > 0.999 * min(errors[:-_PATIENCE], default=np.inf)
        if stalled and np.count_nonzero(fits[-1][-1], axis=0).mean() > _DENSE * min(n, pairs[-1][0][0, 0]):
            break
    ascending = np.array(grid[: len(fits)][::-1])
    return choose(folds, ascending, list(np.array(fits[::-1]).swapaxes(0, 1)), problem.forward)
