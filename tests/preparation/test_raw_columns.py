"""Whole runs on columns as banks really have them."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from esnfed_core.datasets import load_credit_default, rossler
from esnfed_core.errors import EsnfedError, EsnfedWarning
from esnfed_core.models.monitoring import evaluate
from esnfed_simulations import simulate
from support.samples import CREDIT_COLUMNS, NARMA_JOB, forecast_job, narma_frame, series_frame

INPUTS = Path(__file__).with_name("inputs")
QUICK = {"federation": {"deliver": False}}
CREDIT = {"data": CREDIT_COLUMNS, "task": {"kind": "classify"}} | QUICK
SECTORS = ["energy", "retail", "Real Estate"]
BORROWERS = {
    "data": {
        "entity": "id",
        "time": "t",
        "inputs": ["assets", "margin"],
        "categories": {"sector": SECTORS},
        "missing": {"margin": [-999]},
        "target": "y",
    },
    "task": {"kind": "classify"},
} | QUICK


def borrowers(n, seed=0):
    """Risk comes from a small size, the retail sector, and a margin that is never reported."""
    rng = np.random.default_rng(seed)
    size, sector, silent = rng.normal(size=n), rng.integers(4, size=n), rng.random(n) < 0.2
    risk = -2 - size + 2 * (sector == 1) + 2.5 * silent
    spellings = np.array(
        [["energy", "ENERGY"], [" Retail ", "retail"], ["real estate"] * 2, ["ships", "farms"]]
    )
    each = {"id": np.arange(n), "y": 1 * (rng.logistic(size=n) < risk), "risk": risk}
    rows = {name: np.repeat(values, 3) for name, values in each.items()} | {
        "t": np.tile(np.arange(3), n),
        "assets": 1e6 * np.exp(np.repeat(3 * size, 3) + 0.1 * rng.normal(size=3 * n)),
        "margin": np.where(np.repeat(silent, 3), -999, rng.normal(size=3 * n)),
        "sector": spellings[np.repeat(sector, 3), rng.integers(2, size=3 * n)],
    }
    return pl.DataFrame(rows)


def with_cell(frame, column, row, value):
    return frame.with_columns(frame[column].cast(pl.Float64).scatter(row, value))


@pytest.fixture(scope="module")
def accounts():
    frame = load_credit_default()[: 6 * 12_000]
    return frame, simulate(CREDIT, frame, sites=3).metrics["auc"]


@settings(max_examples=4, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(CREDIT_COLUMNS["inputs"]),
    st.integers(0, 6 * 12_000 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
)
@example("limit", 5, 9999999)
@example("status", 11, -1.7e308)
def test_no_one_cell_costs_more_than_two_thousandths_of_auc(accounts, column, row, value):
    frame, clean = accounts
    assert simulate(CREDIT, with_cell(frame, column, row, value), sites=3).metrics["auc"] > clean - 0.002


def test_a_code_costs_nothing_and_far_values_score_as_the_top_does():
    clean, coded = (
        simulate(INPUTS / "panel.toml", INPUTS / name, sites=3) for name in ("clean.csv", "one_code.csv")
    )
    assert min(clean.metrics["auc"], coded.metrics["auc"]) > 0.988
    far = pl.read_csv(INPUTS / "far_accounts.csv")
    largest = far.group_by("account").agg(pl.col("ratio").max())
    scored = clean.model.predict(far).join(largest, on="account", maintain_order="left")
    beyond = scored.filter(pl.col("ratio") >= 80)
    assert beyond["p_1"].n_unique() == 1
    assert beyond["p_1"].min() > 0.95
    assert beyond["outside_range"].to_list() == [1] * 5
    assert scored["outside_range"][:2].to_list() == [0, 0]


@pytest.mark.parametrize(("privacy", "n", "loss"), [({}, 3000, 0.015), ({"epsilon": 3}, 8000, 0.02)])
def test_amounts_categories_and_gaps_all_tell(privacy, n, loss):
    training, fresh = borrowers(n), borrowers(4000, seed=1)
    run = simulate(BORROWERS | {"privacy": privacy}, training, sites=3)
    scored, truth = run.model.predict(fresh), fresh.filter(t=2)
    assert roc_auc_score(truth["y"], scored["p_1"]) > roc_auc_score(truth["y"], truth["risk"]) - loss
    if not privacy:
        counts = run.record["preparation"]
        assert run.record["training_examples"] + run.metrics["examples"] == n
        assert counts["columns"]["margin"]["missing"] / counts["rows"] == pytest.approx(0.2, abs=0.02)
        assert counts["columns"]["assets"]["clipped"] / counts["rows"] == pytest.approx(0.004, abs=0.001)


def test_a_column_that_is_often_too_large_to_count_is_refused_by_name():
    frame = borrowers(300).with_columns(assets=pl.when(pl.col("id") < 30).then(3.4e38).otherwise("assets"))
    with pytest.raises(EsnfedError, match=r"'assets' lie beyond ±1e\+36.*data.missing"):
        simulate(BORROWERS, frame)


def test_a_sample_of_changes_is_the_same_however_the_entities_are_shared_out(monkeypatch):
    frame = borrowers(1500)
    whole = simulate(BORROWERS, frame).model.scaling.changes.knots
    monkeypatch.setattr("esnfed_core.preparing._SAMPLE_ROWS", 1000)
    monkeypatch.setattr("esnfed_core.preparing._SAMPLE_ENTITIES", 10)
    one, three = (simulate(BORROWERS, frame, sites=n).model.scaling.changes.knots for n in (1, 3))
    np.testing.assert_allclose(one, three, rtol=1e-12)
    np.testing.assert_allclose(one[:, 4:6], whole[:, 4:6], rtol=0.3)
    assert not np.allclose(one, whole)


def test_a_private_run_names_an_input_whose_range_the_noise_hid():
    job = BORROWERS | {"privacy": {"epsilon": 1}}
    # The noise passes for a range about once in 250 runs.
    runs = (simulate(job, borrowers(1500).with_columns(margin=0), sites=3) for _ in range(3))
    assert any("hid the range of 'margin'," in " ".join(run.record["notes"]) for run in runs)


@pytest.mark.filterwarnings("ignore::esnfed_core.errors.EsnfedWarning")
def test_categories_alone_will_do():
    data = {"entity": "id", "time": "t", "categories": {"sector": SECTORS}, "target": "y"}
    model = simulate(BORROWERS | {"data": data}, borrowers(1500), sites=3).model
    rates = model.predict(pl.DataFrame({"id": [1, 2, 3], "t": 0, "sector": ["RETAIL", "energy", None]}))[
        "p_1"
    ]
    assert rates[0] > 0.5 > 0.35 > rates[1]
    assert 0 < rates[2] < 1


def test_an_unchanged_account_scores_the_same_with_any_number_of_rows(accounts):
    model = simulate(CREDIT, accounts[0]).model
    rows = [(n, month, 1, 5e4, 2e3, 8e4) for n in (4, 5, 8, 16, 32) for month in range(n)]
    frame = pl.DataFrame(rows, schema=["account", "month", *CREDIT_COLUMNS["inputs"]], orient="row")
    assert np.ptp(model.predict(frame)["p_1"].to_numpy()) < 1e-6


@pytest.mark.parametrize("row", [700, 2900])
@pytest.mark.parametrize("value", [1e12, -1e300, 9999])
def test_a_wild_target_is_left_out_and_named(row, value):
    frame, fresh = narma_frame(3000), narma_frame(1000, seed=1)
    clean, wild = (simulate(NARMA_JOB, each, sites=3) for each in (frame, with_cell(frame, "y", row, value)))
    assert wild.metrics["rmse"] == pytest.approx(clean.metrics["rmse"], rel=0.02)
    errors = [evaluate(run.model, fresh)["metrics"]["rmse"] for run in (clean, wild)]
    assert errors[1] == pytest.approx(errors[0], rel=0.02)
    assert wild.record["preparation"]["wild_targets"] == 1
    assert "Wild values of the target 'y'" in wild.record["notes"][0]


def test_a_wild_input_barely_moves_a_regression_or_a_forecast():
    rng = np.random.default_rng(0)
    drive = rng.normal(size=3000)
    series = series_frame(np.cumsum(np.roll(drive, 1) + rng.normal(size=3000))).with_columns(u=drive)
    forecast = forecast_job() | {"data": {"time": "t", "target": "v", "inputs": ["u"]}}
    for job, frame in ((NARMA_JOB, narma_frame(3000)), (forecast, series)):
        clean, wild = (
            simulate(job | QUICK, each).metrics for each in (frame, with_cell(frame, "u", 700, 1e12))
        )
        assert wild["rmse"] < 1.05 * clean["rmse"]


def test_a_spike_that_training_never_saw_is_followed_and_a_jump_is_not():
    x, y, z = rossler(5001, raw=True).T
    frame = pl.DataFrame({"t": np.arange(5000), "x": x[:-1], "u": y[:-1], "z": z[:-1], "y": x[1:]})
    job = NARMA_JOB | QUICK | {"data": NARMA_JOB["data"] | {"inputs": ["x", "u", "z"]}}
    model = simulate(job | {"reservoir": {"size": 30, "input_scaling": 0.001}}, frame[:4000]).model
    scored = model.predict(frame)[4000:]
    assert z[4000:].max() > 15 * model.scaling.bounds[1, 2]
    assert scored["outside_range"].max() == 1
    assert (scored["prediction"] - frame["y"][4000:]).abs().max() < 0.01
    scorer = model.scorer()
    with pytest.warns(EsnfedWarning, match="'z' lie far outside"):
        daily = pl.concat(scorer.score(frame[: end + 50]) for end in range(3950, 5000, 50))[4000:]
    np.testing.assert_allclose(daily["prediction"], scored["prediction"], atol=1e-9)
    coded = frame.with_columns(z=pl.when(pl.col("t") >= 3000).then(9999).otherwise("z"))
    assert (model.predict(coded)["prediction"] - frame["y"]).abs().max() < 0.1


@pytest.mark.parametrize("by_logarithm", [False, True])
def test_a_regression_compresses_only_where_that_helps(by_logarithm):
    rng = np.random.default_rng(0)
    amounts = np.exp(2 * rng.normal(size=3000))
    target = (np.log(amounts) if by_logarithm else amounts) + 0.1 * rng.normal(size=3000)
    run = simulate(NARMA_JOB | QUICK, pl.DataFrame({"t": np.arange(3000), "u": amounts, "y": target}))
    assert run.record["preparation"]["columns"]["u"]["compressed"] == by_logarithm
    assert run.metrics["nrmse"] < 0.12


def test_gaps_go_on_from_a_saved_state(tmp_path):
    frame = narma_frame(1500).with_columns(u=pl.when(pl.col("t") % 10 > 1).then("u"), w=pl.col("t") % 7)
    model = simulate(NARMA_JOB | {"data": NARMA_JOB["data"] | {"inputs": ["u", "w"]}}, frame).model
    scorer = model.scorer()
    first = scorer.score(frame[:300])
    scorer.save(tmp_path / "state")
    halves = pl.concat([first, model.scorer(tmp_path / "state").score(frame[300:])])
    assert len(halves) == 1500
    np.testing.assert_allclose(halves.to_numpy(), model.predict(frame).to_numpy(), atol=1e-10)


def test_a_private_regression_finds_its_ranges_or_asks_for_them():
    job = {"data": NARMA_JOB["data"], "task": {"kind": "regress"}, "privacy": {"epsilon": 3}} | QUICK
    frame = narma_frame(40_000).with_columns(u=1e7 * pl.col("u"), y=-1e-4 * pl.col("y"))
    model = simulate(job, frame, sites=3).model
    assert evaluate(model, frame[:3000])["metrics"]["nrmse"] < 0.45
    with pytest.raises(EsnfedError, match=r'too few units.*ranges = { "y" = '):
        # The noise passes for a range once in 250 runs, and then the next is tried.
        for _ in range(3):
            simulate(job | {"privacy": {"epsilon": 0.01}}, frame[:300])
