"""A scoring state in format 2, whose ids are an array. The fixture is format 1's state, saved again."""

from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

from esnfed_core import load_model
from esnfed_simulations import simulate

V1, V2 = (Path(__file__).with_name(version) for version in ("v1", "v2"))


def test_it_goes_on_as_format_1_did():
    scores = load_model(V1 / "forecast").scorer(V2 / "state/state.safetensors").score(V1 / "series.csv")
    assert_frame_equal(scores, pl.read_csv(V1 / "forecast/expected.csv", schema=scores.schema), rel_tol=1e-9)


def test_its_ids_may_be_more_than_a_header_holds(tmp_path):
    rows = pl.int_range(3000)
    frame = pl.select(id=(rows % 1000).cast(pl.String), t=rows // 1000, x=rows.sin(), y=rows.cos())
    data = {"entity": "id", "time": "t", "inputs": ["x"], "target": "y"}
    model = simulate({"data": data, "task": {"kind": "regress"}, "reservoir": {"size": 10}}, frame).model
    # As JSON, each of these letters takes six bytes. A header may take 100 MB.
    frame = frame.with_columns(id=pl.col("id") + "語" * 17_000)
    scorer = model.scorer()
    scorer.score(frame[:1000])
    scorer.save(tmp_path / "state")
    assert (tmp_path / "state").stat().st_size > 100e6
    assert_frame_equal(
        model.scorer(tmp_path / "state").score(frame[1000:1010]), scorer.score(frame[1000:1010])
    )
