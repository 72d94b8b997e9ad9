"""Reasons and curves, on causes that were planted."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from esnfed_core.errors import EsnfedError
from esnfed_core.models import effects
from esnfed_core.models.effects import curves
from esnfed_simulations import simulate
from support.private import private_job, table_for
from support.samples import NARMA_JOB, narma_frame

N, LENGTH = 5000, 6
INPUTS = ["noise", "debt", "arrears", "cash"]
JOB = {
    "data": {
        "time": "t",
        "entity": "id",
        "inputs": INPUTS,
        "categories": {"sector": ["oil", "food"]},
        "target": "y",
    },
    "task": {"kind": "classify"},
    "strategy": {"name": "logistic"},
}


@pytest.fixture(scope="module")
def planted():
    """Debt is high now, arrears were high three rows ago, cash is always low, or the sector is oil."""
    rng = np.random.default_rng(0)
    values, causes = (
        rng.normal(size=(N, LENGTH, 4)),
        rng.choice(["", "debt", "arrears", "cash", "sector"], N, p=[0.6] + [0.1] * 4),
    )
    values[causes == "debt", -1, 1] += 5
    values[causes == "arrears", -4, 2] += 6
    values[causes == "cash", :, 3] -= 2
    labels = rng.random(N) < expit(4 * (causes != "") - 3)
    each = {
        "id": np.arange(N),
        "sector": np.where(causes == "sector", "oil", "food"),
        "y": labels.astype(int),
    }
    frame = pl.DataFrame(values.reshape(-1, 4), INPUTS).with_columns(
        t=np.tile(np.arange(LENGTH), N),
        **{name: pl.Series(column.repeat(LENGTH)) for name, column in each.items()},
    )
    return simulate(JOB | {"federation": {"deliver": False}}, frame, sites=3).model, frame, causes


@pytest.mark.parametrize("cause", ["debt", "arrears", "cash", "sector"])
def test_the_planted_cause_comes_first(planted, cause):
    model, frame, causes = planted
    scores = model.predict(frame, reasons=2).sort(pl.col("id").cast(int))
    assert (scores["reason_1"].filter(causes == cause) == cause).mean() > 0.9
    assert (scores["reason_1"] != scores["reason_2"]).all()
    assert scores.drop("reason_1", "reason_2").equals(model.predict(frame).sort(pl.col("id").cast(int)))


def test_inputs_that_share_a_run_of_the_reservoir_keep_their_reasons(planted, monkeypatch):
    model, frame, causes = planted
    monkeypatch.setattr(effects, "_MOST_RUNS", 2)
    first = model.predict(frame, reasons=1).sort(pl.col("id").cast(int))["reason_1"].to_numpy()
    assert (first == causes)[causes != ""].mean() > 0.95


@pytest.mark.parametrize("task", ["classify", "three classes"])
@pytest.mark.parametrize("tables", [{"epsilon": 8.0}, {"strategy": {"name": "ensemble"}}])
def test_other_kinds_of_readout_give_reasons(task, tables):
    """The label follows a, so the highest values of a are the reason for the last class."""
    job = private_job(task, epsilon=8.0)
    frame = table_for(job, 10_000)
    if "strategy" in tables:
        job = job.model_dump(include={"data", "task", "reservoir"}, exclude_unset=True) | tables
    model = simulate(job, frame, sites=3).model
    scores = model.predict(frame, reasons=1).with_columns(pl.col("id").cast(int))
    assert (scores.join(frame.filter(pl.col("a") > 1.5, t=4), on="id")["reason_1"] == "a").mean() > 0.85


@pytest.mark.filterwarnings("ignore:The values of")
def test_curves_rank_noise_last_and_are_what_predict_gives(planted):
    model, frame, _ = planted
    ranked = {model.study.input_names[curve.at]: curve for curve in curves(model)}
    assert list(ranked)[-1] == "noise"
    scaling, cash = model.scaling, ranked["cash"]
    typical = dict(zip(INPUTS, scaling.expanded(scaling.center), strict=True))
    values = scaling.expanded(scaling.center + cash.levels[:, None] * scaling.scale)[:, cash.at]
    steady = pl.DataFrame({"id": range(100, 100 + len(values)), **typical, "cash": values, "sector": "food"})
    pds = model.predict(steady.join(frame.select("t").unique(), how="cross"))["p_1"]
    assert np.corrcoef(logit(pds.to_numpy()), cash.effects)[0, 1] > 0.99


def test_reasons_that_cannot_be_given_are_refused(planted):
    with pytest.raises(EsnfedError, match="has 5 inputs"):
        planted[0].predict(planted[1], reasons=6)
    with pytest.raises(EsnfedError, match="regress model gives no reasons"):
        simulate(NARMA_JOB, narma_frame(600), sites=3).model.predict(narma_frame(50), reasons=1)
