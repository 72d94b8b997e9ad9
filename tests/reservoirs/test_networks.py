import inspect

import esnfed
import numpy as np
import pytest
from reservoirpy import nodes

import esnfed_core
from esnfed_core import DeepEchoStateNetwork, EchoStateNetwork, EsnfedError, interop, topologies
from support.reservoirs import assert_close

RNG = np.random.default_rng(0)
LINKS = topologies.random_reservoir(30, 0.2, rng=0).toarray()
U, Y = RNG.normal(size=(2500, 2)), RNG.normal(size=(2500, 2))


def network(**settings):
    return EchoStateNetwork(2, 2, LINKS, **{"seed": 1, **settings})


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bias": 0.2, "input_scaling": 0.3, "spectral_radius": 0.5, "washout": 7, "activation": "relu"},
        {
            "leaking_rate": topologies.leaking_rates(30, rng=0),
            "activation": topologies.mixed_activations(30, rng=0),
        },
        {"activation": np.arctan, "input_weights": RNG.normal(size=(30, 3))},
    ],
)
def test_the_same_arguments_give_esnfeds_results(settings):
    settings = {"seed": 1, "ridge": 0.1, **settings}
    ours, theirs = network(**settings), esnfed.EchoStateNetwork(2, 2, LINKS, use_numba=False, **settings)
    start = RNG.random(30)
    assert_close(ours.W, theirs.W)
    assert_close(ours.harvest(U, start), theirs.harvest(U, start))
    for mine, expected in zip(ours.local_statistics(U, Y), theirs.local_statistics(U, Y), strict=True):
        assert_close(mine, expected)
    assert_close(ours.fit(U, Y).predict(U), theirs.fit(U, Y).predict(U), 1e-9)


@pytest.mark.parametrize("activation", ["tanh", ["sin", np.arctan]])
def test_deep_networks_give_esnfeds_results(activation):
    arguments = 2, 2, [LINKS, LINKS[:20, :20]], [0.9, 0.5], 0.7, activation, [1.0, 0.2], 0.1, 10, 1.0, 3
    ours, theirs = DeepEchoStateNetwork(*arguments), esnfed.DeepEchoStateNetwork(*arguments)
    assert_close(ours.harvest(U[:300]), theirs.harvest(U[:300]))
    assert_close(ours.fit(U[:300], Y[:300]).W_out, theirs.fit(U[:300], Y[:300]).W_out, 1e-9)


def test_a_reservoir_of_zeros_is_esnfeds():
    ours, theirs = (each.EchoStateNetwork(2, 2, np.zeros((5, 5)), seed=0) for each in (esnfed_core, esnfed))
    assert_close(ours.harvest(U[:20]), theirs.harvest(U[:20]))


@pytest.mark.parametrize(
    "module", ["", "classification", "streaming", "metrics", "topologies", "interop", "viz"]
)
def test_names_and_argument_order_are_esnfeds(module):
    theirs, ours = (getattr(package, module, package) for package in (esnfed, esnfed_core))
    federated = {"federated_classifier", "ensemble_classify"}
    names = [
        name
        for name, value in vars(theirs).items()
        if callable(value)
        and value.__module__.startswith(theirs.__name__)
        and name[0] != "_"
        and name not in federated
    ]
    assert names
    for name in names:
        wanted = [
            p
            for p in inspect.signature(getattr(theirs, name)).parameters.values()
            if p.name not in ("sparse", "use_numba")
        ]
        offered = list(inspect.signature(getattr(ours, name)).parameters.values())
        for want, offer in zip(wanted, offered[: len(wanted)], strict=True):
            assert (offer.name, offer.kind) == (want.name, want.kind), name
            assert offer.default == want.default or (module, want.name) == ("interop", "n_inputs"), name


@pytest.mark.parametrize("activation", ["tanh", np.arctan])
def test_predicting_in_two_halves_with_the_state_carried_over(activation):
    fitted = network(activation=activation).fit(U, Y)
    first, state = fitted.run(U[:50])
    assert_close(np.vstack([first, fitted.predict(U[50:100], state)]), fitted.predict(U[:100]))


