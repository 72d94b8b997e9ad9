"""A model of format 2 that was tuned and shifted, with grades, a monotone input and a training profile."""

from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

from esnfed_core import evaluate, load_model

FOLDER = Path(__file__).parent / "v2/tuned"


def test_it_scores_as_it_did_and_still_knows_its_training_names():
    model = load_model(FOLDER)
    scores = model.predict(FOLDER / "rows.csv")
    assert_frame_equal(scores, pl.read_csv(FOLDER / "scores.csv", schema=scores.schema), rel_tol=1e-8)
    assert evaluate(model, FOLDER / "rows.csv")["metrics"]["psi"]["inputs"].keys() == {"a", "b"}
