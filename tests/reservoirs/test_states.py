"""Speed never changes the answer."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir import Layer, Reservoir, grams_of
from esnfed_core.reservoir.sweep import Sweep
from support.reservoirs import FUNCTIONS, assert_close, plain_features, random_layer, random_panel


def assert_every_method_agrees(layers, inputs, offsets, rng, n_targets=2):
    reservoir = Reservoir.from_layers(layers, 0.7)
    spans = list(pairwise([0, len(inputs)] if offsets is None else offsets))
    starts = rng.uniform(-0.5, 0.5, (len(spans), reservoir.size))
    each = [plain_features(layers, inputs[a:b], x, 0.7) for (a, b), x in zip(spans, starts, strict=True)]
    expected, ends = np.vstack(each), np.array([z[-1, -reservoir.size :] for z in each])

    features, end_states = reservoir.harvest(inputs, offsets, starts)
    assert_close(features, expected)
    assert_close(end_states, ends)

    rows, blocks = map(np.concatenate, zip(*reservoir.blocks(inputs, offsets, starts), strict=True))
    assert np.array_equal(np.sort(rows), np.arange(len(inputs)))
    assert_close(blocks, expected[rows])

    weights = rng.normal(size=(reservoir.n_features, n_targets))
    outputs, end_states = reservoir.read_out(inputs, offsets, weights, starts)
    assert_close(outputs, expected @ weights)
    assert_close(end_states, ends)

    targets, groups = rng.normal(size=(len(inputs), n_targets)), rng.integers(-1, 2, len(inputs))
    targets[groups < 0] = np.nan
    joined = np.hstack([expected, targets])
    grams = np.array([joined[groups == group].T @ joined[groups == group] for group in range(3)])
    assert_close(reservoir.grams(inputs, offsets, targets, groups, 3, starts), grams)
    assert_close(grams_of(expected, targets, groups, 3), grams)

    each = [plain_features(layers, inputs[a:b], None, 0.7) for a, b in spans]
    last, mean = np.array([z[-1] for z in each]), np.array([z.mean(axis=0) for z in each])
    for pool, pooled in {"last": last, "mean": mean, "both": np.hstack([last, mean[:, 1:]])}.items():
        assert_close(reservoir.pooled(inputs, offsets, pool), pooled)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    sizes=st.lists(st.integers(1, 45), min_size=1, max_size=3),
    n_inputs=st.integers(0, 9),
    lengths=st.lists(st.integers(1, 25), min_size=1, max_size=20),
    names=st.lists(st.sampled_from(list(FUNCTIONS)), min_size=1, unique=True),
    density=st.sampled_from([0, 0.05, 0.4, 1]),
    seed=st.integers(0, 2**32),
)
def test_any_reservoir_matches_a_plain_loop(sizes, n_inputs, lengths, names, density, seed):
    rng = np.random.default_rng(seed)
    layers = [
        random_layer(
            rng,
            size,
            width,
            density=density,
            leak=rng.uniform(0.1, 1, size),
            activation=rng.choice(names, size),
        )
        for width, size in pairwise([n_inputs, *sizes])
    ]
    assert_every_method_agrees(layers, *random_panel(rng, lengths, n_inputs), rng)


@pytest.mark.parametrize("length", [1023, 1024, 1500, 6001])
def test_a_series_cut_into_lanes(length):
    rng = np.random.default_rng(length)
    assert_every_method_agrees([random_layer(rng, 30, 2, leak=0.3)], rng.normal(size=(length, 2)), None, rng)


def test_long_histories_among_short_ones_with_50_inputs_and_20_targets():
    rng = np.random.default_rng(0)
    inputs, offsets = random_panel(rng, [3, 9000, 1, 700, *[5] * 300, 8200], 50)
    assert_every_method_agrees([random_layer(rng, 170, 50, density=0.05)], inputs, offsets, rng, n_targets=20)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_activations_are_right_to_rounding_over_their_range(name):
    drives = np.concatenate(
        [np.linspace(-30, 30, 4001), np.logspace(-300, 2.8, 500), -np.logspace(-300, 2.8, 500)]
    )
    reservoir = Reservoir.from_layers([Layer(np.zeros((1, 1)), np.ones((1, 1)), np.zeros(1), 1.0, name)])
    states = reservoir.harvest(drives[:, None], np.arange(len(drives) + 1))[1][:, 0]
    floor = 3e-16 if name in ("sigmoid", "sin") else 0
    np.testing.assert_allclose(states, FUNCTIONS[name](drives), rtol=1e-15, atol=floor)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "sin"])
def test_bounded_activations_stay_bounded_on_huge_inputs(name):
    reservoir = Reservoir.from_layers(
        [Layer(np.zeros((2, 2)), np.array([[1.0], [-1]]), np.zeros(2), 1.0, name)]
    )
    assert np.abs(reservoir.harvest(np.logspace(0, 300, 900)[:, None])[0][:, 2:]).max() <= 1 + 1e-15


def test_reservoirs_that_do_not_forget_are_still_right():
    rng = np.random.default_rng(1)
    ring = Layer(np.roll(np.eye(20), 1, axis=0), rng.uniform(-1e-3, 1e-3, (20, 1)), np.zeros(20))
    for layer in (ring, random_layer(rng, 20, 1, leak=0.001)):
        assert_every_method_agrees([layer], rng.normal(size=(3000, 1)), None, rng)


def test_a_memory_that_starts_late_tears_the_seams_and_is_mended(monkeypatch):
    # A latch: strong inputs wipe it, so the start of the series promises forgetting; then they fall silent.
    latch = Layer(np.array([[3.0]]), np.ones((1, 1)), np.zeros(1))
    inputs = np.concatenate([np.full(200, 50.0), np.zeros(4000), [-50], np.zeros(4500)])[:, None]
    mended, mend = [], Sweep._mend
    monkeypatch.setattr(Sweep, "_mend", lambda sweep: mended.append(mend(sweep)) or mended[-1])
    assert_every_method_agrees([latch], inputs, None, np.random.default_rng(0))
    assert all(mended) and len(mended) == 7


def chaotic_reservoir(rng):
    return Reservoir.from_layers(
        [random_layer(rng, 60, 1, norm=8, leak=1.0)._replace(bias_weights=np.zeros(60))]
    )


def test_a_chaotic_reservoir_gives_the_same_bits_however_it_is_run():
    rng = np.random.default_rng(2)
    reservoir, inputs = chaotic_reservoir(rng), rng.normal(size=(3000, 1)) / 10
    features = reservoir.harvest(inputs)[0]
    nudged = reservoir.harvest(inputs, None, np.full((1, 60), 1e-12))[0]
    assert np.abs(features - nudged).max() > 1, "it should be chaotic"
    state, parts = None, []
    for part in np.array_split(inputs, 30):
        block, state = reservoir.harvest(part, None, state)
        parts.append(block)
    assert np.array_equal(np.vstack(parts), features)


@pytest.mark.parametrize("chaotic", [False, True])
@pytest.mark.parametrize("length", [40, 9000])
def test_an_entity_does_not_depend_on_the_others_by_one_bit(chaotic, length):
    rng = np.random.default_rng(3)
    reservoir = chaotic_reservoir(rng) if chaotic else Reservoir.from_layers([random_layer(rng, 60, 1)])
    own = rng.normal(size=(length, 1)) / 10
    alone = reservoir.harvest(own, [0, length])[0], reservoir.pooled(own, [0, length], "both")[0]
    for others in ([7], [20, 10_000], [50] * 30):
        inputs, offsets = random_panel(rng, [*others, length], 1)
        inputs *= 1e6
        inputs[-length:] = own
        assert np.array_equal(reservoir.harvest(inputs, offsets)[0][-length:], alone[0])
        assert np.array_equal(reservoir.pooled(inputs, offsets, "both")[-1], alone[1])


def test_later_rows_change_no_earlier_state():
    rng = np.random.default_rng(4)
    reservoir, inputs = Reservoir.from_layers([random_layer(rng, 40, 2)]), rng.normal(size=(20_000, 2))
    edited = np.vstack([inputs[:12_345], rng.normal(size=(30_000, 2)) * 100])
    assert_close(reservoir.harvest(edited)[0][:12_345], reservoir.harvest(inputs)[0][:12_345], 1e-13)


def test_callers_on_several_threads_get_the_same_bits(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    rng = np.random.default_rng(5)
    reservoir = Reservoir.from_layers([random_layer(rng, 80, 2)])
    inputs, offsets = random_panel(rng, [20_000, *[9] * 1000], 2)
    groups = np.arange(len(inputs)) // 10_000
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: reservoir.grams(inputs, offsets, inputs, groups, 3), range(8)))
    assert all(np.array_equal(result, results[0]) for result in results)
    assert_close(results[0], grams_of(reservoir.harvest(inputs, offsets)[0], inputs, groups, 3))


def test_empty_entities_keep_their_state_and_empty_panels_give_nothing():
    rng = np.random.default_rng(6)
    reservoir, starts = Reservoir.from_layers([random_layer(rng, 5, 1)]), rng.random((3, 5))
    ends = reservoir.harvest(np.ones((2, 1)), [0, 0, 2, 2], starts)[1]
    assert np.array_equal(ends[[0, 2]], starts[[0, 2]])
    nothing = np.empty((0, 1))
    assert reservoir.harvest(nothing, [0])[0].shape == reservoir.pooled(nothing, [0], "mean").shape == (0, 7)
    assert not reservoir.grams(nothing, [0], nothing, np.empty(0, int), 2).any()
    assert not list(reservoir.blocks(nothing, [0]))


@pytest.mark.parametrize("length", [1000, 5000])
def test_states_that_blow_up_are_an_error(length):
    reservoir = Reservoir.from_layers([Layer(np.array([[3.0]]), np.ones((1, 1)), np.zeros(1), 1.0, "relu")])
    with pytest.raises(EsnfedError, match=r"blew up.*spectral_radius"):
        reservoir.harvest(np.ones((length, 1)))
