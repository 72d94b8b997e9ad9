"""A seasonal forecast with its scoring state, and a classifier with oscillators, as 0.2 wrote them."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from esnfed_core import load_model

FOLDER = Path(__file__).with_name("v2") / "sequences"
# The stored rows are few, and so unlike the training data.
pytestmark = pytest.mark.filterwarnings("ignore::esnfed_core.errors.EsnfedWarning")


def test_a_seasonal_forecast_goes_on_from_its_state():
    model = load_model(FOLDER / "forecast.safetensors")
    resumed = model.scorer(FOLDER / "state.safetensors").score(FOLDER / "sales.csv")
    expected = pl.read_csv(FOLDER / "forecasts.csv", schema=resumed.schema)
    assert_frame_equal(resumed, expected, rel_tol=1e-9)
    assert_frame_equal(model.predict(FOLDER / "sales.csv")[40:], expected, rel_tol=1e-9)


def test_oscillators_score_as_they_did():
    scores = load_model(FOLDER / "oscillators.safetensors").predict(FOLDER / "histories.csv")
    # Their sums are in single precision, in an order that depends on the processor.
    assert_frame_equal(scores, pl.read_csv(FOLDER / "classes.csv", schema=scores.schema), abs_tol=1e-4)
