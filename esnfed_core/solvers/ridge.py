"""Ridge from Gram matrices of [Z, Y], whose first column is the constant 1.

`penalised` holds 1 for each weight that the penalty acts on and 0 for each that is left free.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from esnfed_core.arrays import Floats

# Below this share of the Gram's trace, rounding in the Gram would outweigh the penalty.
_SMALLEST_PENALTY = 1e-14
# Errors this close are a tie, which the larger penalty wins.
_TIE = 1e-4
_STANDARD_ERRORS = 3
_MATERIAL_GAIN = 0.01
# Among this many columns, directions with less than this share of the penalty are left out of validation.
_WIDE, _NEGLIGIBLE = 600, 1e-6


@dataclass(frozen=True)
class Choice:
    """The outcome of cross-validation. `fold_weights` were each fitted without the fold that they score."""

    penalty: float
    error: float
    fold_weights: Floats


def ridge_path(gram: Floats, penalised: Floats, penalties: Floats) -> Floats:
    """For each λ, the W that minimises ‖ZW − Y‖² + λ‖W[penalised]‖², as (penalties, features, targets)."""
    free, held = np.flatnonzero(penalised == 0), np.flatnonzero(penalised)
    rest = np.concatenate([held, np.arange(len(penalised), len(gram))])
    # Regress the free columns out of all others; one eigendecomposition then serves every penalty.
    on_free = np.linalg.lstsq(gram[np.ix_(free, free)], gram[np.ix_(free, rest)], rcond=1e-12)[0]
    reduced = gram[np.ix_(rest, rest)] - gram[np.ix_(rest, free)] @ on_free
    n = len(held)
    moments, cross = reduced[:n, :n], reduced[:n, n:]
    penalties = np.maximum(penalties, _SMALLEST_PENALTY * np.trace(gram[:n, :n]) / 100)
    if len(penalties) == 1:
        moments[np.diag_indices(n)] += penalties[0]
        solved = np.linalg.solve(moments, cross)[None]
    else:
        values, vectors = _spectrum(moments, gram[0, 0], penalties.min())
        shrunk = (vectors.T @ cross) / (values.clip(0) + penalties[:, None])[:, :, None]
        solved = np.tensordot(shrunk, vectors, (1, 1)).swapaxes(1, 2)
    weights = np.empty((len(penalties), len(penalised), cross.shape[1]))
    weights[:, held] = solved
    weights[:, free] = on_free[:, n:] - on_free[:, :n] @ solved
    return weights


def _spectrum(moments: Floats, n_examples: float, least_penalty: float) -> tuple[Floats, Floats]:
    """Eigenvalues and eigenvectors. Few examples span few directions, which a pivoted Cholesky finds fast."""
    if len(moments) < _WIDE or 2 * n_examples > len(moments):
        return np.linalg.eigh(moments)
    from scipy.linalg.lapack import dpstrf

    factor, order, rank, _ = dpstrf(moments, tol=_NEGLIGIBLE * least_penalty, lower=True)
    vectors, roots, _ = np.linalg.svd(np.tril(factor[:, :rank])[np.argsort(order)], full_matrices=False)
    return roots**2, vectors


def solve_ridge(gram: Floats, penalised: Floats, penalty: float) -> Floats:
    weights: Floats = ridge_path(gram, penalised, np.array([penalty]))[0]
    return weights


def squared_errors(gram: Floats, path: Floats) -> Floats:
    """‖ZW − Y‖² for each W of a path."""
    n_targets = path.shape[2]
    minus_one = np.broadcast_to(-np.eye(n_targets), (len(path), n_targets, n_targets))
    extended = np.concatenate([path, minus_one], axis=1).swapaxes(1, 2)
    errors: Floats = (np.tensordot(extended, gram, 1) * extended).sum(axis=(1, 2))
    return errors.clip(0)


def splits(folds: Floats, forward: bool) -> Iterator[tuple[Floats, Floats]]:
    """(training Gram, validation Gram). Going forward, a fold is predicted from earlier folds only."""
    if len(folds) == 1:
        yield folds[0], folds[0]
        return
    for at in range(1 if forward else 0, len(folds)):
        later = 0 if forward else folds[at + 1 :].sum(axis=0)
        yield folds[:at].sum(axis=0) + later, folds[at]


def choose(folds: Floats, penalties: Floats, paths: Sequence[Floats], against_baseline: bool) -> Choice:
    """Pick among ascending penalties, given one path of weights for each of the last `splits`."""
    scored = folds[len(folds) - len(paths) :]
    errors = np.array([squared_errors(gram, path) for gram, path in zip(scored, paths, strict=True)])
    return choose_by_errors(folds, penalties, paths, errors, against_baseline)


def choose_by_errors(
    folds: Floats, penalties: Floats, paths: Sequence[Floats], errors: Floats, against_baseline: bool
) -> Choice:
    """Likewise, given each path's total losses on its fold.

    Against a baseline, which the last penalty stands for, a smaller one must win by 1% and three
    standard errors, so that a model with no steady signal shrinks all the way.
    """
    scored = folds[len(folds) - len(paths) :]
    if against_baseline:
        # In a fold where the series stood still, the baseline makes no error at all.
        ratios = (errors + 1e-100) / (errors[:, -1:] + 1e-100)
        between_folds = ratios.std(axis=0) / np.sqrt(max(len(paths) - 1, 1))
        # A few folds can agree by luck. A true gain g on n rows has a standard error of 2·√(g(1 − g)/n).
        mean = ratios.mean(axis=0)
        sampling = 2 * np.sqrt((mean * (1 - mean)).clip(0) / scored[:, 0, 0].sum())
        risk = mean + _STANDARD_ERRORS * np.maximum(between_folds, sampling)
        risk[:-1] += _MATERIAL_GAIN
    else:
        risk = errors.sum(axis=0) / scored[:, 0, 0].sum()
    best = np.flatnonzero(risk <= risk.min() * (1 + _TIE))[-1]
    return Choice(float(penalties[best]), float(risk[best]), np.array([path[best] for path in paths]))


def validate_ridge(
    folds: Floats,
    penalised: Floats,
    forward: bool,
    penalty: float | None = None,
    least: float = 0,
    *,
    once: bool = False,
) -> Choice:
    """Cross-validate from the folds' Grams alone: over penalties from `least` up, or at the one given.

    With `once`, only the last fold is judged.
    """
    n_examples, trace = folds[:, 0, 0].sum(), folds.diagonal(0, 1, 2)[:, : len(penalised)].sum()
    if penalty is None:
        low, high = np.ceil(2 * np.log10([max(_SMALLEST_PENALTY * trace, least), 1e3 * n_examples]))
        penalties = np.append(10 ** (np.arange(low, high + 1) / 2), baseline_penalty(n_examples))
    else:
        penalties = np.array([penalty])
    trainings = (
        [folds[:-1].sum(axis=0)] if once and len(folds) > 1 else (each for each, _ in splits(folds, forward))
    )
    paths = [ridge_path(training, penalised, penalties) for training in trainings]
    return choose(folds, penalties, paths, against_baseline=forward and penalty is None)


def baseline_penalty(n_examples: float) -> float:
    """A penalty that leaves nothing of the penalised weights."""
    return float(10 ** np.ceil(np.log10(n_examples) + 15))
