"""What every strategy owes its user, whatever it minimises."""

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from esnfed_client.guards.policy import Policy
from esnfed_client.workspace import Workspace
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.solvers.losses import Probe
from esnfed_core.statistics.base import Features
from esnfed_core.statistics.gradients import Gradients
from esnfed_core.statistics.own_ridge import GramProduct, LocalEpochs, OwnMember
from esnfed_core.tables.settings import FileSettings
from esnfed_protocols.job import Job
from esnfed_simulations import simulate
from esnfed_simulations.experiments.alignment import align
from support.samples import (
    CREDIT_JOB,
    NARMA_JOB,
    SMALL,
    autoregressive,
    forecast_job,
    narma_frame,
    series_frame,
)

QUIET = {"federation": {"deliver": False}}
FOR_NUMBERS = ["lasso", "elastic-net", "huber", "quantile", "fedavg", "ensemble"]


def run(job, data, sites=3, **strategy):
    return simulate(job | QUIET | {"strategy": strategy}, data, sites=sites)


@pytest.mark.parametrize("name", FOR_NUMBERS)
def test_a_forecast_stays_at_no_change_on_a_random_walk_and_leaves_it_for_a_real_signal(name):
    job = forecast_job() | {"reservoir": SMALL}
    settings = {"rounds": 5} if name == "fedavg" else {"levels": [0.5]} if name == "quantile" else {}

    def over_no_change(persistence):
        metrics = run(job, series_frame(autoregressive(3000, persistence)), name=name, **settings).metrics
        return metrics["rmse"] / metrics["baselines"]["No change"]["rmse"]

    assert over_no_change(1.0) == pytest.approx(1, abs=1e-9)
    assert over_no_change(0.3) < 0.9


@pytest.mark.parametrize("name", ["lasso", "elastic-net", "fedavg", "ensemble"])
def test_class_scores_become_calibrated_probabilities(name, credit_sample):
    result = run(CREDIT_JOB, credit_sample, name=name, **({"rounds": 8} if name == "fedavg" else {}))
    rate = credit_sample["default"].mean()
    assert result.metrics["auc"] > 0.65
    assert result.model.predict(credit_sample)["p_1"].mean() == pytest.approx(rate, abs=0.02)


@pytest.mark.parametrize(
    ("job", "name"), [(NARMA_JOB, "huber"), (NARMA_JOB, "quantile"), (CREDIT_JOB, "logistic")]
)
def test_running_out_of_rounds_is_recorded_and_reported(job, name, credit_sample, tmp_path):
    data = narma_frame(900) if job is NARMA_JOB else credit_sample
    result = simulate(job | QUIET | {"strategy": {"name": name, "rounds": 2, "l2": 0.1}}, data, tmp_path, 1)
    assert result.record["rounds"] == 2 and result.record["fit"]["converged"] is False
    assert "without converging" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("epochs", [1, 1000])
def test_fedavg_that_diverges_fails_and_names_the_key(epochs):
    plain = {"preconditioned": False, "learning_rate": 5.0, "local_epochs": epochs}
    with pytest.raises(EsnfedError, match=r"diverged.*learning_rate"):
        run(NARMA_JOB, narma_frame(900), name="fedavg", **plain)


def test_fedavg_with_a_given_penalty_sends_less_than_a_gram():
    job = NARMA_JOB | {"reservoir": SMALL | {"size": 300}}
    sent = run(job, narma_frame(900), name="fedavg", l2=1.0, rounds=3).record["bytes"]["from_sites"]
    assert sent < 3 * 16 * 300**2 / 2


def test_the_default_policy_allows_masked_rounds_but_refuses_an_ensemble():
    job = NARMA_JOB | QUIET | {"strategy": {"name": "huber"}}
    assert simulate(job, narma_frame(1500), sites=3, policy=Policy()).record["fit"]["converged"]
    with pytest.raises(EsnfedError, match=r"member.*unsummed_queries"):
        simulate(NARMA_JOB | {"strategy": {"name": "ensemble"}}, narma_frame(1500), sites=3, policy=Policy())


@pytest.mark.parametrize(
    ("job", "strategy", "message"),
    [
        (NARMA_JOB, {"name": "lasso", "l2": 1}, "elastic-net"),
        (NARMA_JOB, {"name": "ridge", "rounds": 5}, "unknown key 'rounds'"),
        (NARMA_JOB, {"name": "huber", "resume": "earlier"}, "unknown key 'resume'"),
        (NARMA_JOB, {"name": "ridge", "forgetting": 0.5}, "Set resume"),
        (NARMA_JOB, {"name": "fedavg", "learning_rate": 0.1}, "preconditioned = false"),
        (NARMA_JOB, {"name": "logistic"}, "predicts classes"),
        (CREDIT_JOB, {"name": "huber"}, "not classes"),
        (CREDIT_JOB, {"name": "quantile"}, "not classes"),
        (NARMA_JOB, {"name": "quantile", "levels": [5, 95]}, "between 0 and 1"),
        (NARMA_JOB, {"name": "quantile", "levels": [0.5, 0.5]}, "differ"),
        (forecast_job(coverage=0.8), {"name": "quantile"}, "strategy.levels"),
        (NARMA_JOB | {"validation": {"folds": 1}}, {"name": "elastic-net", "l2": 1}, "strategy.l1"),
        (NARMA_JOB | {"data": {"inputs": ["u"], "target": "y"}}, {"resume": "earlier"}, "data.time"),
    ],
)
def test_settings_that_cannot_work_are_refused(job, strategy, message):
    with pytest.raises(EsnfedError, match=message):
        Job.of(job | {"strategy": strategy})


