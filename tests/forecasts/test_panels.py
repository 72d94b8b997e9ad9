"""Series of different sizes, seasons and several horizons."""

from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from esnfed_core.data.agreement import agreeing
from esnfed_core.data.dataset import Dataset
from esnfed_core.errors import EsnfedError, EsnfedWarning, Refusal
from esnfed_core.forecast.seasons import season_of
from esnfed_core.models.monitoring import evaluate
from esnfed_core.tables import read_panel
from esnfed_protocols.job import Job
from esnfed_simulations import simulate
from support.pooled import pooled, ridge_by_qr
from support.samples import autoregressive, esnfed, forecast_job, series_frame

MONTHS = pl.date_range(date(2010, 1, 1), date(2019, 12, 1), "1mo", eager=True)
HORIZONS = [1, 3, 12]
TESTS = Path(__file__).parents[1]


def sales(n_series, swing=0.25, seed=0, sizes=(1, 1e7)):
    """Monthly, positive and growing, with a season of their own and 3% of noise."""
    rng, month = np.random.default_rng(seed), np.arange(len(MONTHS))
    season = swing * np.sin(2 * np.pi * (month / 12 + rng.random((n_series, 1))))
    walk = rng.normal(0.003, 0.01, season.shape).cumsum(axis=1) + rng.normal(0, 0.03, season.shape)
    values = np.geomspace(*sizes, n_series)[:, None] * np.exp(season + walk)
    ids = np.repeat([f"s{at:03}" for at in range(n_series)], len(month))
    return pl.DataFrame({"id": ids, "t": pl.concat([MONTHS] * n_series), "v": values.ravel()})


def panel_job(**task):
    job = forecast_job(**task)
    return job | {"data": job["data"] | {"entity": "id"}}


def relative_errors(model, frame, column="prediction", ahead=1):
    """The mean over the last two years of the model's, and of no change's."""
    known = frame.hstack(model.predict(frame).select(column))
    known = known.with_columns(truth=pl.col("v").shift(-ahead).over("id")).filter(pl.col("t") >= MONTHS[-24])
    return known.select((pl.col(column, "v") / pl.col("truth") - 1).abs().mean()).row(0)


SALES = sales(60)


@pytest.fixture(scope="module")
def run():
    return simulate(panel_job(horizons=HORIZONS), SALES.filter(pl.col("t") < MONTHS[-24]), sites=3)


def test_series_of_any_size_share_a_model_with_no_change_to_the_job():
    frame = sales(60, swing=0).with_columns(t=pl.int_range(pl.len()).over("id"))
    run = simulate(panel_job(), frame.filter(pl.col("t") < 96), sites=3)
    predicted = run.model.predict(frame)["prediction"]
    errors = np.abs(np.array([predicted, frame["v"]]) / frame["v"].shift(-1).to_numpy() - 1)
    own, no_change = errors[:, frame["t"].is_between(96, 118)].mean(axis=1)
    assert predicted.min() > 0
    assert own < 0.9 * no_change
    assert run.metrics["baselines"]["No change"]["model_gain"]["low"] > 0.15


def test_a_series_size_changes_only_the_size_of_its_forecasts(run):
    one = SALES.filter(id="s007")
    small, large = (run.model.predict(one.with_columns(v=pl.col("v") * size)) for size in (1e-6, 1e9))
    for name in ("prediction_1", "lower_3", "upper_12"):
        np.testing.assert_allclose(large[name], 1e15 * small[name], rtol=1e-7)


def test_sites_with_one_series_each_are_scaled_apart_too():
    frames = [
        series_frame(size * (50 + autoregressive(500, 0.5, seed))) for seed, size in enumerate([1, 1e3, 1e6])
    ]
    predicted = simulate(forecast_job(), frames).model.predict(frames[0])["prediction"]
    assert (predicted - frames[0]["v"].shift(-1)).std() == pytest.approx(1, abs=0.08)


def test_a_panel_of_random_walks_falls_back_to_no_change():
    steps = np.random.default_rng(0).standard_t(4, len(SALES)) * 0.02
    walks = SALES.with_columns(step=steps)
    walks = walks.with_columns(v=(pl.col("v").first() * (5 + pl.col("step").cum_sum())).over("id"))
    model = simulate(panel_job(horizons=HORIZONS), walks, sites=3).model
    for horizon in HORIZONS:
        np.testing.assert_allclose(model.predict(walks)[f"prediction_{horizon}"], walks["v"], rtol=1e-9)


