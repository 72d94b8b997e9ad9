"""Each strategy, over masked sums, against an independent solver on the pooled rows."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, sparse
from sklearn.linear_model import ElasticNet, LogisticRegression

from esnfed_core.datasets import japanese_vowels_frame
from esnfed_simulations import simulate
from support.pooled import pooled, ridge_by_qr
from support.samples import CREDIT_JOB, NARMA_JOB, narma_frame

QUIET = {"federation": {"deliver": False}}
WHOLE = QUIET | {"validation": {"holdout": 0}}
SITES = [narma_frame(n, seed) for seed, n in enumerate((500, 700, 900))]
ILL_CONDITIONED = {"size": 200, "leaking_rate": 1.0, "input_scaling": 0.02}


def train(job, frames, **strategy):
    run = simulate(job | {"strategy": strategy}, frames)
    return run.model.members[0].weights, run.record["fit"], *pooled(run.model, frames)


def spoiled(frame, seed):
    rng = np.random.default_rng(seed)
    noise = (rng.random(len(frame)) < 0.03) * rng.normal(0, 1, len(frame))
    return frame.with_columns(pl.col("y") + noise)


def breach(gradient, weights, l1):
    l1 = l1 * (np.arange(len(weights)) > 0)[:, None]
    return np.where(weights == 0, np.abs(gradient) - l1, np.abs(gradient + l1 * np.sign(weights))).max()


@pytest.mark.parametrize("name", ["lasso", "elastic-net"])
def test_sparse_readouts_meet_the_kkt_conditions_on_an_ill_conditioned_gram(name):
    weights, fit, z, y = train(NARMA_JOB | QUIET | {"reservoir": ILL_CONDITIONED}, SITES, name=name)
    gradient = z.T @ (z @ weights - y) + fit["l2"] * np.vstack([[0], weights[1:]])
    assert np.linalg.cond(z) ** 2 > 1e12
    assert breach(gradient, weights, fit["l1"]) <= 1e-8 * np.abs(z.T @ y).max()
    assert fit["converged"] and fit["rounds"] == 1
    assert np.sqrt(np.mean((z @ weights - y) ** 2)) < 0.3


def test_elastic_net_equals_scikit_learn():
    weights, _, z, y = train(NARMA_JOB | WHOLE, SITES, name="elastic-net", l1=3.0, l2=1.0)
    peer = ElasticNet(4 / len(z), l1_ratio=0.75, tol=1e-12, max_iter=10**6, precompute=True).fit(z[:, 1:], y)
    assert 0 < np.count_nonzero(peer.coef_) < len(peer.coef_)
    np.testing.assert_allclose(weights[1:, 0], peer.coef_, atol=1e-7)


def test_huber_reaches_the_pooled_optimum_in_fifteen_rounds():
    frames = [spoiled(frame, at) for at, frame in enumerate(SITES)]
    job = NARMA_JOB | WHOLE | {"reservoir": ILL_CONDITIONED | {"size": 100}}
    weights, fit, z, y = train(job, frames, name="huber", l2=1e-6, delta=0.3)
    best = weights * 0
    for _ in range(40):
        best = ridge_by_qr(z, y, 1e-6, weights=0.3 / np.maximum(np.abs(z @ best - y)[:, 0], 0.3))
    assert fit["converged"] and fit["rounds"] <= 15 and fit["preparation_rounds"] == 0
    assert np.sqrt(np.mean((z @ (weights - best)) ** 2)) < 1e-6


def test_huber_with_both_penalties_meets_the_kkt_conditions():
    frames = [spoiled(frame, at) for at, frame in enumerate(SITES)]
    weights, fit, z, y = train(NARMA_JOB | WHOLE, frames, name="huber", l1=0.5, l2=0.01, delta=0.4)
    gradient = z.T @ np.clip(z @ weights - y, -0.4, 0.4) + 0.01 * np.vstack([[0], weights[1:]])
    assert fit["converged"] and fit["rounds"] <= 15
    assert (weights == 0).any()
    assert breach(gradient, weights, 0.5) <= 1e-6 * len(z)


def test_huber_beats_ridge_when_three_percent_of_targets_are_spoiled():
    clean = narma_frame(1000, seed=9)
    frames = [spoiled(frame, at) for at, frame in enumerate(SITES)]

    def error(name):
        job = NARMA_JOB | QUIET | {"reservoir": ILL_CONDITIONED, "strategy": {"name": name}}
        return (simulate(job, frames).model.predict(clean)["prediction"] - clean["y"])[100:].pow(
            2
        ).mean() ** 0.5

    assert error("huber") <= 0.6 * error("ridge")


def test_binary_logistic_equals_scikit_learn(credit_sample):
    job = CREDIT_JOB | QUIET | {"strategy": {"name": "logistic"}}
    run = simulate(job, credit_sample, sites=3)
    z, y = pooled(run.model, [credit_sample])
    peer = LogisticRegression(C=1 / run.record["fit"]["l2"], solver="newton-cholesky", tol=1e-12)
    expected = peer.fit(z[:, 1:], y[:, 1]).predict_proba(z[:, 1:])[:, 1]
    np.testing.assert_allclose(run.model.predict(credit_sample)["p_1"], expected, atol=1e-5)


def test_multiclass_logistic_equals_scikit_learn_when_each_site_holds_its_own_classes():
    frame = japanese_vowels_frame()
    frames = [frame.filter(pl.col("speaker") % 3 == at) for at in range(3)]
    inputs = [f"c{at}" for at in range(1, 13)]
    job = WHOLE | {
        "data": {"time": "step", "entity": "utterance", "inputs": inputs, "target": "speaker"},
        "task": {"kind": "classify", "classes": list(range(1, 10)), "pool": "mean"},
        "reservoir": {"size": 20, "leaking_rate": 0.2, "input_scaling": 0.3},
    }
    weights, fit, z, y = train(job, frames, name="logistic", l2=3.0)
    peer = LogisticRegression(C=1 / 3, solver="newton-cholesky", tol=1e-12).fit(z[:, 1:], y.argmax(axis=1))
    odds = np.exp(z @ weights)
    assert fit["converged"]
    np.testing.assert_allclose(
        odds / odds.sum(axis=1, keepdims=True), peer.predict_proba(z[:, 1:]), atol=1e-4
    )


def test_quantile_reaches_the_linear_programs_optimum_and_levels_never_cross():
    levels = [0.02, 0.5, 0.52]
    job = NARMA_JOB | WHOLE | {"strategy": {"name": "quantile", "levels": levels[::-1], "l2": 0}}
    run = simulate(job, SITES[:1], sites=1)
    z, y = pooled(run.model, SITES[:1])
    for level, column in zip(levels, run.model.members[0].weights.T, strict=True):
        residuals = y[:, 0] - z @ column
        dual = optimize.linprog(
            -y[:, 0],
            A_eq=sparse.csr_array(np.linalg.qr(z)[0].T),
            b_eq=np.zeros(z.shape[1]),
            bounds=(level - 1, level),
        )
        assert np.maximum(level * residuals, (level - 1) * residuals).sum() == pytest.approx(
            -dual.fun, rel=1e-4
        )
    assert run.record["fit"]["converged"]
    assert (np.diff(z @ run.model.members[0].weights) < 0).any(), "the readouts themselves do cross here"
    predicted = run.model.predict(SITES[1]).drop_nulls().select("q_0.02", "q_0.5", "q_0.52").to_numpy()
    assert (np.diff(predicted) >= 0).all()


def test_fedavg_is_within_a_tenth_of_ridge_in_thirty_rounds_and_plain_fedavg_says_that_it_is_not():
    job = NARMA_JOB | QUIET | {"reservoir": ILL_CONDITIONED, "validation": {"refit": False}}
    ridge, fast, plain = (
        simulate(job | {"strategy": strategy}, SITES)
        for strategy in ({}, {"name": "fedavg"}, {"name": "fedavg", "preconditioned": False})
    )
    assert fast.metrics["rmse"] <= 1.1 * ridge.metrics["rmse"] < 0.5 * plain.metrics["rmse"]
    for run, converged in ((fast, True), (plain, False)):
        curve = run.record["fit"]["curve"]
        assert run.record["rounds"] == len(curve) == 30
        assert run.record["fit"]["converged"] is converged
        assert curve[-1] < curve[0] and (np.diff(curve) <= 1e-6).all()


def test_one_plain_epoch_is_a_gradient_step_on_the_pooled_rows():
    strategy = {"rounds": 3, "local_epochs": 1, "preconditioned": False, "learning_rate": 0.05, "l2": 20.0}
    weights, _, z, y = train(NARMA_JOB | WHOLE, SITES, name="fedavg", **strategy)
    expected = weights * 0
    for _ in range(3):
        expected -= 0.05 * (z.T @ (z @ expected - y) + 20 * np.vstack([[0], expected[1:]])) / len(z)
    np.testing.assert_allclose(weights, expected, atol=1e-12)


def test_an_ensemble_averages_each_sites_own_ridge_by_size():
    model = simulate(NARMA_JOB | WHOLE | {"strategy": {"name": "ensemble", "l2": 0.1}}, SITES).model
    assert len({member.features.reservoir.to_arrays()["values"].tobytes() for member in model.members}) == 3
    scores, sizes = [], []
    for member, frame in zip(model.members, SITES, strict=True):
        alone = type(model)(model.data, model.task, (member,))
        z, y = pooled(alone, [frame])
        scores.append(pooled(alone, SITES[:1])[0] @ ridge_by_qr(z, y, 0.1))
        sizes.append(len(z))
    expected = model.scaling.unscaled(np.average(scores, axis=0, weights=sizes))[:, 0]
    np.testing.assert_allclose(model.predict(SITES[0])["prediction"][-len(expected) :], expected, atol=1e-9)
