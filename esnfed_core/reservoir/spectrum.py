"""The spectral radius of a sparse matrix, without making a large one dense."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from esnfed_core import checks
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir.weights import MAX_NODES

_DENSE_UP_TO, _DENSE_AT_MOST = 128, 1500
# A random matrix's largest eigenvalues differ by a fraction of a percent. This power spreads them out.
_POWER = 16
_RESTARTS = 40
_GROWTH_STEPS = 20_000


def square(name: str, matrix: Any) -> Any:
    """A float64 CSR copy of a dense or sparse matrix."""
    given = matrix if sparse.issparse(matrix) else checks.numbers(name, matrix)
    if given.ndim != 2 or given.shape[0] != given.shape[1]:
        raise EsnfedError(f"{name} must be a square matrix, but has shape {given.shape}.")
    checks.whole(f"The number of nodes in {name}", given.shape[0], 1, MAX_NODES)
    links = sparse.csr_array(given, copy=True)
    links.data = checks.finite(name, links.data)
    links.sum_duplicates()
    links.eliminate_zeros()
    return links


def rescaled(links: Any, radius: float) -> Any:
    if checks.within("spectral_radius", radius, 0) == 0:
        return links * 0.0
    current = spectral_radius(links)
    if current == 0:
        raise EsnfedError(
            f"This reservoir of {links.shape[0]} nodes and {links.nnz} links has no cycle, so its spectral "
            f"radius is 0 and cannot be scaled to {radius:g}. Raise the density or the size."
        )
    return links * (radius / current)


def spectral_radius(links: Any) -> float:
    """The largest over the strongly connected parts, whose eigenvalues are the matrix's own."""
    _, parts = csgraph.connected_components(links, connection="strong")
    radius = float(np.abs(links.diagonal()[np.bincount(parts)[parts] == 1]).max(initial=0))
    for part in np.flatnonzero(np.bincount(parts) > 1):
        nodes = np.flatnonzero(parts == part)
        radius = max(radius, _connected_radius(links if len(nodes) == len(parts) else links[nodes][:, nodes]))
    return radius


def _connected_radius(links: Any) -> float:
    size = links.shape[0]
    if links.nnz == size:  # A ring: its eigenvalues all have the same modulus.
        return float(np.exp(np.log(np.abs(links.data)).mean()))
    if size <= _DENSE_UP_TO:
        return _dense_radius(links)
    scale, start = _growth(links, np.random.default_rng(0).standard_normal(size), 4 * _POWER)
    if scale == 0:
        return 0.0
    unit = links / scale

    def power(vector: Any) -> Any:
        for _ in range(_POWER):
            vector = unit @ vector
        return vector

    operator = linalg.LinearOperator(links.shape, power, dtype=float)
    try:
        values = linalg.eigs(
            operator, 2, v0=start, ncv=30, tol=1e-11, maxiter=_RESTARTS, return_eigenvectors=False, rng=0
        )
    except linalg.ArpackError:  # No eigenvalue stands out, as in a ring with a few chords.
        return _dense_radius(links) if size <= _DENSE_AT_MOST else _growth(links, start, _GROWTH_STEPS)[0]
    return float(scale * np.abs(values).max() ** (1 / _POWER))


def _dense_radius(links: Any) -> float:
    return float(np.abs(np.linalg.eigvals(links.toarray())).max())


def _growth(links: Any, vector: Any, steps: int) -> tuple[float, Any]:
    """The mean growth per step over the later half of a power iteration, and where that ends."""
    norms = []
    for _ in range(steps):
        vector = links @ vector
        norms.append(np.abs(vector).max())
        if norms[-1] == 0:
            return 0.0, vector
        vector /= norms[-1]
    return float(np.exp(np.log(norms[steps // 2 :]).mean())), vector