@pytest.mark.parametrize("activation", ["tanh", np.tanh])
def test_generate_carries_a_wave_on(activation):
    wave = np.column_stack([np.sin(np.arange(900) / 5), np.cos(np.arange(900) / 5)])
    fitted = network(activation=activation, spectral_radius=0.5).fit(wave[:699], wave[1:700])
    generated = fitted.generate(wave[:700], 200)
    assert_close(generated, wave[700:], 1e-3)
    assert_close(fitted.predict(np.vstack([wave[:700], generated[:-1]]))[699:], generated, 1e-10)


@pytest.mark.parametrize("length", [10, 2500])
def test_float32_states_are_the_float64_ones_rounded(length):
    features = network(dtype=np.float32).harvest(U[:length])
    assert features.dtype == np.float32
    assert np.array_equal(features, network().harvest(U[:length]).astype(np.float32))


def test_a_flat_series_is_one_input():
    single = EchoStateNetwork(1, 1, LINKS, seed=0)
    assert single.fit(U[:, 0], Y[:, 0]).predict(U[:9, 0].tolist()).shape == (9, 1)


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.3, "sr": 1.1, "bias": 0.2, "input_scaling": 0.5},
        {"lr": np.linspace(0.1, 1, 40), "bias": np.linspace(-1, 1, 40), "activation": "sigmoid"},
        {"sr": 0.5, "activation": "relu", "rc_connectivity": 1.0, "input_connectivity": 1.0},
        {"sr": 0.5, "activation": "softplus"},
    ],
)
def test_an_imported_reservoir_has_reservoirpys_states(settings):
    node = nodes.Reservoir(40, seed=0, **settings)
    imported = interop.to_esn(node, n_inputs=2)
    assert_close(imported.harvest(U[:200])[:, 3:], node.run(U[:200]))
    assert imported.is_compiled == (settings.get("activation") != "softplus")
    assert_close(interop.reservoir_matrix(node), imported.W)


def with_gap(rows):
    spoiled = U[:rows].copy()
    spoiled[3, 1] = np.inf
    return spoiled


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: network(leaking_rate=5), "leaking_rate.*5"),
        (lambda: network(leaking_rate=[0.5, 0.5]), "leaking_rate.*30 nodes"),
        (lambda: network(activation="swish"), "activation.*swish"),
        (lambda: network(activation=np.sum).harvest(U), "a value per node"),
        (lambda: network(spectral_radius=-1), "spectral_radius.*-1"),
        (lambda: network(dtype=int), "dtype"),
        (lambda: network(input_weights=np.ones((30, 2))), r"input_weights.*\(30, 3\)"),
        (lambda: network().harvest(np.ones(10)), r"\(steps, 2\).*\(10,\)"),
        (lambda: network().harvest(U.T), "Transpose"),
        (lambda: network().harvest(U[:0]), "empty"),
        (lambda: network().harvest([["a", "b"]]), "real numbers"),
        (lambda: network().harvest(with_gap(9)), r"infinity.*\[3, 1\]"),
        (lambda: network().fit(with_gap(2500), Y), r"infinity.*\[3, 1\]"),
        (lambda: network().harvest(U[:1], np.zeros(29)), r"x0.*\(30,\)"),
        (lambda: network().harvest(U[:1], np.full(30, np.nan)), "NaN"),
        (lambda: network().fit(U[:50], Y[:50]), "washout=100.*50 steps"),
        (lambda: network().fit(U, Y[1:]), r"y must have shape \(2500, 2\)"),
        (lambda: network().predict(U), "fit"),
        (lambda: network(activation="identity", spectral_radius=3).harvest(U), "blew up"),
        (lambda: network().set_readout(np.full((33, 2), 9.0)).generate(U, 900), "blew up.*step"),
        (lambda: EchoStateNetwork(2, 1, LINKS).generate(U, 5), "n_outputs"),
        (lambda: setattr(network(), "leaking_rate", 0.1), "cannot change"),
        (lambda: network(activation=np.tanh).to_reservoir(), "callable"),
        (lambda: EchoStateNetwork(1, 1, LINKS[1:]), "square"),
        (lambda: EchoStateNetwork(1, 1, topologies.random_reservoir(10, 0.02, rng=0)), "Raise the density"),
        (lambda: DeepEchoStateNetwork(1, 1, [LINKS], [0.9, 0.5]), "2 values for 1 layers"),
        (lambda: interop.to_esn(nodes.ES2N(10)), "ES2N"),
        (lambda: interop.to_esn(nodes.Reservoir(10, input_dim=2), n_inputs=3), "takes 2 inputs"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(EsnfedError, match=message):
        call()
