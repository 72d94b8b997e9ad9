"""Whole private runs. The noise is fresh each time, so every margin here is a wide one."""

import json

import numpy as np
import polars as pl
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.models.monitoring import evaluate
from esnfed_core.models.results import BOOKMARK_FILE
from esnfed_core.preparation.scaling import RawRows, Scaling
from esnfed_core.tasks.splits import hash_ids
from esnfed_simulations import simulate
from esnfed_simulations.experiments import privacy as cases
from support.private import private_job, table_for

ROWS = 12_000
slow = pytest.mark.slow


def gain_on_new_data(job, model, length=5):
    metrics = evaluate(model, table_for(job, 3000, seed=9, length=length))["metrics"]
    (baseline,) = metrics["baselines"].values()
    return baseline["model_gain"]["mean"]


@pytest.mark.parametrize(
    ("task", "entities", "strategy"),
    [
        ("classify", True, {"name": "ridge"}),
        ("classify", True, {"name": "lasso"}),
        ("three classes", True, {"name": "logistic"}),
        ("regress", False, {"name": "huber"}),
        ("regress", True, {"name": "elastic-net", "l1": 1.0, "l2": 1.0}),
        ("level", False, {"name": "fedavg", "rounds": 7}),
        pytest.param("classify", True, {"name": "logistic", "l2": 1.0}, marks=slow),
        pytest.param("classify", True, {"name": "fedavg"}, marks=slow),
        pytest.param("three classes", True, {"name": "elastic-net"}, marks=slow),
        pytest.param("regress", False, {"name": "lasso"}, marks=slow),
        pytest.param("level", True, {"name": "huber", "delta": 1.0}, marks=slow),
        pytest.param("level", False, {"name": "ridge", "l2": 1.0}, marks=slow),
    ],
)
def test_every_strategy_learns_and_reports_what_it_has_learnt(tmp_path, task, entities, strategy):
    job = private_job(task, entities, flagged=entities, epsilon=20, strategy=strategy)
    length = 20 if task == "level" else 5  # a series is measured by its own earlier moves
    run = simulate(job, table_for(job, ROWS, length=length), tmp_path, sites=3)
    gain = gain_on_new_data(job, run.model, length)
    assert gain > 0.4
    (baseline,) = run.metrics["baselines"].values()
    assert baseline["model_gain"]["mean"] == pytest.approx(gain, abs=0.3)
    assert run.record["rounds"] == strategy.get("rounds", 30 if strategy["name"] == "fedavg" else 5)
    json.dumps(run.record, allow_nan=False)
    privacy = run.record["privacy"]
    assert (privacy["epsilon"], privacy["delta"]) == (20, 1e-5)
    assert ("entity" if entities else "observation") in privacy["unit"]
    assert "ε = 20" in (tmp_path / "report.html").read_text()


def test_short_series_are_not_learnt_from_before_their_first_move():
    job = private_job("level", entities=True, flagged=True, epsilon=20)
    run = simulate(job, table_for(job, ROWS, length=8), sites=3)
    assert gain_on_new_data(job, run.model, length=8) > 0.4


def test_penalties_act():
    def weights(**strategy):
        job = private_job(entities=True, epsilon=20, strategy=strategy)
        return simulate(job, table_for(job, ROWS)).model.members[0].weights

    assert np.count_nonzero(weights(name="lasso", l1=1000.0)) <= 4
    assert np.abs(weights(name="ridge", l2=1e9)[1:]).max() < 1e-3


@pytest.mark.filterwarnings("error:.*Check their units")
@pytest.mark.parametrize(
    ("task", "n_sites"), [("classify", 1), ("regress", 2), ("level", 3), ("volatility", 1)]
)
def test_with_too_small_a_budget_the_result_is_the_baseline_and_says_so(tmp_path, monkeypatch, task, n_sites):
    # One run in a hundred would pass the check by chance, so this one's noise is pinned.
    monkeypatch.setattr("os.urandom", np.random.default_rng(0).bytes)
    job = private_job(task, epsilon=0.01)
    run = simulate(job, table_for(job, 300), tmp_path, sites=n_sites)
    assert run.record["fit"]["fell_back"]
    assert "this model is the baseline" in (tmp_path / "report.html").read_text()
    assert gain_on_new_data(job, run.model) == 0
    assert np.isfinite(run.model.predict(table_for(job, 50))["prediction"].to_numpy()).all()
    json.dumps(run.record, allow_nan=False)


