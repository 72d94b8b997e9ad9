"""Sums are sent coarsely where that changes nothing, and finely where it would."""

import numpy as np
import polars as pl
import pytest

from esnfed_core.datasets import narma10, rossler
from esnfed_server.federation.federation import Federation
from esnfed_simulations import simulate
from esnfed_simulations.demo import JOB, banks
from support.samples import CREDIT_JOB, NARMA_JOB, narma_frame


@pytest.fixture
def unrounded(monkeypatch):
    """Simulates with every sum in the widest ring, and every fold sent for every candidate."""

    def run(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr("esnfed_server.strategies.base.CohortSize", lambda *_: None)
            return simulate(*arguments, **options)

    return run


def assert_same_model(run, expected, frame, column, tolerance):
    assert run.record["reservoir"] == expected.record["reservoir"]
    assert run.record["fit"]["l2"] == expected.record["fit"]["l2"]
    ours, theirs = (each.model.predict(frame)[column].drop_nulls() for each in (run, expected))
    assert (ours - theirs).abs().max() < tolerance * theirs.std()


def test_the_default_credit_job_takes_under_6_mb_a_site_and_gives_the_same_model(unrounded):
    data = banks(4)
    run = simulate(JOB, data)
    assert sum(run.record["bytes"].values()) / 4 < 6e6
    assert_same_model(run, unrounded(JOB, data), data["bank-1"], "p_1", 1e-8)


@pytest.mark.parametrize("series", ["narma", "rossler"])
def test_an_ill_conditioned_fit_equals_the_pooled_one(unrounded, series):
    frames = [narma_frame(1500, seed) for seed in range(4)]
    if series == "rossler":
        now, later = (values.reshape(4, -1) for values in rossler(6000, dt=0.05))
        frames = [frame.with_columns(u=now[at], y=later[at]) for at, frame in enumerate(frames)]
    job = NARMA_JOB | {"reservoir": {}}
    assert_same_model(simulate(job, frames), unrounded(job, frames), frames[0], "prediction", 1e-6)


def test_labels_that_only_faint_directions_explain_get_finer_grams(unrounded):
    u = narma10(6000, rng=0)[0].reshape(1000, 6) - 0.25
    frame = pl.DataFrame({"id": np.repeat(np.arange(1000), 6), "u": u.ravel()})
    frame = frame.with_columns(y=np.repeat((u[:, -1] + np.abs(u[:, -2]) > 0.12).astype(int), 6))
    job = {
        "data": {"entity": "id", "inputs": ["u"], "target": "y"},
        "task": {"kind": "classify"},
        "reservoir": {"size": 30, "leaking_rate": 1.0, "input_scaling": [0.01, 0.02]},
    }
    run = simulate(job, frame, sites=4)
    assert run.record["fit"]["l2"] < 1e-4
    assert_same_model(run, unrounded(job, frame, sites=4), frame, "p_1", 1e-6)


@pytest.mark.parametrize("masked", [True, False])
def test_an_answer_that_breaks_its_bound_is_sent_again_in_a_wider_ring(credit_sample, monkeypatch, masked):
    job, exchanges, close = CREDIT_JOB | {"privacy": {"secure_aggregation": masked}}, [], Federation._close
    monkeypatch.setattr(
        Federation, "_close", lambda self: (exchanges.append(self.traffic.exchanges), close(self))
    )
    expected = simulate(job, credit_sample, sites=3)
    monkeypatch.setattr("esnfed_core.pooled_grams.CohortSize.bound", 1.0)
    assert_same_model(simulate(job, credit_sample, sites=3), expected, credit_sample, "p_1", 1e-7)
    assert exchanges[1] > exchanges[0]
