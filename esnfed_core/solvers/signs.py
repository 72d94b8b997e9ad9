"""Holding some weights to a sign, which makes a scorecard's curve monotone."""

from collections.abc import Callable

import numpy as np

from esnfed_core.arrays import Floats


def within_signs(optimum: Floats, signs: Floats, solve: Callable[[Floats], Floats]) -> Floats:
    """The lowest point of a quadratic at which signs · weights ≥ 0, given its free `optimum`.

    `solve` multiplies by the inverse Hessian. Only the dual is solved, which has one unknown for each sign.
    """
    from scipy.optimize import nnls

    signs = np.broadcast_to(signs, optimum.shape)
    if (signs * optimum >= 0).all():
        return optimum
    held = np.flatnonzero(signs)
    pushes = (signs * (np.arange(signs.size) == at).reshape(signs.shape) for at in held)
    moves = np.column_stack([solve(push).ravel() for push in pushes])
    coupling = signs.flat[held][:, None] * moves[held]
    root = np.linalg.cholesky(coupling + 1e-10 * np.diag(np.diag(coupling)))
    forces = nnls(root.T, -np.linalg.solve(root, (signs * optimum).flat[held]), maxiter=30 * len(held))[0]
    weights = optimum + (moves @ forces).reshape(optimum.shape)
    return np.where(signs * weights < 0, 0, weights)


def ridge_within_signs(weights: Floats, signs: Floats, gram: Floats, penalties: Floats) -> Floats:
    """The constrained optimum for two classes, whose weights mirror each other, from the free one."""
    if not signs.any():
        return weights
    n = len(penalties)
    inverse = np.linalg.inv(gram[:n, :n] + np.diag(penalties + 1e-9 * np.trace(gram[:n, :n]) / n))
    return within_signs(weights, signs * [-1, 1], lambda push: inverse @ push)