@pytest.mark.parametrize(
    "strategy", [{"name": "lasso", "l1": 0.1}, {"name": "huber", "l2": 0.1}, {"name": "fedavg", "l2": 0.1}]
)
def test_one_fold_is_enough_once_the_penalties_are_given(strategy):
    result = run(NARMA_JOB | {"validation": {"folds": 1}}, narma_frame(1500), 1, **strategy)
    assert result.record["fit"]["converged"] and result.metrics["nrmse"] < 0.9


def test_a_site_refuses_queries_that_do_not_fit_the_job(tmp_path):
    site = Workspace(
        Job.of(NARMA_JOB), narma_frame(500), FileSettings(), tmp_path, "run", min_records=1, cache_bytes=0
    )
    unit = Scaling(np.zeros(1), np.ones(1), np.zeros(1), np.ones(1))
    features = Features.of(site.job.task.features(unit, ReservoirSettings(size=8)))
    fits, parts = np.zeros((10, 1)), np.ones(5, bool)
    assert site.answer(Gradients.of(features, "huber", [Probe(fits, parts)]))["losses"][0] > 0
    for query in (
        Gradients.of(features, "huber", [Probe(np.zeros((9, 1)), parts)]),
        Gradients.of(features, "huber", [Probe(fits, np.ones(500, bool))]),
        Gradients.of(features, "logistic", [Probe(fits, parts)]),
        GramProduct(features=features, n_parts=4, vectors=fits),
        LocalEpochs(features=features, n_parts=4, method="train", given=fits.T, l2=0),
        OwnMember(features=features, n_parts=6),
    ):
        with pytest.raises(Refusal):
            site.answer(query)
    for probes in ([Probe(fits, parts, delta=0)], [Probe(fits, parts, level=2)], [Probe(fits, parts)] * 5000):
        with pytest.raises(ValidationError):
            Gradients.of(features, "pinball", probes)
    with pytest.raises(ValidationError):
        LocalEpochs(features=features, n_parts=4, method="train", given=fits, l2=0, epochs=10**9)


@pytest.mark.slow
def test_twenty_classes_converge_with_less_traffic_in_a_round_than_one_gram():
    rng = np.random.default_rng(0)
    labels = rng.integers(20, size=2000)
    values = rng.normal(size=(20, 3))[labels, None] + rng.normal(size=(2000, 6, 3))
    frame = pl.DataFrame(values.reshape(-1, 3)).with_columns(id=np.repeat(range(2000), 6), y=labels.repeat(6))
    job = {
        "data": {"entity": "id", "inputs": frame.columns[:3], "target": "y"},
        "task": {"kind": "classify", "classes": list(range(20))},
        "reservoir": SMALL | {"size": 100},
    }
    ridge, logistic = (run(job, frame, name=name) for name in ("ridge", "logistic"))
    assert logistic.record["fit"]["converged"] and logistic.metrics["brier"] < ridge.metrics["brier"]
    assert logistic.record["bytes"]["from_sites"] / logistic.record["sums"] < 3 * 16 * 209**2 / 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["huber", "fedavg", "ensemble"])
def test_the_network_gives_the_same_model_as_one_process(name):
    job, frame = NARMA_JOB | QUIET | {"strategy": {"name": name}}, narma_frame(1500)
    local, network = (simulate(job, frame, sites=3, engine=engine).model for engine in ("local", "network"))
    np.testing.assert_allclose(
        network.predict(frame)["prediction"], local.predict(frame)["prediction"], atol=1e-7
    )


def test_alignment_closes_the_distance_and_ends_at_ridge():
    frames = [narma_frame(700, seed) for seed in range(3)]
    table = align(NARMA_JOB | QUIET, frames, [0, 0.5, 0.999999, 1])
    ridge = run(NARMA_JOB, frames, None).metrics["rmse"]
    assert table["shared_rmse"][-1] == pytest.approx(ridge, rel=1e-8)
    assert table["shared_rmse"][-2] == pytest.approx(ridge, rel=1e-3)
    assert table["shared_rmse"][0] > 1.03 * ridge
    assert table["distance"][0] > 1 and table["distance"][-1] == 0
    assert table.select(pl.col("distance").diff().max()).item() < 0
