"""Recurrent weights as SciPy sparse arrays, and per-node settings. Entry (i, j) is the link from j to i."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse import csgraph

from esnfed_core import checks
from esnfed_core.arrays import Floats, Seed
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir.spectrum import square
from esnfed_core.reservoir.weights import ACTIVATIONS, MAX_NODES, MAX_WEIGHTS


def random_reservoir(n: int, density: float = 0.1, rng: Seed = None) -> Any:
    """Erdős–Rényi: each link between two nodes is there with probability `density`."""
    _check_size(n, checks.within("density", density, 0, 1) * checks.whole("n", n, 1))
    generator = np.random.default_rng(rng)
    # The gaps between links are geometric, so the cost follows the links, not n².
    places, possible = np.array([-1]), n * (n - 1)
    while density and places[-1] < possible:
        gaps = generator.geometric(density, int(density * possible * 0.51) + 16)
        places = np.concatenate([places, places[-1] + np.minimum(gaps, possible + 1).cumsum()])
    rows, columns = np.divmod(places[1 : np.searchsorted(places, possible)], max(n - 1, 1))
    return _weighted(n, rows, columns + (columns >= rows), generator)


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
    """One cycle in which each node feeds the next, by ±weight."""
    _check_size(n, 1)
    nodes = np.arange(n)
    weights = np.random.default_rng(rng).choice([-1.0, 1.0], n) * checks.shaped("weight", weight, ())
    return sparse.csr_array((weights, ((nodes + 1) % n, nodes)), shape=(n, n))


GENERATORS: dict[str, Callable[..., Any]] = {
    "random": random_reservoir,
    "small_world": small_world_reservoir,
    "scale_free": scale_free_reservoir,
    "ring": ring_reservoir,
}


def make_reservoir(kind: str, n: int, rng: Seed = None, **kwargs: Any) -> Any:
    return GENERATORS[checks.one_of("kind", kind, GENERATORS)](n, rng=rng, **kwargs)


def graph_metrics(W: Any) -> dict[str, float]:
    """Only n_edges and density heed a link's direction. The path length is NaN if disconnected."""
    import networkx as nx

    links = abs(square("W", W))
    n = links.shape[0]
    graph, pairs = nx.from_scipy_sparse_array(links + links.T), max(n * (n - 1), 1)
    path_length = np.nan
    if nx.is_connected(graph):
        sources = np.array_split(np.arange(n), n * n // 2**22 + 1)
        distances = (csgraph.dijkstra(links, False, some, unweighted=True).sum() for some in sources)
        path_length = float(sum(distances)) / pairs
    return {
        "n_nodes": n,
        "n_edges": links.nnz,
        "density": links.nnz / pairs,
        "mean_degree": 2 * graph.number_of_edges() / n,
        "clustering": nx.average_clustering(graph),
        "avg_path_length": path_length,
    }


def leaking_rates(
    n: int, kind: str = "uniform", low: float = 0.1, high: float = 1.0, n_layers: int = 3, rng: Seed = None
) -> Floats:
    """A rate per node. "layered" steps from high to low in `n_layers` blocks; "constant" is all high."""
    checks.whole("n", n, 1, MAX_NODES)
    checks.one_of("kind", kind, ("uniform", "log_uniform", "layered", "constant"))
    checks.positive("high", high, 1)
    if kind == "constant":
        return np.full(n, float(high))
    checks.positive("low", low, high)
    if kind == "layered":
        rates = np.linspace(high, low, checks.whole("n_layers", n_layers, 1, MAX_NODES))
        return rates[np.arange(n) * n_layers // n].astype(np.float64)
    shares = np.random.default_rng(rng).random(n)
    return low + (high - low) * shares if kind == "uniform" else low * (high / low) ** shares


def mixed_activations(
    n: int,
    types: Sequence[str] = ("tanh", "sigmoid", "sin"),
    weights: ArrayLike | None = None,
    rng: Seed = None,
) -> NDArray[np.str_]:
    """A name per node, drawn from `types` in proportion to `weights`."""
    names = [checks.one_of("Each of types", name, ACTIVATIONS) for name in types]
    shares = np.ones(len(names)) if weights is None else checks.shaped("weights", weights, (len(names),))
    if (shares < 0).any() or not shares.any():
        raise EsnfedError(f"weights must be at least 0, with one above 0, but are {shares.tolist()}.")
    return np.random.default_rng(rng).choice(
        names, checks.whole("n", n, 1, MAX_NODES), p=shares / shares.sum()
    )


def _check_size(n: int, links_per_node: float) -> None:
    if checks.whole("n", n, 1, MAX_NODES) * links_per_node > MAX_WEIGHTS:
        raise EsnfedError(f"{n:,} nodes this dense have over {MAX_WEIGHTS:,} links. Lower the density.")


def _both_ways(graph: Any, generator: np.random.Generator) -> Any:
    ends = np.array(graph.edges).T
    return _weighted(len(graph), ends.ravel(), ends[::-1].ravel(), generator)


def _weighted(n: int, rows: NDArray[Any], columns: NDArray[Any], generator: np.random.Generator) -> Any:
    places = rows.astype(np.int32), columns.astype(np.int32)
    return sparse.csr_array((generator.uniform(-1, 1, len(rows)), places), shape=(n, n))
