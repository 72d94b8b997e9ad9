import esnfed
import numpy as np
import pytest
from scipy import sparse

from esnfed_core import EchoStateNetwork, topologies
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir.spectrum import spectral_radius


@pytest.mark.parametrize("kind", topologies.GENERATORS)
def test_one_seed_gives_identical_weights(kind):
    first, again, other = (
        EchoStateNetwork(1, 1, topologies.make_reservoir(kind, 300, seed)).W for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("density", [0, 0.03, 0.5, 1])
def test_random_links_fall_evenly_off_the_diagonal(density):
    links = topologies.random_reservoir(400, density, rng=0).toarray() != 0
    assert not links.diagonal().any()
    for half in (links[:200], links[200:], links[:, :200]):
        assert half.mean() == pytest.approx(density, rel=0.07)


@pytest.mark.parametrize(
    "links",
    [
        topologies.random_reservoir(500, 0.02, 0),
        topologies.random_reservoir(300, 0.005, 1),
        topologies.small_world_reservoir(300, rng=0),
        topologies.scale_free_reservoir(300, 1, rng=0),
        topologies.ring_reservoir(300, 0.5, 0),
        topologies.ring_reservoir(300, rng=1) + topologies.random_reservoir(300, 3e-5, 1),
        sparse.diags_array(np.linspace(-2, 1, 200)).tocsr(),
        sparse.csr_array(np.triu(np.ones((200, 200)), 1)),
    ],
)
def test_the_spectral_radius_is_the_dense_one(links):
    assert spectral_radius(links) == pytest.approx(np.abs(np.linalg.eigvals(links.toarray())).max(), rel=1e-9)


def test_graph_metrics_are_esnfeds():
    graphs = [topologies.make_reservoir(kind, 40, 0) for kind in topologies.GENERATORS]
    for links in (*graphs, sparse.block_diag([graphs[0], np.eye(2)])):
        expected = esnfed.topologies.graph_metrics(links.toarray())
        assert topologies.graph_metrics(links) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("kind", ["uniform", "log_uniform", "layered", "constant"])
def test_leaking_rates_are_esnfeds(kind):
    np.testing.assert_allclose(
        topologies.leaking_rates(20, kind, rng=3), esnfed.topologies.leaking_rates(20, kind, rng=3)
    )


def test_activations_are_mixed_in_proportion():
    names = topologies.mixed_activations(2000, ("tanh", "relu"), (3, 1), rng=0)
    assert set(names) == {"tanh", "relu"}
    assert np.mean(names == "tanh") == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: topologies.random_reservoir(10, 1.5), r"density.*1\.5"),
        (lambda: topologies.random_reservoir(40_000, 0.5), "Lower the density"),
        (lambda: topologies.random_reservoir(0), "n must"),
        (lambda: topologies.small_world_reservoir(4, 6), "k must"),
        (lambda: topologies.scale_free_reservoir(3, 3), "m must"),
        (lambda: topologies.make_reservoir("star", 9), "ring"),
        (lambda: topologies.leaking_rates(5, low=0.9, high=0.2), "low"),
        (lambda: topologies.mixed_activations(5, ["swish"]), "swish"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(EsnfedError, match=message):
        call()
