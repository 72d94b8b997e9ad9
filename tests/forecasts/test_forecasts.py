import numpy as np
import polars as pl
import pytest

from esnfed_core.data.dataset import Dataset
from esnfed_core.errors import EsnfedWarning
from esnfed_core.tables import read_panel
from esnfed_protocols.job import Job
from esnfed_simulations import simulate
from esnfed_simulations.experiments.forecasts import next_day, volatility
from esnfed_simulations.experiments.real_data import market_series
from support.samples import autoregressive, forecast_job, series_frame

TASKS = [{}, {"predict": "change", "horizon": 3}, {"predict": "volatility", "horizon": 10}]


def test_next_day_levels_are_never_worse_than_no_change():
    for name, values in market_series().items():
        scores = next_day(values, n_sites=8)
        assert scores["model"] <= 1.01 * scores["no change"], name
        assert 0.87 <= scores["coverage"] <= 0.93, name


def test_volatility_beats_ewma_and_har():
    scores = pl.DataFrame([volatility(values, n_sites=3) for values in market_series().values()])
    ratios = scores["model"] / scores.select("EWMA", "HAR").min_horizontal()
    assert ratios.mean() < 1
    assert ratios.max() <= 1.02
    assert scores["coverage"].is_between(0.87, 0.93).all()


def test_real_signal_is_used_and_noise_is_not():
    signal, noise = (next_day(autoregressive(3000, persistence), n_sites=3) for persistence in (0.5, 1))
    assert signal["model"] / signal["no change"] == pytest.approx(np.sqrt(1.5 / 2), abs=0.03)
    assert noise["model"] == pytest.approx(noise["no change"], rel=1e-9)


@pytest.fixture(scope="module", params=TASKS, ids=lambda task: task.get("predict", "level"))
def trained(request):
    frame = series_frame(100 + autoregressive(1500, 0.5)).with_columns(
        other=autoregressive(1500, 0.9, seed=1)
    )
    job = forecast_job(**request.param)
    job["data"]["inputs"] = ["v", "other"]
    return simulate(job, frame, sites=3).model, frame


def test_editing_later_rows_changes_no_earlier_prediction(trained):
    model, frame = trained
    edited = frame.with_columns(pl.col("v", "other") * pl.when(pl.col("t") >= 1000).then(-3).otherwise(1))
    before, after = model.predict(frame).to_numpy(), model.predict(edited).to_numpy()
    np.testing.assert_allclose(before[:1000], after[:1000], rtol=1e-12, atol=1e-12)
    assert np.isfinite(before).all()
    assert (before[1000:, 1] != after[1000:, 1]).any()


def test_forecasts_are_in_the_users_units(trained):
    model, frame = trained
    predicted = model.predict(frame)
    typical = {"level": 100, "change": 0, "volatility": frame["v"].diff().std()}[model.task.predict]
    assert predicted["prediction"].mean() == pytest.approx(typical, abs=0.1)
    assert (predicted["lower"] < predicted["upper"]).all()


def test_daily_scoring_resumes_from_a_saved_state(trained, tmp_path):
    model, frame = trained
    frame = frame[:300].with_columns(other=pl.when(pl.col("t") != 200).then("other"))
    scorer = model.scorer()
    with pytest.warns(EsnfedWarning, match="too short to warm"):
        pieces = [scorer.score(frame[:5])]
    pieces.append(scorer.score(frame[5:200]))
    scorer.save(tmp_path / "state")
    scorer = model.scorer(tmp_path / "state")
    pieces += [scorer.score(frame[200:201]), scorer.score(frame)]
    np.testing.assert_allclose(pl.concat(pieces).to_numpy(), model.predict(frame).to_numpy(), atol=1e-10)


@pytest.mark.parametrize("horizon", [1, 7])
def test_validation_runs_forward_with_a_gap_of_the_horizon(horizon):
    job = Job.of(forecast_job(horizon=horizon))
    panel = read_panel(series_frame(autoregressive(400, 0.5)), job.data)
    parts = Dataset(job, panel).parts
    for part in range(job.n_parts - 1):
        assert np.flatnonzero(parts == part + 1).min() - np.flatnonzero(parts == part).max() == horizon


def test_targets_stay_inside_their_entity():
    job = forecast_job(horizon=2, washout=0)
    job = Job.of(job | {"data": job["data"] | {"entity": "id"}})
    frame = pl.DataFrame({"id": list("aaaabbb"), "t": [1, 2, 3, 4, 1, 2, 3], "v": [0, 1, 3, 3, 10, 10, 15]})
    targets = Dataset(job, read_panel(frame, job.data)).examples.targets
    assert targets[[0, 1, 4]].tolist() == [3, 2, 5]
    assert np.isnan(targets[[2, 3, 5, 6]]).all()


def test_the_reports_baselines_are_the_textbook_ones():
    values = market_series()["log S&P 500"]
    job = forecast_job(predict="volatility", horizon=10)
    job["data"]["held_out"] = "test"
    frame = series_frame(values).with_columns(test=pl.col("t") >= int(0.7 * len(values)))
    reported, independent = simulate(job, frame).metrics["baselines"], volatility(values, n_sites=1)
    for name in ("EWMA", "HAR"):
        assert reported[name]["rmse"] == pytest.approx(independent[name], rel=0.01)


def test_a_panel_of_six_months_can_be_forecast(credit_sample):
    data = {"time": "month", "entity": "account", "target": "bill", "inputs": ["paid", "limit"]}
    run = simulate({"data": data, "task": {"kind": "forecast"}}, credit_sample, sites=3)
    assert 1400 < run.metrics["examples"] <= 1500  # an account that has never had a bill has no scale
    assert run.metrics["rmse"] <= 1.01 * run.metrics["baselines"]["No change"]["rmse"]
