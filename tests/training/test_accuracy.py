"""Default jobs on real data, scored independently of the product's own evaluation."""

import polars as pl
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from esnfed_client.guards.policy import Policy
from esnfed_core.datasets import japanese_vowels_frame
from esnfed_simulations import demo, simulate
from esnfed_simulations.experiments.reservoirs import tuning


def test_the_demo_is_good_under_default_policies(tmp_path):
    runs = [
        simulate(demo.PRIVATE_JOB, demo.consortium(), tmp_path, policy=Policy(require_entity="account"))
        for _ in range(3)
    ]
    # The noise cannot be seeded. One run's AUC is 0.781, with a deviation of 0.0015.
    assert sum(map(demo.exact_auc, runs)) / 3 >= 0.775
    assert b'"approved"' not in (tmp_path / "sites/large/audit.jsonl").read_bytes()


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


@pytest.mark.slow
def test_tuning_halves_the_reference_error_on_narma():
    """Over several series, because one rare spike can decide a single one."""
    errors = tuning()
    assert errors["tuned"].mean() <= errors["esnfed"].mean() / 2
