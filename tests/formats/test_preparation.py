"""Gaps under a model of format 1, and the files of format 2, whose fixtures are never regenerated."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from esnfed_core import load_model
from esnfed_core.errors import EsnfedWarning

HERE = Path(__file__).parent
GAPPY = pl.read_csv(HERE / "v2/preparation/gappy.csv")


def assert_as_then(scores, path):
    assert_frame_equal(scores, pl.read_csv(path, schema=scores.schema), rel_tol=1e-8)


def test_a_model_of_format_1_still_leaves_out_rows_before_its_first_complete_one():
    with pytest.warns(EsnfedWarning, match="Entities left with no prediction: 1"):
        scores = load_model(HERE / "v1/gaps/classify.safetensors").predict(GAPPY)
    assert_as_then(scores, HERE / "v1/gaps/classify.csv")


def test_a_state_of_format_1_still_fills_gaps_from_its_last_inputs():
    scorer = load_model(HERE / "v1/gaps/forecast.safetensors").scorer(HERE / "v1/gaps/state.safetensors")
    assert_as_then(scorer.score(GAPPY.filter(pl.col("t") >= 12)), HERE / "v1/gaps/forecast.csv")


def test_a_scorecard_of_format_2_predicts_what_it_did():
    folder = HERE / "v2/preparation"
    assert_as_then(load_model(folder / "classify.safetensors").predict(GAPPY), folder / "classify.csv")


def test_a_state_of_format_2_goes_on():
    folder = HERE / "v2/preparation"
    scorer = load_model(folder / "regress.safetensors").scorer(folder / "state.safetensors")
    assert_as_then(scorer.score(GAPPY.filter(pl.col("t") >= 12)), folder / "regress.csv")
