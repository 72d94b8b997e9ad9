"""Recurrent weights as SciPy sparse arrays, and per-node settings. Entry (i, j) is the link from j to i."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir.weights import ACTIVATIONS, MAX_NODES, MAX_WEIGHTS

Seed: TypeAlias = int | np.random.Generator | None


def random_reservoir(n: int, density: float = 0.1, rng: Seed = None) -> Any:
    """Erdős–Rényi: each link is there with probability `density`."""
    _check_size(n, checks.within("density", density, 0, 1) * checks.whole("n", n, 1))
    generator = np.random.default_rng(rng)
    # The gaps between links are geometric, so the cost follows the links, not n².
    places = np.array([-1])
    while density and places[-1] < n * n:
        gaps = generator.geometric(density, int(density * n * n * 0.51) + 16)
        places = np.concatenate([places, places[-1] + np.minimum(gaps, n * n + 1).cumsum()])
    return _weighted(n, *np.divmod(places[1 : np.searchsorted(places, n * n)], n), generator)


def small_world_reservoir(n: int, k: int = 6, p: float = 0.1, rng: Seed = None) -> Any:
    """Watts–Strogatz: a circle of nodes tied to their k nearest, each tie moved with probability p."""
    import networkx as nx

    _check_size(n, checks.whole("k", k, 2, checks.whole("n", n, 2)))
    generator = np.random.default_rng(rng)
    graph = nx.watts_strogatz_graph(n, k, checks.within("p", p, 0, 1), int(generator.integers(2**32)))
    return _both_ways(graph, generator)


def scale_free_reservoir(n: int, m: int = 3, rng: Seed = None) -> Any:
    """Barabási–Albert: each new node ties itself to m others, preferring the well connected."""
    import networkx as nx

    _check_size(n, 2 * checks.whole("m", m, 1, checks.whole("n", n, 2) - 1))
    generator = np.random.default_rng(rng)
    return _both_ways(nx.barabasi_albert_graph(n, m, int(generator.integers(2**32))), generator)


def ring_reservoir(n: int, weight: float = 1.0, rng: Seed = None) -> Any:
    """One cycle in which each node feeds the next. Nothing in it is random."""
    _check_size(n, 1)
    nodes = np.arange(n)
    weights = np.full(n, checks.shaped("weight", weight, ()))
    return sparse.csr_array((weights, ((nodes + 1) % n, nodes)), shape=(n, n))


GENERATORS: dict[str, Callable[..., Any]] = {
    "random": random_reservoir,
    "small_world": small_world_reservoir,
    "scale_free": scale_free_reservoir,
    "ring": ring_reservoir,
}


def make_reservoir(kind: str, n: int, rng: Seed = None, **kwargs: Any) -> Any:
    return GENERATORS[checks.one_of("kind", kind, GENERATORS)](n, rng=rng, **kwargs)


def _check_size(n: int, links_per_node: float) -> None:
    if checks.whole("n", n, 1, MAX_NODES) * links_per_node > MAX_WEIGHTS:
        raise EsnfedError(f"{n:,} nodes this dense have over {MAX_WEIGHTS:,} links. Lower the density.")


def _both_ways(graph: Any, generator: np.random.Generator) -> Any:
    ends = np.array(graph.edges).T
    return _weighted(len(graph), ends.ravel(), ends[::-1].ravel(), generator)


def _weighted(n: int, rows: NDArray[Any], columns: NDArray[Any], generator: np.random.Generator) -> Any:
    places = rows.astype(np.int32), columns.astype(np.int32)
    return sparse.csr_array((generator.uniform(-1, 1, len(rows)), places), shape=(n, n))
