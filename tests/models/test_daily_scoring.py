"""A state either gives what the whole history would, or says why it cannot."""

from datetime import date

import polars as pl
import pytest

from esnfed_core.errors import EsnfedError, EsnfedWarning
from esnfed_simulations import simulate
from support.samples import autoregressive, esnfed, forecast_job

pytestmark = pytest.mark.filterwarnings("error::esnfed_core.errors.EsnfedWarning")

DAYS = pl.date_range(date(2020, 1, 1), date(2024, 1, 1), eager=True)
WEEKDAYS = DAYS.filter(DAYS.dt.weekday() <= 5)[:900]
SERIES = pl.DataFrame({"t": WEEKDAYS, "v": autoregressive(900, 0.5)})
JOB = forecast_job(predict="volatility", horizon=5)


@pytest.fixture(scope="module")
def model():
    return simulate(JOB, SERIES).model


@pytest.fixture
def scorer(model, tmp_path):
    scorer = model.scorer()
    scorer.score(SERIES[100:800])
    scorer.save(tmp_path / "state")
    return model.scorer(tmp_path / "state")


def last(predictions):
    return round(predictions["prediction"][-1], 9)


def test_weekends_and_a_longer_file_pass(model, scorer):
    for at in range(800, 820):
        scorer.score(SERIES[at])
    assert last(scorer.score(SERIES)) == last(model.predict(SERIES[100:]))


def test_skipped_weeks_are_refused_and_can_be_made_up(model, scorer):
    with pytest.raises(EsnfedError, match=f"missing before {WEEKDAYS[810]}"):
        scorer.score(SERIES[810:])
    assert last(scorer.score(SERIES[800:])) == last(model.predict(SERIES[100:]))


def test_a_true_gap_passes_when_the_file_shows_both_its_ends(model, scorer):
    gappy = pl.concat([SERIES[100:800], SERIES[850:]])
    assert last(scorer.score(gappy[699:])) == last(model.predict(gappy))


def test_a_day_that_was_missed_shows_in_the_whole_file(scorer):
    scorer.score(pl.concat([SERIES[800], SERIES[802]]))
    with pytest.raises(EsnfedError, match="never scored with this state"):
        scorer.score(SERIES)


def test_one_entity_among_several_may_pause():
    panel = pl.concat(SERIES.with_columns(id=pl.lit(name)) for name in "abc")
    scorer = simulate(JOB | {"data": JOB["data"] | {"entity": "id"}}, panel).model.scorer()
    scorer.score(panel.filter(pl.col("t") < pl.when(id="a").then(WEEKDAYS[700]).otherwise(WEEKDAYS[800])))
    assert len(scorer.score(panel.filter(t=WEEKDAYS[800]))) == 3
    with pytest.raises(EsnfedError, match="earlier rows of 'a'"):
        scorer.score(panel)


def test_a_history_that_is_still_cold_gets_a_note(model):
    with pytest.warns(EsnfedWarning, match="too short to warm"):
        model.scorer().score(SERIES[-1])


def test_a_mistyped_state_does_not_forecast_from_one_row(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    SERIES[:-1].write_csv(tmp_path / "past.csv")
    SERIES[-1].write_csv(tmp_path / "today.csv")

    def predict(data, state):
        return esnfed("predict", ".", data, "--out", f"from-{data}", "--state", state, cwd=tmp_path)

    assert "Starting a new state" in predict("past.csv", "state").stdout
    assert "There is no state at sate" in predict("today.csv", "sate").stderr
    assert not (tmp_path / "sate").exists()
    assert not (tmp_path / "from-today.csv").exists()
    assert "new state" not in predict("today.csv", "state").stdout
    assert last(pl.read_csv(tmp_path / "from-today.csv")) == last(model.predict(SERIES))
