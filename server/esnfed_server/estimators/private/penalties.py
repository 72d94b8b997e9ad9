"""A strategy's penalties and a resumed run's past, applied to the private fit. This costs no budget."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.solvers.ridge import solve_ridge
from esnfed_core.solvers.sparse import solve_elastic_net
from esnfed_protocols.job import Job
from esnfed_server.estimators.private.fitting import Estimate

# Outside the subspace only synthetic states have been seen, so weights there are made this much costlier.
_CAUTION = 10
# A λ₁ that is left unset may move the fit by this share of what the noise already has.
_SPARSITY_ALLOWANCE = 0.1


def full_gram(estimate: Estimate) -> Floats:
    """A Gram of [Z, Y] whose least-squares readout is the estimate's, for the ordinary solvers."""
    projection, moments = estimate.subspace.projection, estimate.subspace.moments
    within = projection.T @ moments @ projection
    loadings = np.linalg.solve(within, projection.T @ moments).T
    outside = moments - loadings @ within @ loadings.T
    gram = loadings @ estimate.gram @ loadings.T + _CAUTION * estimate.gram[0, 0] * outside
    joined = np.hstack([np.eye(len(projection)), projection @ estimate.weights])
    full: Floats = estimate.curvature * joined.T @ gram @ joined
    return full


def penalised_readout(
    job: Job, estimate: Estimate, gram: Floats, resumed: bool
) -> tuple[Floats, dict[str, float]]:
    """Weights of Z, and the penalties behind them. Without any, the subspace is the only regulariser."""
    l1, l2 = getattr(job.strategy, "l1", 0.0), job.strategy.l2 or 0.0
    weights = estimate.subspace.projection @ estimate.weights
    penalised = job.task.penalised(estimate.subspace.features.map)
    if l2 or resumed:
        weights = solve_ridge(gram, penalised, l2)
    if l1 is None:
        l1, weights = _sparsest(gram, penalised, l2, weights, estimate)
    elif l1:
        weights = solve_elastic_net(gram, penalised, l1, l2)
    return weights, {name: value for name, value in (("l1", l1), ("l2", l2)) if value}


def _sparsest(
    gram: Floats, penalised: Floats, l2: float, dense: Floats, estimate: Estimate
) -> tuple[float, Floats]:
    """The largest λ₁ whose readout the noise would not let anyone tell from the dense one."""
    n = len(penalised)
    allowed = _SPARSITY_ALLOWANCE * estimate.noise * estimate.weights.size
    weights = None
    for l1 in np.abs(gram[:n, n:]).max() * np.logspace(0, -12, 25):
        weights = solve_elastic_net(gram, penalised, l1, l2, weights)
        if np.vdot(weights - dense, gram[:n, :n] @ (weights - dense)) <= allowed:
            return float(l1), weights
    return 0.0, dense
