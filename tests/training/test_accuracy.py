"""Default jobs on real data, scored independently of the product's own evaluation."""

import esnfed
import polars as pl
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from esnfed_client.policy import Policy
from esnfed_core import metrics
from esnfed_core.datasets import japanese_vowels_frame
from esnfed_simulations import demo, simulate
from support.samples import NARMA_JOB, narma_frame


def test_credit_default_comes_close_to_gradient_boosting():
    run = simulate(demo.JOB, demo.banks(), policy=Policy())
    test = demo.credit_panel().filter("test")
    scored = run.model.predict(test.drop("default")).join(
        test.filter(month=6).with_columns(pl.col("account").cast(pl.String)), on="account"
    )
    auc = roc_auc_score(scored["default"], scored["p_1"])
    brier = brier_score_loss(scored["default"], scored["p_1"])
    assert auc >= 0.779
    assert brier <= 0.136
    assert scored["p_1"].mean() == pytest.approx(scored["default"].mean(), abs=0.01)
    assert run.metrics["auc"] == pytest.approx(auc, abs=5e-4)
    assert run.metrics["brier"] == pytest.approx(brier, rel=1e-9)
    assert run.metrics["verdict"] == {"against": "Linear model", "result": "better"}


def test_vowels_with_one_speaker_at_each_site():
    frame = japanese_vowels_frame()
    data = {"time": "step", "entity": "utterance", "inputs": [f"c{at}" for at in range(1, 13)]}
    job = {"data": data | {"target": "speaker"}, "task": {"kind": "classify", "classes": list(range(1, 10))}}
    run = simulate(job, frame.filter(~pl.col("test")), partition="column:speaker", policy=Policy())
    test = frame.filter("test").with_columns(pl.col("utterance").cast(pl.String))
    scored = run.model.predict(test).join(test.unique("utterance"), on="utterance")
    assert len(run.record["sites"]) == 9
    assert (scored["prediction"] == scored["speaker"]).mean() >= 0.98


def test_tuning_halves_the_reference_error_on_narma():
    """Over several series, because one rare spike can decide a single one."""
    searched = {"size": 500, "input_scaling": [0.01, 0.1], "spectral_radius": [0.9, 1.0]}
    ours, theirs = [], []
    for seed in range(5):
        frame = narma_frame(4500, seed)
        u, y = frame.select("u").to_numpy(), frame.select("y").to_numpy()
        run = simulate(NARMA_JOB | {"reservoir": searched}, frame[:3000], sites=3)
        ours.append(metrics.nrmse(y[3000:], run.model.predict(frame)["prediction"][3000:].to_numpy()))
        peer = esnfed.EchoStateNetwork(1, 1, esnfed.topologies.random_reservoir(500, rng=0), seed=0)
        theirs.append(metrics.nrmse(y[3000:], peer.fit(u[:3000], y[:3000]).predict(u)[3000:]))
    assert len(run.record["trials"]) == 4
    assert sum(ours) <= sum(theirs) / 2
