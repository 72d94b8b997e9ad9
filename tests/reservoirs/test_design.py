import numpy as np
import pytest
from scipy import sparse

from esnfed_core import EchoStateNetwork, topologies
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir.settings import ReservoirSettings, _unit_links


def weights_of(reservoir):
    arrays = reservoir.to_arrays()
    shape = reservoir.size, reservoir.n_features
    return sparse.csr_array((arrays["values"], arrays["columns"], arrays["row_starts"]), shape)


def test_lists_multiply_and_the_job_outranks_the_defaults():
    settings = ReservoirSettings(size=[10, 20, 10], seed=4)
    candidates = settings.candidates({"size": 99, "input_scaling": [0.1, 0.2]})
    chosen = [(c["size"], c["input_scaling"], c["seed"]) for c in (one.chosen() for one in candidates)]
    assert chosen == [(10, 0.1, 4), (10, 0.2, 4), (20, 0.1, 4), (20, 0.2, 4)]
    for each in (settings, *candidates):
        assert ReservoirSettings.model_validate(each.model_dump(mode="json")) == each


@pytest.mark.parametrize("topology", topologies.GENERATORS)
def test_the_weights_are_what_the_job_asked_for_every_time(topology):
    settings = ReservoirSettings(
        size=150, topology=topology, spectral_radius=0.7, input_scaling=0.01, bias_scaling=0.4
    )
    weights = weights_of(settings.build(3)).toarray()
    assert np.abs(np.linalg.eigvals(weights[:, 4:])).max() == pytest.approx(0.7, rel=1e-9)
    assert 0.009 < np.abs(weights[:, 1:4]).max() <= 0.01
    assert 0.35 < np.abs(weights[:, 0]).max() <= 0.4
    _unit_links.cache_clear()
    assert np.array_equal(weights_of(settings.build(3)).toarray(), weights)


@pytest.mark.parametrize(("size", "layers"), [(50, 1), (2000, 1), (300, 3)])
def test_a_node_has_10_to_20_weights_at_any_size(size, layers):
    reservoir = ReservoirSettings(size=size, layers=layers).build(2)
    assert reservoir.size == size * layers
    assert 10 <= reservoir.n_weights / reservoir.size <= 20


def test_nodes_can_differ():
    arrays = (
        ReservoirSettings(activation="tanh+sin", leaking_rate=0.8, leaking_spread=10).build(1).to_arrays()
    )
    assert np.bincount(arrays["activations"]).tolist() == [100, 0, 0, 100]
    assert 0.08 <= arrays["leaks"].min() < 0.1 < 0.7 < arrays["leaks"].max() <= 0.8


def test_nodes_that_hear_few_inputs_share_them_out_evenly():
    heard = weights_of(ReservoirSettings(size=20, inputs_per_node=2).build(5)).toarray()[:, 1:6] != 0
    assert (set(heard.sum(axis=1)), set(heard.sum(axis=0))) == ({2}, {8})


def test_a_job_can_name_a_saved_reservoir(tmp_path):
    network, path = EchoStateNetwork(2, 1, topologies.ring_reservoir(12)), tmp_path / "ring.safetensors"
    network.to_reservoir().save(path)
    [settings] = ReservoirSettings(file=str(path)).candidates({"size": [1, 2]})
    assert np.array_equal(settings.build(2).harvest(np.eye(2))[0], network.harvest(np.eye(2)))
    with pytest.raises(EsnfedError, match="takes 2 inputs"):
        settings.build(3)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"leaking_rate": 5}, "leaking_rate.*5"),
        ({"size": []}, "size.*has 0"),
        ({"size": True}, "size"),
        ({"size": 10**9}, "size.*20000"),
        ({"size": 15_000, "layers": 2}, "30,000"),
        ({"size": 20_000, "density": 0.5}, "Lower the density"),
        ({"activation": "tanh+swish"}, "swish"),
        ({"seed": list(range(20)), "size": list(range(20, 40))}, "400 combinations"),
        ({"file": "a", "size": 5}, "size cannot apply"),
        ({"size": 10, "density": 0.02}, "Raise the density"),
    ],
)
def test_bad_settings_are_named(table, message):
    with pytest.raises(EsnfedError, match=message):
        ReservoirSettings.parse(table, "job.toml").build(1)
