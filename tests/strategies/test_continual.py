"""A resumed run against ridge on all the rows at once."""

import numpy as np
import polars as pl
import pytest

from esnfed_client.guards.approvals import Approvals
from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_core.models.model import load_model
from esnfed_core.tables import read_panel
from esnfed_protocols.digest import without_paths
from esnfed_protocols.job import Job
from esnfed_simulations import local, simulate
from esnfed_simulations.engine import SimulatedSite
from support.pooled import pooled, ridge_by_qr
from support.samples import (
    CREDIT_JOB,
    NARMA_JOB,
    SMALL,
    autoregressive,
    forecast_job,
    narma_frame,
    series_frame,
)

L2 = 0.5
# This reservoir hardly forgets, so only a state that is really carried over gives the same answer.
SLOW = {"reservoir": SMALL | {"leaking_rate": 0.02}}
REGRESS = NARMA_JOB | SLOW | {"task": {"kind": "regress", "washout": 20}}
SERIES = [narma_frame(900, seed) for seed in range(2)]
WALKS = [series_frame(autoregressive(900, 0.9, seed)) for seed in range(2)]


def between(frames, first, last, column="t"):
    return [frame.filter(pl.col(column).cast(pl.Int64).is_between(first, last, "left")) for frame in frames]


def train(job, frames, out, resume=None, engine="local", policy=None, **strategy):
    strategy |= {"l2": L2} | ({} if resume is None else {"resume": str(resume)})
    return simulate(job | {"strategy": strategy}, frames, out, engine=engine, policy=policy)


def assert_is_ridge(model, frames, weights=1.0):
    z, y = pooled(model, frames)
    expected = ridge_by_qr(z, y, L2, model.task.penalised(model.members[0].features), weights)
    np.testing.assert_allclose(z @ model.members[0].weights, z @ expected, atol=1e-8)


@pytest.mark.parametrize("overlap", [1000, 0], ids=["whole files", "new rows only"])
@pytest.mark.parametrize(
    ("job", "frames"),
    [
        (REGRESS, SERIES),
        (forecast_job(washout=20) | SLOW, WALKS),
        (
            forecast_job(washout=20, predict="volatility", horizon=5)
            | SLOW
            | {"validation": {"folds": 1, "holdout": 0}},
            WALKS,
        ),
    ],
    ids=["regress", "level", "volatility"],
)
def test_two_updates_equal_retraining(job, frames, overlap, tmp_path):
    train(job, between(frames, 0, 400), tmp_path)
    train(job, between(frames, 400 - overlap, 650), tmp_path, tmp_path)
    assert_is_ridge(train(job, between(frames, 650 - overlap, 900), tmp_path, tmp_path).model, frames)


def test_entities_may_pause_arrive_and_get_their_targets_late(tmp_path):
    job = REGRESS | {"data": REGRESS["data"] | {"entity": "id"}}
    whole = pl.concat(narma_frame(300, seed).with_columns(id=pl.lit(name)) for seed, name in enumerate("abc"))
    whole = whole.with_columns(pl.col("t").cast(pl.Date))
    t, name = pl.col("t").cast(pl.Int64), pl.col("id")
    first = whole.filter(t < 100, name != "a").with_columns(y=pl.when(t < 90).then("y"))
    train(job, first, tmp_path)
    train(job, whole.filter((name == "a") | (name == "c") & t.is_between(90, 199)), tmp_path, tmp_path)
    last = whole.filter((name == "b") & (t >= 100) | (name == "c") & (t >= 200))
    never_known = (name == "b") & t.is_between(90, 99)
    expected = whole.with_columns(y=pl.when(~never_known).then("y"))
    assert_is_ridge(train(job, last, tmp_path, tmp_path).model, [expected])


def test_classification_adds_only_new_entities(credit_sample, tmp_path):
    train(CREDIT_JOB, between([credit_sample], 0, 800, "account"), tmp_path / "a")
    run = train(CREDIT_JOB, between([credit_sample], 500, 2000, "account"), tmp_path / "b", tmp_path / "a")
    assert_is_ridge(run.model, [credit_sample])
    assert run.model.predict(credit_sample)["p_1"].mean() == pytest.approx(
        credit_sample["default"].mean(), abs=0.02
    )


