"""What a bank makes of the shared model: its own scale, its long-run rate, and a model tuned to its rows."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, logit

from esnfed_core import evaluate, load_model
from esnfed_core.errors import EsnfedError
from esnfed_protocols.job import Job
from esnfed_simulations import simulate
from support.samples import esnfed

JOB = {
    "data": {"time": "t", "entity": "id", "inputs": ["a", "b"], "target": "y"},
    "task": {"kind": "classify", "grades": [0.05, 0.2, 0.5]},
    "reservoir": {"size": 20},
}


def bank(n, weight_of_b, seed):
    a, b, luck = (rng := np.random.default_rng(seed)).normal(size=n), rng.normal(size=n), rng.random(n)
    y = (luck < expit(a + weight_of_b * b - 2)).astype(int)
    return pl.DataFrame({"id": np.arange(n) + 10**6 * seed, "t": 0, "a": a, "b": b, "y": y})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    banks = {"large": bank(12_000, 1, 1), "small": bank(300, 1, 2), "odd": bank(3000, -1, 3)}
    simulate(JOB, banks, out := tmp_path_factory.mktemp("run"))
    return out


def auc_of(folder, frame):
    return evaluate(load_model(folder), frame)["metrics"]["auc"]


def test_tuning_follows_a_bank_that_differs_and_leaves_one_that_does_not(folder):
    odd, usual = bank(20_000, -1, 4), bank(20_000, 1, 5)
    assert auc_of(folder / "sites/odd/tuned", odd) > 0.78 > 0.65 > auc_of(folder, odd)
    assert auc_of(folder / "sites/small/tuned", usual) > auc_of(folder, usual) - 0.005
    assert "tuned" not in (folder / "run.json").read_text() + (folder / "report.html").read_text()
    assert (folder / "sites/odd/tuned/model.safetensors").stat().st_mode & 0o077 == 0


def test_a_model_tuned_after_a_private_run_does_not_claim_its_guarantee(tmp_path):
    simulate(JOB | {"privacy": {"epsilon": 3}}, bank(6000, 1, 1), tmp_path, sites=3)
    assert load_model(tmp_path / "sites/site-1/tuned").about["privacy"]["epsilon"] is None
    assert "does not cover this page" in (tmp_path / "sites/site-1/tuned/report.html").read_text()


def test_a_job_replaces_the_scale(folder):
    scores = load_model(folder).predict(bank(2000, 1, 6))
    assert scores["grade"].to_list() == [1 + (p > 0.05) + (p > 0.2) + (p > 0.5) for p in scores["p_1"]]


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"grades": [1, 2, 5]}, "Write 2% as 0.02"),
        ({"grades": [0.2, 0.1]}, "rising"),
        ({"grades": [0.1], "classes": [0, 1, 2]}, "for two classes"),
        ({"monotone": {"aa": "increasing"}}, "Did you mean 'a'"),
        ({"monotone": {"a": "up"}}, "'increasing' or 'decreasing'"),
    ],
)
def test_bad_keys_are_named(task, words):
    with pytest.raises(EsnfedError, match=words):
        Job.of(JOB | {"task": {"kind": "classify", **task}})


def test_the_command_shifts_a_model_to_a_long_run_rate(folder, tmp_path):
    (portfolio := bank(2000, 1, 6).drop("y")).write_csv(tmp_path / "book.csv")
    done = esnfed("shift", folder, "book.csv", "--rate", 0.03, "--out", "own.safetensors", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    before, after = (
        load_model(each).predict(portfolio)["p_1"].to_numpy()
        for each in (folder, tmp_path / "own.safetensors")
    )
    assert after.mean() == pytest.approx(0.03)
    assert np.ptp(logit(after) - logit(before)) < 1e-3
    with pytest.raises(EsnfedError, match="Write 2% as"):
        load_model(folder).shifted_to(2, portfolio)


def test_psi_finds_the_input_that_moved(folder):
    moved = bank(20_000, 1, 7).with_columns(pl.col("a") + 0.8)
    found = evaluate(load_model(folder), moved)["metrics"]["psi"]
    # Between two normals of one spread it is the squared distance, of which ten bins keep 95%.
    assert found["inputs"] == pytest.approx({"a": 0.95 * 0.8**2, "b": 0}, abs=0.04)
    assert found["score"] > 0.15