def test_one_model_gives_every_horizon_with_its_interval(run):
    predicted = run.model.predict(SALES)
    assert run.model.task.season == 12
    assert predicted.columns[2:11] == [
        f"{name}_{h}" for h in HORIZONS for name in ("prediction", "lower", "upper")
    ]
    for horizon in HORIZONS:
        # Noise alone gives 2.4%, and the walk adds to that with the horizon.
        assert (
            relative_errors(run.model, SALES, f"prediction_{horizon}", horizon)[0] < 0.036 + 0.002 * horizon
        )
        truth = SALES.select(pl.col("v").shift(-horizon).over("id"))["v"]
        covered = (predicted[f"lower_{horizon}"] <= truth) & (truth <= predicted[f"upper_{horizon}"])
        assert covered.filter(SALES["t"] >= MONTHS[-36]).mean() == pytest.approx(0.9, abs=0.05)


def test_mase_and_the_seasonal_naive_forecast_are_the_textbook_ones(run):
    metrics, v = evaluate(run.model, SALES)["metrics"], pl.col("v")
    place, moves = pl.int_range(pl.len()).over("id"), (v - v.shift(12)).abs()
    scale = (moves.cum_sum() / moves.cum_count()).over("id")
    frame = SALES.hstack(run.model.predict(SALES).select(own="prediction_3"))
    errors = frame.select(
        own=(pl.col("own") - v.shift(-3).over("id")).abs() / scale,
        naive=(v.shift(9) - v.shift(-3)).over("id").abs() / scale,
    ).filter(SALES.select(place >= max(run.model.warm_up, 12)).to_series())
    assert metrics["horizons"]["3"]["mase"] == pytest.approx(errors["own"].mean())
    naive = metrics["baselines"]["Seasonal naive"]["horizons"]["3"]
    assert naive["mase"] == pytest.approx(errors["naive"].mean())


def test_the_report_shows_them(tmp_path):
    simulate(panel_job(horizons=[1, 2]), sales(12), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("Seasonal naive", "MASE", "season 12"))


