"""Format 2: a hazard model of made-up names, its state, and a run of format 1's forecast job."""

from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

from esnfed_client.bookmark import Bookmark
from esnfed_core import load_model
from esnfed_core.data.agreement import agreed_in, agreeing
from esnfed_core.tables import read_panel
from esnfed_protocols.job import Job
from esnfed_server.continual import EarlierRun

V1, V2 = (Path(__file__).with_name(version) for version in ("v1", "v2"))


def test_a_hazard_model_goes_on_from_its_state():
    folder = V2 / "hazard"
    scores = load_model(folder).scorer(folder / "state.safetensors").score(folder / "rows.csv")
    assert_frame_equal(scores, pl.read_csv(folder / "scores.csv", schema=scores.schema), rel_tol=1e-9)


def test_totals_and_a_bookmark_let_a_run_resume():
    job = Job.of(
        Job.load(V1 / "forecast/job.toml").model_dump() | {"strategy": {"resume": str(V2 / "resume")}}
    )
    assert EarlierRun.of(job).follows == dict.fromkeys("abc", "e871d31cceed10ec")
    job = agreeing(job, agreed_in(load_model(V2 / "resume").study))
    panel = read_panel(pl.read_csv(V1 / "series.csv")[:210], job.data)
    unread = Bookmark.load(V2 / "resume", job, panel).unread(panel, job)
    assert unread.times.to_list() == list(range(198, 210))
