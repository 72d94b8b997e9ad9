"""Federating changes nothing but where the sums are made."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import Ridge

from esnfed_core.errors import EsnfedError
from esnfed_simulations import simulate
from support.samples import CREDIT_JOB, NARMA_JOB, SMALL, narma_frame


def test_five_sites_give_the_pooled_model(credit_sample):
    pooled, federated = (simulate(CREDIT_JOB, credit_sample, sites=n).model for n in (1, 5))
    np.testing.assert_allclose(*(m.predict(credit_sample)["p_1"] for m in (pooled, federated)), atol=1e-9)


@pytest.mark.parametrize(
    "reservoir",
    [
        {},
        {"layers": 2, "topology": "small_world"},
        {"activation": "tanh+sin+relu", "leaking_spread": 10.0, "topology": "scale_free"},
        {"topology": "ring", "activation": "sigmoid"},
    ],
)
def test_the_readout_is_scikit_learns_on_the_pooled_states(reservoir):
    frames = [narma_frame(400, seed) for seed in range(3)]
    job = NARMA_JOB | {"task": {"kind": "regress", "washout": 20}, "strategy": {"l2": 0.01}}
    model = simulate(job | {"reservoir": SMALL | reservoir}, frames).model
    harvest = model.members[0].features.reservoir.harvest
    states = [
        harvest(model.scaling.standardised(frame.select("u").to_numpy()))[0][20:, 1:] for frame in frames
    ]
    oracle = Ridge(alpha=0.01).fit(np.vstack(states), np.concatenate([frame["y"][20:] for frame in frames]))
    np.testing.assert_allclose(
        model.predict(frames[0])["prediction"][20:], oracle.predict(states[0]), atol=1e-8
    )


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e6)])
def test_units_do_not_matter(unit, offset):
    frame = narma_frame(900)
    moved = frame.with_columns(pl.col("u", "y") * unit + offset)
    plain = simulate(NARMA_JOB | {"privacy": {"secure_aggregation": False}}, frame, sites=3).model
    masked = simulate(NARMA_JOB, moved, sites=3).model
    back = (masked.predict(moved)["prediction"] - offset) / unit
    assert (back - plain.predict(frame)["prediction"]).abs().max() < 1e-6 * frame["y"].std()


def test_held_out_rows_move_neither_the_scaling_nor_the_validated_model():
    frame = narma_frame(600)
    job = NARMA_JOB | {"validation": {"refit": False}}
    spoiled = frame.with_columns(pl.col("u", "y") * pl.when(pl.col("t") >= 500).then(50).otherwise(1))
    before, after = simulate(job, frame), simulate(job, spoiled)
    assert before.model.predict(frame).equals(after.model.predict(frame))
    assert after.metrics["rmse"] > 10 * before.metrics["rmse"]


def test_a_constant_input_does_no_harm():
    frame = narma_frame(600).with_columns(flat=0.1)
    run = simulate(NARMA_JOB | {"data": NARMA_JOB["data"] | {"inputs": ["u", "flat"]}}, frame, sites=3)
    assert run.metrics["nrmse"] < 0.8


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: frame[:9], "Too few rows"),
        (lambda frame: frame.with_columns(y=1.5), "nothing to learn"),
        (lambda frame: frame.drop("u"), "'u'"),
        (lambda frame: frame.with_columns(u=pl.col("u") / (pl.col("t") - 7)), "'u'"),
    ],
)
def test_bad_data_leaves_an_earlier_result_whole(tmp_path, spoil, message):
    frame = narma_frame(300)
    simulate(NARMA_JOB, frame, tmp_path, sites=3)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(EsnfedError, match=message):
        simulate(NARMA_JOB, spoil(frame), tmp_path, sites=3)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before