def test_the_command_writes_every_horizon(run, tmp_path):
    run.model.save(tmp_path / "model.safetensors")
    SALES.write_csv(tmp_path / "sales.csv")
    done = esnfed("predict", ".", "sales.csv", "--out", "next.csv", "--latest", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    written, expected = pl.read_csv(tmp_path / "next.csv"), run.model.predict(SALES).filter(t=MONTHS[-1])
    np.testing.assert_allclose(written["upper_12"], expected["upper_12"])


def test_held_out_forecasts_are_made_after_all_that_was_learnt_from():
    job = Job.of(panel_job(horizons=[1, 24], scale="own"))
    dataset = Dataset(job, read_panel(sales(2), job.data))
    learnt, scored = (
        np.flatnonzero(rows[:120]) for rows in (dataset.training, dataset.examples.scored(dataset.held_out))
    )
    assert (dataset.parts[dataset.examples.usable] >= 0).all()
    assert scored.tolist() == list(range(learnt.max() + 24, 119))


def test_month_by_month_scoring_gives_what_the_whole_history_does(tmp_path):
    frame = sales(12).with_columns(x=pl.col("v").shift(-1).over("id") * 3)
    frame = frame.with_columns(pl.when(pl.col("t") != MONTHS[102]).then(pl.col("v")))
    job = panel_job(horizons=HORIZONS)
    job["data"]["inputs"] = ["x"]
    model = simulate(job, frame).model
    model.scorer().save(tmp_path / "state")
    scorer = model.scorer(tmp_path / "state")
    with pytest.warns(EsnfedWarning, match="too short to warm"):
        pieces = [scorer.score(frame.filter(t=MONTHS[0]))]
    scorer.save(tmp_path / "state")
    for first, last in ((1, 100), (101, 101), (102, 102), (103, 119)):
        scorer = model.scorer(tmp_path / "state")
        pieces.append(scorer.score(frame.filter(pl.col("t").is_between(MONTHS[first], MONTHS[last]))))
        scorer.save(tmp_path / "state")
    numbers = pl.selectors.float()
    np.testing.assert_allclose(
        pl.concat(pieces).sort("id", "t").select(numbers), model.predict(frame).select(numbers), rtol=1e-9
    )
    # An input of each series' own size, which tells next month's value, is put to use.
    assert relative_errors(model, frame, "prediction_1")[0] < 0.025


@pytest.mark.filterwarnings("error:.*Check their units")
@pytest.mark.parametrize("predict", ["level", "volatility"])
def test_a_small_series_is_not_taken_for_one_in_other_units(predict):
    frame = sales(12).with_columns(
        orders=pl.col("v").shift(-1).over("id"), rate=4 + pl.col("t").dt.month() / 12
    )
    job = panel_job(predict=predict)
    job["data"]["inputs"] = ["orders", "rate"]
    model, small = simulate(job, frame).model, frame.filter(pl.col("id") < "s004")
    model.predict(small)
    with pytest.warns(EsnfedWarning, match="'rate' are far smaller"):
        model.predict(small.with_columns(pl.col("rate") / 100))


@pytest.mark.filterwarnings("error:.*Check their units")
def test_nor_is_the_largest_series_that_was_trained_on():
    sizes = np.sort(np.random.default_rng(0).lognormal(0, 3, 600))
    frame = sales(600, sizes=(1, 1)).with_columns(pl.col("v") * np.repeat(sizes, len(MONTHS)))
    frame, job = frame.with_columns(orders=3 * pl.col("v").shift(-1).over("id")), panel_job()
    job["data"]["inputs"] = ["orders"]
    model, largest = simulate(job, frame).model, frame.filter(id="s599")
    model.predict(largest)
    with pytest.warns(EsnfedWarning, match="'orders' lie far outside"):
        model.predict(largest.with_columns(pl.col("orders") * 1000))


def test_a_resumed_run_keeps_what_was_agreed_and_equals_retraining(tmp_path):
    job = panel_job(horizons=[1, 2], washout=13) | {"validation": {"folds": 1, "holdout": 0}}
    frames = [sales(6, seed=seed).with_columns(id=pl.col("id") + str(seed)) for seed in range(2)]
    for resume, months in (({}, MONTHS[:119]), ({"resume": str(tmp_path)}, MONTHS[119:])):
        new = [frame.filter(pl.col("t").is_in(months.implode())) for frame in frames]
        model = simulate(job | {"strategy": {"l2": 5.0, **resume}}, new, tmp_path).model
    z, y = pooled(model, frames)
    assert (model.task.season, model.task.baseline) == (12, "smoothing")
    np.testing.assert_allclose(
        z @ model.members[0].weights, z @ ridge_by_qr(z, y, 5.0, np.ones(z.shape[1])), atol=1e-7
    )


def test_a_private_run_forecasts_every_horizon():
    frame = sales(900)
    privacy = {"epsilon": 3.0, "ranges": {"v": [0, 1e8]}}
    model = simulate(panel_job(horizons=[1, 3], season=12) | {"privacy": privacy}, frame, sites=3).model
    own, no_change = relative_errors(model, frame, "prediction_3", 3)
    assert own < 0.25 * no_change


@pytest.mark.parametrize("row", [0, 1, 250])
@pytest.mark.parametrize("task", [{}, {"scale": "own"}, {"predict": "volatility", "horizon": 5}], ids=str)
def test_one_wild_cell_spoils_neither_the_model_nor_later_forecasts(task, row):
    clean = series_frame(100 + autoregressive(900, 0.5))
    wild = clean.with_columns(v=pl.when(pl.col("t") == row).then(9999999.0).otherwise("v"))
    runs = [simulate(forecast_job(**task) | {"reservoir": {"size": 10}}, each) for each in (clean, wild)]
    with pytest.warns(EsnfedWarning, match="read as missing: 1") if row else np.errstate():
        expected, got = (run.model.predict(each)[300:] for run, each in zip(runs, (clean, wild), strict=True))
    assert any("read as missing: 1" in note for note in runs[1].record["notes"]) == bool(row)
    for name in ("prediction", "upper"):
        assert (got[name] - expected[name]).abs().mean() < 0.1


@pytest.mark.parametrize("lost", [1, 29])
def test_the_season_keeps_its_phase_across_months_with_no_row(run, lost):
    gappy = SALES.filter(~pl.col("t").is_between(MONTHS[92 - lost], MONTHS[91]))
    assert relative_errors(run.model, gappy, "prediction_3", 3)[0] < 0.06
    scorer = run.model.scorer()
    before, after = (pl.col("t") <= MONTHS[91 - lost], pl.col("t") >= MONTHS[91 - lost])
    pieces = pl.concat([scorer.score(gappy.filter(rows)) for rows in (before, after)]).sort("id", "t")
    np.testing.assert_allclose(pieces["upper_3"], run.model.predict(gappy)["upper_3"], rtol=1e-9)


def test_a_series_that_really_leaps_is_followed(run):
    leaping = SALES.filter(id="s000").with_columns(
        v=pl.col("v") * pl.when(pl.col("t") > MONTHS[60]).then(1e4).otherwise(1)
    )
    with pytest.warns(EsnfedWarning, match="read as missing"):
        assert relative_errors(run.model, leaping, "prediction_1")[0] < 0.08


def test_a_shrinking_series_is_not_forecast_below_zero(run):
    falling = pl.DataFrame({"id": "x", "t": MONTHS[:30], "v": np.linspace(300, 1, 30)})
    predicted = run.model.predict(falling)
    assert predicted["prediction_12"].min() > 0
    assert predicted["lower_12"].min() >= 0


DAYS = pl.date_range(date(2020, 1, 1), date(2021, 12, 31), eager=True)
WEEKDAYS = DAYS.filter(DAYS.dt.weekday() <= 5)


@pytest.mark.parametrize(
    ("times", "season"),
    [
        (MONTHS, 12),
        (MONTHS.dt.month_end(), 12),
        (MONTHS[::3], 4),
        (MONTHS[::12], 1),
        (DAYS[::7], 52),
        (DAYS, 7),
        (WEEKDAYS, 5),
        (WEEKDAYS.filter(pl.int_range(len(WEEKDAYS), eager=True) % 28 != 0), 1),
        (pl.Series([datetime(2020, 1, 1) + timedelta(hours=hour) for hour in range(100)]), 24),
        (pl.Series(range(100)), 1),
    ],
)
def test_the_season_is_read_from_a_plain_calendar(times, season):
    panel = read_panel(pl.DataFrame({"t": times, "v": 1.5}), Job.of(forecast_job()).data)
    assert season_of(panel, panel.times) == season


def test_a_single_seasonal_series_gets_its_season():
    frame = sales(1)
    model = simulate(forecast_job(), frame[:96]).model
    own, no_change = relative_errors(model, frame)
    assert own < 0.7 * no_change


def test_a_long_smooth_season_is_trusted():
    """From one week to the next it moves less than the noise does."""
    weeks = np.arange(260)
    season = 10 + 3 * np.sin(2 * np.pi * weeks / 52)
    frame = series_frame(season + np.random.default_rng(0).normal(0, 0.3, 260))
    predicted = simulate(forecast_job(season=52, horizon=13), frame).model.predict(frame)["prediction"]
    assert np.abs(predicted.to_numpy()[-65:-13] - season[-52:]).mean() < 0.4


def test_the_hub_can_fill_in_only_what_a_job_leaves_open():
    job = Job.of(panel_job(season=4))
    agreed = agreeing(job, {"task": {"season": 12, "scale": "own"}}).task
    assert (agreed.season, agreed.scale) == (4, "own")
    for tables in (
        {"task": {"washout": 0}},
        {"data": {"held_out": "v"}},
        {"task": {"clip": -1}},
        {"privacy": {"epsilon": 9}},
    ):
        with pytest.raises(Refusal):
            agreeing(job, tables)


def test_the_volatility_of_a_rate_that_seldom_moves_is_refused():
    job = {
        "data": {"time": "date", "target": "rate"},
        "task": {"kind": "forecast", "predict": "volatility", "horizon": 10},
    }
    with pytest.raises(EsnfedError, match=r"'rate' stands still through \d\d% of the windows"):
        simulate(job, TESTS / "forecasts/inputs/policy_rate.csv")


def test_the_report_gives_the_longest_gap(tmp_path):
    job = {"data": {"time": "date", "target": "rate"}, "task": {"kind": "forecast"}}
    simulate(job, TESTS / "tables/faults/hole.csv", tmp_path)
    assert "The longest gap between two rows is 477 usual steps" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("task", "strategy", "message"),
    [
        ({"horizons": [1, 2], "horizon": 3}, "ridge", "Remove horizon"),
        ({"horizons": []}, "ridge", "horizons"),
        ({"season": 12, "predict": "volatility"}, "ridge", "season is for levels"),
        ({"horizons": [1, 2]}, "quantile", "fits one horizon"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(task, strategy, message):
    with pytest.raises(EsnfedError, match=message):
        Job.of(forecast_job(**task) | {"strategy": {"name": strategy}})
