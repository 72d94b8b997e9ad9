"""What each plot shows. `obj` is a network or a square matrix."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from esnfed_core import checks
from esnfed_core.arrays import Floats, Integers
from esnfed_core.metrics import rmse
from esnfed_core.networks import DeepEchoStateNetwork, EchoStateNetwork
from esnfed_core.networks.base import Network
from esnfed_core.reservoir.spectrum import square
from esnfed_core.viz.charts import Plot, Trace

# Layouts and full spectra take time and memory that grow faster than the nodes.
MAX_PLOTTED_NODES = 5000


def plot_reservoir(
    obj: Any, *, backend: str = "plotly", layout: str = "spring", seed: int = 0, title: str | None = None
) -> Any:
    """The links, with nodes shaded by how many they have."""
    import networkx as nx

    links = _links(obj) != 0
    graph = nx.from_scipy_sparse_array(links + links.T)
    checks.one_of("layout", layout, ("spring", "circular", "kamada_kawai"))
    found = (
        nx.spring_layout(graph, seed=seed) if layout == "spring" else getattr(nx, f"{layout}_layout")(graph)
    )
    places = np.array([found[node] for node in range(len(graph))])
    ends = np.array(graph.edges, int).reshape(-1, 2)
    strokes = np.insert(places[ends], 2, np.nan, axis=1).reshape(-1, 2)
    degrees = links.sum(axis=0) + links.sum(axis=1)
    traces = [
        Trace(strokes[:, 0], strokes[:, 1], "guide"),
        Trace(places[:, 0], places[:, 1], "points", "links", degrees),
    ]
    return Plot(title or f"{len(graph)} nodes, {links.nnz} links", traces, None, is_square=True).draw(backend)


def plot_spectrum(obj: Any, *, backend: str = "plotly", title: str | None = None) -> Any:
    """The eigenvalues, against the unit circle."""
    values = np.linalg.eigvals(_links(obj).toarray())
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 241))
    traces = [
        Trace(circle.real, circle.imag, "guide", "unit circle"),
        Trace(values.real, values.imag, "points", "eigenvalues"),
    ]
    title = title or f"Spectral radius {np.abs(values).max():.3g}"
    return Plot(title, traces, ("real part", "imaginary part"), is_square=True).draw(backend)


def plot_states(
    esn: Network,
    u: ArrayLike,
    *,
    n_neurons: int = 8,
    max_steps: int = 300,
    backend: str = "plotly",
    seed: int = 0,
    title: str | None = None,
) -> Any:
    """Some nodes, chosen at random, over the first steps of u."""
    inputs = checks.table("u", u, esn.n_inputs)[: checks.whole("max_steps", max_steps, 1)]
    states = esn.harvest(inputs)[:, -esn.n_reservoir :]
    nodes = np.random.default_rng(seed).permutation(esn.n_reservoir)[
        : checks.whole("n_neurons", n_neurons, 1)
    ]
    traces = [Trace(np.arange(len(states)), states[:, node], name=f"node {node}") for node in np.sort(nodes)]
    return Plot(title or "Reservoir states", traces, ("step", "state")).draw(backend)


def plot_forecast(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    *,
    backend: str = "plotly",
    washout: int = 0,
    title: str | None = None,
    max_points: int = 2000,
) -> Any:
    """Truth and prediction after the washout. A longer line is thinned, keeping its peaks and troughs."""
    truth = checks.table("y_true", y_true)
    predicted = checks.table("y_pred", y_pred, truth.shape[1], len(truth))
    checks.whole("washout", washout, 0, len(truth) - 1)
    traces = []
    for column in range(truth.shape[1]):
        for name, values in (("actual", truth[:, column]), ("predicted", predicted[:, column])):
            steps = washout + _extremes(values[washout:], checks.whole("max_points", max_points, 2))
            traces.append(
                Trace(steps, values[steps], name=name if truth.shape[1] == 1 else f"{name} {column}")
            )
    title = title or f"RMSE {rmse(truth[washout:], predicted[washout:]):.3g}"
    return Plot(title, traces, ("step", "value")).draw(backend)


def _links(obj: Any) -> Any:
    if isinstance(obj, DeepEchoStateNetwork):
        obj = sparse.block_diag([layer.links for layer in obj.layers])
    links = square("The reservoir", obj.links if isinstance(obj, EchoStateNetwork) else obj)
    checks.whole("The number of nodes to plot", links.shape[0], 1, MAX_PLOTTED_NODES)
    return links


def _extremes(values: Floats, most: int) -> Integers:
    steps = np.arange(len(values))
    if len(values) <= most:
        return steps
    stretches = np.array_split(steps, most // 2)
    return np.unique([[some[values[some].argmin()], some[values[some].argmax()]] for some in stretches])