def test_a_search_is_paid_for_and_finds_the_reservoir_that_hears_its_inputs():
    job = private_job(epsilon=50, reservoir={"size": 20, "input_scaling": [0.0, 0.1]})
    table = table_for(job, ROWS)
    record = simulate(job, table.with_columns(y=table["b"].shift(1))).record
    assert record["reservoir"]["input_scaling"] == 0.1
    shares = record["privacy"]["shares"]
    assert shares["gram"] == pytest.approx(0.32)
    assert 0.97 < sum(shares.values()) - shares["held-out scores"] < 1, "a little is kept for a repeat"


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_a_resumed_run_keeps_what_was_learnt_and_can_forget_it(tmp_path, task):
    job = private_job(task, entities=True, epsilon=20)
    simulate(job, table_for(job, ROWS), tmp_path / "first")
    assert not list(tmp_path.rglob(BOOKMARK_FILE))

    def resumed(table, **strategy):
        strategy |= {"resume": str(tmp_path / "first")}
        again = private_job(task, entities=True, epsilon=20, strategy=strategy)
        return gain_on_new_data(job, simulate(again, table).model)

    assert resumed(table_for(job, 100, seed=1)) > 0.4
    reversed_table = table_for(job, ROWS // 2, seed=1).with_columns(a=-table_for(job, ROWS // 2, seed=1)["a"])
    assert resumed(reversed_table, forgetting=0.01) < -0.4
    plain = private_job(task, entities=True, epsilon=None, strategy={"resume": str(tmp_path / "first")})
    with pytest.raises(EsnfedError, match=r"\[privacy\] is not what it was"):
        simulate(plain, table_for(job, 100))


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"strategy": {"name": "ensemble"}}, "ensemble cannot be made differentially private"),
        ({"strategy": {"name": "quantile"}}, "quantile cannot be made differentially private"),
        ({"strategy": {"name": "fedavg", "preconditioned": False}}, "private fedavg"),
        ({"reservoir": {"activation": "tanh+relu"}}, "tanh or sigmoid"),
        ({"privacy": {"ranges": {"a": (1, 1)}}}, "low below high"),
        ({"privacy": {"ranges": {"aa": (0, 1)}}}, "Did you mean 'a'"),
        ({"privacy": {"delta": 0.5}}, "delta"),
    ],
)
def test_what_cannot_be_private_is_refused_with_the_job(tables, words):
    with pytest.raises(EsnfedError, match=words):
        private_job(**tables)


def test_a_private_scaling_of_format_1_clips_and_survives_storage():
    one = np.ones(1)
    scaling = Scaling(one, one, one, one, np.array([[0.0, 1, 10]]), np.array([[-1.0, 0, 1]]))
    raw = np.array([[-5], [0.5], [5.5], [1e300], [np.nan]])
    assert Scaling.from_arrays(scaling.to_arrays()).inputs(RawRows(raw, np.arange(6))).ravel().tolist() == [
        -1,
        -0.5,
        0.5,
        1,
        0,
    ]


@slow
def test_credit_default_at_epsilon_one():
    case = cases.credit()
    runs = [case.train(1) for _ in range(4)]
    scores = [evaluate(run.model, case.test)["metrics"] for run in runs]
    assert np.mean([each["auc"] for each in scores]) >= 0.776
    assert np.mean([each["predicted_rate"] - each["actual_rate"] for each in scores]) == pytest.approx(
        0, abs=0.012
    )
    for run, true in zip(runs, scores, strict=True):
        assert abs(run.metrics["auc"] - true["auc"]) < 2 * run.metrics["auc_margin"]


@slow
@pytest.mark.parametrize(("case", "target"), [(cases.narma, 0.35), (cases.crude, 1.05)])
def test_series_at_epsilon_one(case, target):
    case = case()
    assert np.median([case.score(case.train(1).model) for _ in range(3)]) <= target


@pytest.mark.parametrize(("task", "entities"), [("classify", True), ("regress", True), ("regress", False)])
def test_a_sites_own_report_scores_the_held_out_units_as_predict_does(task, entities):
    job = private_job(task, entities, epsilon=20)
    table = table_for(job, 6000).with_columns(a=pl.when(pl.int_range(6000) % 5 < 3).then("a"))
    table = table.with_columns(pl.col("a", "b").clip(-4, 4))
    run = simulate(job, [table])
    (own,) = run.own_scores.values()
    table = table.with_columns(pl.col("^id$").cast(pl.String))
    scored = run.model.predict(table).join(
        table, on=["id"] * entities + ["t"] * (task == "regress"), maintain_order="right"
    )
    if entities:
        units = scored["id"].cast(pl.String)
    else:
        units = (scored["t"].dt.epoch("us") // run.model.about["blocks"]["span"]).cast(pl.String)
    held_out = scored.filter(hash_ids(units) >= 0.8)
    if task == "classify":
        last = held_out.group_by("id").last()
        assert (own["examples"], own["brier"]) == (
            len(last),
            pytest.approx(((last["p_1"] - last["y"]) ** 2).mean()),
        )
    elif entities:
        assert own["rmse"] == pytest.approx(((held_out["prediction"] - held_out["y"]) ** 2).mean() ** 0.5)
    else:
        # Each block's first 25 rows warm the reservoir up.
        assert own["examples"] == pytest.approx(
            len(held_out) - 25 * units.filter(hash_ids(units) >= 0.8).n_unique(), abs=25
        )
