"""Whole hazard runs on the made-up panel, whose true PDs are known."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from esnfed_core import datasets, evaluate
from esnfed_core.data.dataset import Dataset
from esnfed_core.errors import EsnfedError
from esnfed_core.report import render_report
from esnfed_core.tables import read_panel
from esnfed_protocols.job import Job
from esnfed_server.estimators.private import estimator as private_estimator
from esnfed_simulations import simulate

HORIZONS = [1, 2, 4]
INPUTS = ["assets", "debt", "income", "revenue", "cash"]
DATA = {
    "entity": "name",
    "time": "date",
    "inputs": INPUTS,
    "categories": {"sector": list(datasets.SECTORS)},
    "target": "default",
}
PANEL = datasets.make_counterparties(5000, 24, seed=3, horizons=range(1, 9))
SMALL = datasets.make_counterparties(700, 20, seed=4)
END = PANEL["date"].max()


def job(task=(), data=(), deliver=False, **tables):
    task = {"kind": "hazard", "horizons": HORIZONS, **dict(task)}
    return {
        "data": DATA | dict(data),
        "task": task,
        "reservoir": {"size": 20},
        "federation": {"deliver": deliver},
    } | tables


def beside_truth(model, panel):
    return model.predict(panel).join(panel.with_columns(pl.col("name").cast(pl.String)), on=["name", "date"])


@pytest.fixture(scope="module")
def run():
    return simulate(job(deliver=True), PANEL, sites=4)


@pytest.fixture(scope="module")
def fresh():
    return datasets.make_counterparties(4000, 24, seed=5, horizons=range(1, 9))


def test_pds_are_near_the_truth_and_never_cross(run, fresh):
    scored = beside_truth(run.model, fresh)
    assert len(scored) == len(fresh.filter(default=0))
    for horizon in HORIZONS:
        pds, truth = scored[f"pd_{horizon}"], scored[f"true_pd_{horizon}"]
        # The 600 defaults that it learns from are themselves uncertain by 4%.
        assert pds.mean() == pytest.approx(truth.mean(), rel=0.1)
        assert np.corrcoef(pds.log(), truth.log())[0, 1] > 0.85
    assert (scored["pd_1"] < scored["pd_2"]).all() and (scored["pd_2"] < scored["pd_4"]).all()
    assert scored.sort("pd_1")["grade"].is_sorted() and scored["grade"].n_unique() >= 8


def test_the_record_is_out_of_time_and_says_what_the_reservoir_adds(run):
    assert run.record["strategy"] == "logistic"
    assert run.record["timeline"]["period"] == "quarter"
    assert set(run.metrics["baselines"]) == {"Scorecard", "Base rate"}
    assert 0.8 < run.metrics["auc"] < 0.93
    notes = " ".join(run.record["notes"])
    assert "out of time: from" in notes and "The reservoir adds" in notes and "Caution" not in notes
    assert all(own["auc"] > 0.75 for own in run.own_scores.values())
    json.dumps(run.record, allow_nan=False)


def test_no_later_default_reaches_the_model_that_is_judged():
    first = SMALL["date"].unique().sort()[14]
    settings = job({"event": "next", "horizons": [1]}, validation={"from": first, "refit": False})
    # Marks on the last rows turn no row into one in default, so the inputs that are prepared stay the same.
    crisis = SMALL.with_columns(
        default=pl.when(pl.col("date") == pl.col("date").max()).then(1).otherwise("default")
    )
    runs = [simulate(settings, each, sites=3) for each in (SMALL, crisis)]
    assert runs[0].metrics["actual_rate"] < runs[1].metrics["actual_rate"] / 3
    np.testing.assert_allclose(*(each.model.members[0].weights for each in runs), atol=1e-6)


def test_with_a_penalty_it_is_the_pooled_logistic_regression():
    model = simulate(job(strategy={"l2": 5.0}), SMALL, sites=3).model
    dataset = Dataset(model.study, read_panel(SMALL, model.data, classes=(0, 1)))
    features, weights = model.members[0].features, model.members[0].weights
    z = dataset.scores(features, np.eye(features.n_features))
    for outcomes, own in zip(dataset.targets(model.scaling).T, weights.T, strict=True):
        known = outcomes >= 0
        oracle = LogisticRegression(C=1 / 5, solver="newton-cholesky", tol=1e-10).fit(
            z[known, 1:], outcomes[known]
        )
        np.testing.assert_allclose(z @ own, oracle.decision_function(z[:, 1:]), atol=2e-3)


def test_how_names_are_shared_among_sites_changes_nothing():
    first, second = (simulate(job(), SMALL, sites=n).model.predict(SMALL) for n in (1, 4))
    assert_frame_equal(first.drop("grade"), second.drop("grade"), rel_tol=1e-4)


def test_many_horizons_share_slopes_and_keep_their_own_levels(fresh):
    model = simulate(job({"horizons": list(range(1, 9))}), PANEL, sites=3).model
    scored = beside_truth(model, fresh)
    for horizon in range(1, 9):
        assert scored[f"pd_{horizon}"].mean() == pytest.approx(scored[f"true_pd_{horizon}"].mean(), rel=0.1)


def test_noise_finds_nothing():
    noise = PANEL.with_columns(noise=np.random.default_rng(0).normal(size=len(PANEL)))
    run = simulate(job(data={"inputs": ["noise"], "categories": {}}), noise, sites=3)
    assert abs(run.metrics["auc"] - 0.5) < 0.08 and run.metrics["verdict"]["result"] != "better"


def test_an_input_that_gives_the_default_away_gets_a_caution():
    leaky = SMALL.with_columns(arrears=pl.col("default").shift(-1).over("name").fill_null(0) * 90)
    notes = simulate(job(data={"inputs": [*INPUTS, "arrears"]}), leaky, sites=3).record["notes"]
    (caution,) = (note for note in notes if "Caution" in note)
    assert "'arrears'" in caution


def test_a_short_calendar_holds_out_entities_and_says_so():
    short = PANEL.filter(pl.col("date") <= PANEL["date"].unique().sort()[6])
    run = simulate(job({"horizons": None}), short, sites=3)
    assert run.model.predict(short).columns[2] == "pd_4"
    assert run.record["timeline"]["held_out_from"] is None and "not out of time" in " ".join(
        run.record["notes"]
    )


def test_periods_that_too_few_sites_cover_are_no_boundary():
    dates = PANEL["date"].unique().sort()
    tables = [PANEL.filter(pl.col("name").rank("dense") % 3 == at) for at in range(3)]
    tables[1:] = [table.filter(pl.col("date") <= dates[17]) for table in tables[1:]]
    first = simulate(job(), tables).record["timeline"]["held_out_from"]
    assert first == f"{dates[14].year}Q{(dates[14].month + 2) // 3}"
    with pytest.raises(EsnfedError, match=r"validation\.from .* must lie from"):
        simulate(job(validation={"from": dates[20]}), tables)


@pytest.mark.parametrize("event", ["now", "next"])
def test_monthly_scoring_goes_on_from_a_state(tmp_path, event):
    model = simulate(job({"event": event}), SMALL, sites=3).model
    whole, last = model.predict(SMALL), SMALL["date"].max()
    scorer = model.scorer()
    scorer.score(SMALL.filter(pl.col("date") < last))
    scorer.save(tmp_path / "state")
    newest = model.scorer(tmp_path / "state").score(SMALL.filter(date=last))
    assert_frame_equal(newest, whole.filter(date=last))
    assert_frame_equal(newest, model.predict(SMALL, latest=True))
    assert len(model.predict(SMALL.drop("default"))) == len(SMALL) > len(whole)


def test_evaluate_scores_the_outcomes_that_came_later():
    until = PANEL["date"].unique().sort()[17]
    model = simulate(job({"until": until}), PANEL, sites=3).model
    ahead = PANEL.with_columns(
        soon=(
            pl.col("default").shift(-1) * (pl.col("date").shift(-1) - pl.col("date") < pl.duration(days=100))
        )
        .over("name")
        .fill_null(0)
    )
    scored = beside_truth(model, ahead).filter(pl.col("date").is_between(until, END, "left"))
    metrics = evaluate(model, PANEL)["metrics"]
    assert metrics["examples"] == len(scored)
    assert metrics["auc"] == pytest.approx(roc_auc_score(scored["soon"], scored["pd_1"]), abs=1e-3)


def test_a_monotone_input_is_obeyed():
    model = simulate(job({"monotone": {"debt": "decreasing"}}), SMALL, sites=3).model
    before, after = (model.predict(SMALL.with_columns(pl.col("debt") * factor)) for factor in (1, 2))
    assert (after["pd_4"] <= before["pd_4"] + 1e-12).all()


# The noisy survey may miss that a column has gaps.
@pytest.mark.filterwarnings("ignore::esnfed_core.errors.EsnfedWarning")
@pytest.mark.parametrize("validation", [{}, {"from": PANEL["date"].unique().sort()[19]}])
def test_a_private_run_ranks_and_is_about_calibrated(fresh, validation):
    settings = job(
        {"until": END}, {"period": "quarter"}, deliver=True, privacy={"epsilon": 20}, validation=validation
    )
    run = simulate(settings, PANEL, sites=3)
    scored = beside_truth(run.model, fresh)
    assert np.corrcoef(scored["pd_1"].log(), scored["true_pd_1"].log())[0, 1] > 0.7
    for horizon in HORIZONS:
        assert scored[f"pd_{horizon}"].mean() == pytest.approx(scored[f"true_pd_{horizon}"].mean(), rel=0.35)
    assert run.metrics["auc"] == pytest.approx(0.84, abs=0.12)
    assert ("not out of time" in " ".join(run.record["notes"])) == (not validation)
    assert len(run.own_scores) == 3
    json.dumps(run.record, allow_nan=False)


def test_an_auc_that_the_noise_drowns_keeps_only_its_interval(tmp_path, monkeypatch):
    monkeypatch.setattr(private_estimator, "_WIDEST_AUC_MARGIN", 0.01)
    settings = job({"until": END}, {"period": "quarter"}, privacy={"epsilon": 20})
    run = simulate(settings, PANEL, tmp_path, sites=3)
    assert (run.metrics["auc"], run.metrics["brier"]) == (None, None)
    page = (tmp_path / "report.html").read_text()
    assert "{:.3f} to {:.3f}".format(*run.metrics["auc_interval"]) in page
    assert "It drowns the AUC" in page

    by_auc = run.metrics | {"verdict": {"against": "Base rate", "result": "better", "by": "auc"}}
    verdict = render_report(run.model, run.record | {"metrics": by_auc}, "hub").partition("Yes.")[2][:200]
    assert "ranks better" in verdict
    assert "lower" not in verdict


def test_evaluate_says_when_the_pds_were_too_low(run):
    def notes(model):
        return " ".join(evaluate(model, PANEL)["notes"])

    assert "too low" not in notes(run.model)
    assert "too low: their mean was 0.1" in notes(run.model.shifted_to(0.0015, PANEL))


# At this ε the survey is noise, and now and then a direction passes by chance.
@pytest.mark.filterwarnings("ignore::esnfed_core.errors.EsnfedWarning")
def test_a_private_run_with_nothing_to_find_gives_the_base_rate():
    settings = job({"until": END}, {"period": "quarter"}, privacy={"epsilon": 0.05})
    run = simulate(settings, SMALL, sites=3)
    assert run.model.predict(SMALL)["pd_4"].is_between(0, 1).all()
    json.dumps(run.record, allow_nan=False)
    assert run.metrics is None or run.metrics["verdict"]["result"] != "better"


@pytest.mark.parametrize(
    ("settings", "tables", "message"),
    [
        (job(), SMALL.with_columns(pl.col("default") * 2), r"is not one of the classes \[0, 1\]"),
        (job(), SMALL.with_columns(default=0), "Too few defaults: the sites have 0"),
        (job(), SMALL.with_columns(pl.col("default").replace(0, None)), "Write 0 where there is no default"),
        (job({"horizons": [1, 40]}), SMALL, "horizon of 40 periods is longer than the data"),
        (
            job(),
            [SMALL, SMALL.filter(pl.col("date").dt.month() == 12)],
            "periods differ: quarter at 1, year at 1",
        ),
        (job(data={"period": "year"}), SMALL, "several rows in a period"),
        (job({"until": 48}), SMALL, "task.until cannot be 48"),
        (job({"until": END}, privacy={"epsilon": 1}), SMALL, "Set data.period"),
        (job({"until": 2030}, privacy={"epsilon": 1}), SMALL, "Set data.period"),
        (job(privacy={"epsilon": 1}), SMALL, "Set task.until"),
        (job({"until": "last week"}), SMALL, "is no time"),
        (job({"horizons": [2, 2]}), SMALL, "must all differ"),
        (job(strategy={"name": "ridge"}), SMALL, "ridge cannot train a hazard model"),
        (job(data={"time": None}), SMALL, "Set data.entity and data.time"),
    ],
)
def test_bad_input_is_named_with_its_fix(settings, tables, message):
    with pytest.raises(EsnfedError, match=message):
        simulate(settings, tables)


def test_a_jobs_dates_survive_being_sent():
    settings = Job.of(job({"until": date(2023, 12, 31)}, validation={"from": "2022Q1"}))
    assert Job.model_validate_json(settings.model_dump_json()) == settings
    assert settings.model_dump()["validation"]["from"] == "2022Q1"


def test_classify_refuses_a_calendar_on_which_the_classes_end_apart():
    until_default = SMALL.filter(pl.col("default").shift(1).fill_null(0).cum_sum().over("name") == 0)
    settings = job() | {"task": {"kind": "classify"}}
    with pytest.raises(EsnfedError, match='kind = "hazard"'):
        simulate(settings, until_default, sites=3)
    own_clocks = until_default.with_columns(date=pl.int_range(pl.len()).over("name"))
    assert simulate(settings, own_clocks, sites=3).metrics["baselines"]["Length alone"]["auc"] > 0.55


def test_a_description_names_its_periods(run):
    training = run.model.describe()["training"]
    assert training["held_out_from"] == run.record["timeline"]["held_out_from"]
    assert training["seen_until"] == "2005Q4"