def test_forgetting_weighs_the_earlier_rows_down(tmp_path):
    train(REGRESS, between(SERIES, 0, 400), tmp_path)
    run = train(REGRESS, SERIES, None, tmp_path, forgetting=0.25)
    assert_is_ridge(run.model, SERIES, np.tile(np.where(np.arange(20, 900) < 400, 0.25, 1), 2))


def test_a_site_that_joins_brings_all_its_rows(tmp_path):
    train(REGRESS, {"old": SERIES[0][:400]}, tmp_path)
    assert_is_ridge(train(REGRESS, {"old": SERIES[0], "new": SERIES[1]}, None, tmp_path).model, SERIES)


def test_a_site_that_missed_a_run_catches_up_from_its_own_folder(tmp_path):
    def train_sites(frames, **strategy):
        sites = [
            SimulatedSite(name, read_panel(frame, job.data), Policy.permitting(job, 1), tmp_path / name)
            for name, frame in zip("ab", frames, strict=False)
        ]
        update = Job.of(REGRESS | {"strategy": {"l2": L2, **strategy}})
        for site in sites:
            Approvals(site.folder).grant(without_paths(update))
        local.run(update, sites, tmp_path / "hub", print)

    job = Job.of(REGRESS)
    train_sites(between(SERIES, 0, 300))
    train_sites(between(SERIES[:1], 0, 600), resume=str(tmp_path / "hub"))
    train_sites(SERIES, resume=str(tmp_path / "hub"))
    assert_is_ridge(load_model(tmp_path / "hub"), SERIES)


def test_repeating_an_update_counts_nothing_twice(tmp_path):
    train(REGRESS, between(SERIES, 0, 400), tmp_path / "a")
    for _ in range(2):
        assert_is_ridge(train(REGRESS, SERIES, tmp_path / "b", tmp_path / "a").model, SERIES)
    kept = (tmp_path / "b" / "model.safetensors").read_bytes()
    with pytest.raises(EsnfedError, match="too few new rows"):
        train(REGRESS, SERIES, tmp_path / "b", tmp_path / "b")
    assert (tmp_path / "b" / "model.safetensors").read_bytes() == kept


def test_a_policys_minimum_of_new_records_holds(tmp_path):
    policy = Policy(min_cohort=2, min_records=1, min_new_records=50)
    train(REGRESS, between(SERIES, 0, 400), tmp_path)
    with pytest.raises(EsnfedError, match="min_new_records"):
        train(REGRESS, between(SERIES, 0, 449), None, tmp_path, policy=policy)
    enough = between(SERIES, 0, 450)
    assert_is_ridge(train(REGRESS, enough, None, tmp_path, policy=policy).model, enough)


def test_a_resume_that_could_miscount_is_refused(tmp_path):
    train(REGRESS, between(SERIES, 0, 400), tmp_path)
    with pytest.raises(EsnfedError, match=r"\[reservoir\] is not what it was"):
        train(REGRESS | {"reservoir": SMALL}, SERIES, None, tmp_path)
    with pytest.raises(EsnfedError, match="same name again"):
        train(REGRESS, dict(zip("xy", SERIES, strict=True)), None, tmp_path)
    with pytest.raises(EsnfedError, match="a file for each site"):
        simulate(REGRESS | {"strategy": {"resume": str(tmp_path)}}, SERIES[0], sites=2)
    with pytest.raises(EsnfedError, match="type of time"):
        train(REGRESS, [frame.with_columns(pl.col("t").cast(pl.Date)) for frame in SERIES], None, tmp_path)
    (tmp_path / "sites" / "site-1" / "bookmark.safetensors").write_bytes(b"cut short")
    with pytest.raises(EsnfedError, match="no readable bookmark"):
        train(REGRESS, SERIES, None, tmp_path)
    train(REGRESS, SERIES, tmp_path, name="ensemble")
    with pytest.raises(EsnfedError, match="kept no totals"):
        train(REGRESS, SERIES, None, tmp_path)


@pytest.mark.slow
def test_an_update_runs_over_the_network(tmp_path):
    train(REGRESS, between(SERIES, 0, 400), tmp_path)
    assert_is_ridge(train(REGRESS, between(SERIES, 400, 900), None, tmp_path, "network").model, SERIES)
