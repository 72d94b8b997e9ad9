"""Real language models from Hugging Face, and real processes."""

import json

import polars as pl
import pytest
import tomli_w

from esnfed_core.datasets import japanese_vowels_frame
from esnfed_server.estimators.fedresprompt.estimator import RIDGE
from esnfed_simulations import simulate
from esnfed_simulations.experiments.prompts import STRATEGY
from esnfed_simulations.experiments.real_data import VOWELS_JOB
from support.isolation import run_isolated
from support.samples import CREDIT_JOB, esnfed

pytestmark = pytest.mark.slow


def test_smollm_learns_the_vowels_from_the_exchange():
    # Sending labels gives the same gradients in an eighth of the backward passes.
    job = VOWELS_JOB | {"strategy": STRATEGY | {"send_labels": True}}
    run = simulate(job, japanese_vowels_frame(), sites=3)
    assert run.metrics["accuracy"] >= 0.95
    assert run.record["warm_start"]["model_gain"]["low"] > 0.3


def test_distilgpt2_trains_over_the_network_and_then_predicts(credit_sample, tmp_path):
    strategy = {"name": "fedresprompt", "model": "distilbert/distilgpt2", "rounds": 5}
    job, data, out = tmp_path / "job.toml", tmp_path / "accounts.csv", tmp_path / "run"
    job.write_text(tomli_w.dumps(CREDIT_JOB | {"strategy": strategy | {"class_words": [" no", " yes"]}}))
    credit_sample.write_csv(data)
    done = esnfed("simulate", job, data, "--sites", 3, "--engine", "network", "--out", out)
    assert done.returncode == 0, done.stderr
    metrics = json.loads((out / "run.json").read_text())["metrics"]
    assert metrics["auc"] > metrics["baselines"][RIDGE]["auc"] - 0.02

    credit_sample.filter(pl.col("account") <= 400).write_csv(data)
    done = esnfed("predict", out, data, "--out", tmp_path / "scores.csv")
    assert done.returncode == 0, done.stderr
    scores = pl.read_csv(tmp_path / "scores.csv").join(credit_sample.unique("account"), on="account")
    good, bad = (scores.filter(default=label)["p_1"].mean() for label in (0, 1))
    assert len(scores) == 400 and bad > good + 0.05


def test_flower_s_simulation_engine_gives_the_local_result(credit_sample, tmp_path):
    job = CREDIT_JOB | {"strategy": {"name": "fedresprompt", "model": "linear", "rounds": 2}}
    (tmp_path / "job.toml").write_text(tomli_w.dumps(job))
    credit_sample.write_csv(tmp_path / "data.csv")
    done = run_isolated("esnfed simulate job.toml data.csv --sites 3 --engine flower --out run", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    flower = json.loads((tmp_path / "run" / "run.json").read_text())
    local = simulate(job, tmp_path / "data.csv", sites=3).record
    assert flower["fit"]["curve"] == pytest.approx(local["fit"]["curve"], rel=1e-6)
    assert flower["metrics"]["brier"] == pytest.approx(local["metrics"]["brier"], rel=1e-6)
