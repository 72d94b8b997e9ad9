"""Whatever arrives as a reservoir or a panel is checked before compiled code sees it."""

import numpy as np
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir import Reservoir
from support.reservoirs import random_layer

RNG = np.random.default_rng(0)
RESERVOIR = Reservoir.from_layers([random_layer(RNG, 9, 2), random_layer(RNG, 5, 9, activation="sin")])
INPUTS = RNG.normal(size=(6, 2))


def test_a_saved_reservoir_gives_the_same_states(tmp_path):
    RESERVOIR.save(tmp_path / "reservoir.safetensors")
    loaded = Reservoir.load(tmp_path / "reservoir.safetensors")
    assert np.array_equal(loaded.harvest(INPUTS)[0], RESERVOIR.harvest(INPUTS)[0])


def test_a_reservoir_keeps_no_writable_link_to_its_arrays():
    arrays = {name: array.copy() for name, array in RESERVOIR.to_arrays().items()}
    reservoir = Reservoir.from_arrays(arrays)
    arrays["columns"][:] = 10**9
    assert np.array_equal(reservoir.harvest(INPUTS)[0], RESERVOIR.harvest(INPUTS)[0])
    assert not any(array.flags.writeable for array in reservoir.to_arrays().values())


@pytest.mark.parametrize("name", RESERVOIR.to_arrays())
def test_a_missing_or_misshapen_array_is_refused(name):
    arrays = RESERVOIR.to_arrays()
    good = arrays.pop(name)
    for damage in ({}, {name: good[1:]}, {name: good[None]}, {name: good + 0j}, {name: good.tolist()}):
        with pytest.raises(EsnfedError):
            Reservoir.from_arrays(arrays | damage)


@pytest.mark.parametrize(
    ("name", "at", "value", "message"),
    [
        ("version", 0, 2, "Upgrade"),
        ("n_inputs", 0, -1, "n_inputs"),
        ("n_inputs", 0, 2**40, "n_inputs"),
        ("layer_sizes", 0, 0, "no nodes"),
        ("layer_sizes", 0, 2**63 - 1, "number of nodes"),
        ("row_starts", 0, 1, "rise from 0"),
        ("row_starts", 3, -(2**63), "rise from 0"),
        ("row_starts", -1, 2**40, "number of weights"),
        ("columns", 0, -1, "out of range"),
        ("columns", 0, 17, "out of range"),
        ("columns", 1, 0, "must rise"),
        ("columns", 0, 2**32, "out of range"),
        ("values", 0, np.nan, "NaN"),
        ("bias", 0, np.inf, "infinity"),
        ("leaks", 0, 0.0, "leaking_rate"),
        ("leaks", 0, 1.5, "leaking_rate"),
        ("activations", 0, 5, "activation"),
        ("activations", 0, 256, "activation"),
    ],
)
def test_a_value_out_of_range_is_refused(name, at, value, message):
    damaged = RESERVOIR.to_arrays()[name].astype(type(value))
    damaged[at] = value
    with pytest.raises(EsnfedError, match=message):
        Reservoir.from_arrays(RESERVOIR.to_arrays() | {name: damaged})


@pytest.mark.parametrize(
    "offsets", [[], [0], [1, 6], [0, 7], [0, 4, 2, 6], [0, -1, 6], [0, 2.5, 6], [[0, 6]]]
)
def test_bad_offsets_are_refused(offsets):
    with pytest.raises(EsnfedError, match="offsets"):
        RESERVOIR.harvest(INPUTS, offsets)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RESERVOIR.harvest(INPUTS.T), r"\(rows, 2\)"),
        (lambda: RESERVOIR.harvest(INPUTS, [0, 3, 6], np.zeros((1, 14))), r"\(2, 14\)"),
        (lambda: RESERVOIR.read_out(INPUTS, None, np.ones((16, 1))), "weights"),
        (lambda: RESERVOIR.grams(INPUTS, None, INPUTS[1:], [0] * 6, 1), "6 rows"),
        (lambda: RESERVOIR.grams(INPUTS, None, INPUTS, [1] * 6, 1), "groups"),
        (lambda: RESERVOIR.grams(INPUTS, None, INPUTS * np.nan, [0] * 6, 1), "target is missing"),
        (lambda: RESERVOIR.pooled(INPUTS, [0, 0, 6], "last"), "0 steps"),
        (lambda: RESERVOIR.pooled(INPUTS, [0, 6], "max"), "pool"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(EsnfedError, match=message):
        call()


@pytest.mark.parametrize("offsets", [None, np.array([0, 2, 6], np.uint8)])
def test_read_only_strided_and_unaligned_inputs_work_and_are_left_alone(offsets):
    starts = RNG.random((1 if offsets is None else 2, 14))
    before, expected = starts.copy(), RESERVOIR.harvest(INPUTS, offsets, starts)[0]
    read_only = np.frombuffer(INPUTS.tobytes()).reshape(6, 2)
    unaligned = np.frombuffer(b"0" + INPUTS.tobytes(), offset=1).reshape(6, 2)
    for inputs in (read_only, unaligned, np.asfortranarray(INPUTS), INPUTS.astype(">f8"), INPUTS.tolist()):
        assert np.array_equal(RESERVOIR.harvest(inputs, offsets, starts)[0], expected)
    assert np.array_equal(starts, before)
