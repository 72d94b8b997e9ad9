"""Oscillators: their features against the equations, and the default's choice of them."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from esnfed_core.errors import EsnfedError, Refusal
from esnfed_core.features import feature_map_from
from esnfed_core.features.base import Rows
from esnfed_core.features.oscillators import Oscillators
from esnfed_core.models.model import Model
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.solvers.ridge import ridge_path
from esnfed_core.statistics.noisy.base import check_bounded
from esnfed_protocols.job import Job
from esnfed_simulations import simulate
from support.pooled import ridge_by_qr

UNSCALED = Scaling(np.zeros(2), np.ones(2), np.zeros(1), np.ones(1))
DRAWN = Oscillators.draw(UNSCALED, "both", n_nodes=7, length=100, seed=0)
JOB = {
    "data": {"entity": "id", "time": "t", "inputs": ["x", "noise"], "target": "y"},
    "task": {"kind": "classify"},
}
FEW_NODES = JOB | {"reservoir": {"topology": "oscillators", "size": 60}}


def bursts(n, seed, length=120):
    """Somewhere in a random walk lies a short burst, whose period of 9 or 13 rows is the label."""
    rng, t = np.random.default_rng(seed), np.arange(length)
    labels, since = np.arange(n) % 2, t - rng.uniform(20, length - 20, (n, 1))
    burst = 2 * np.exp(-((since / 12) ** 2)) * np.sin(2 * np.pi * since / (9 + 4 * labels[:, None]))
    walks, noise = rng.normal(size=(2, n, length))
    columns = {"x": (burst + 0.3 * walks.cumsum(axis=1)).ravel(), "noise": noise.ravel()}
    return pl.DataFrame(
        {"id": np.repeat(np.arange(n), length), "t": np.tile(t, n), "y": np.repeat(labels, length)} | columns
    )


def accuracy(model, frame):
    predicted = model.predict(frame)
    return (predicted["prediction"] == predicted["id"].cast(pl.Int64) % 2).mean()


def by_the_equations(features, history):
    shares, heights = [], []
    for node, (sources, weights) in enumerate(zip(features.sources, features.weights, strict=True)):
        inputs = history if node < len(features.sources) // 2 else history[::-1]
        drive = -features.thresholds[node]
        for source, own in zip(sources, weights.reshape(3, 3), strict=True):
            u, decay = inputs[:, features.channels[source]], complex(*features.decays[source])
            z = np.convolve(np.diff(u, prepend=0), decay ** np.arange(len(u)))[: len(u)]
            drive = drive + own @ [z.real, z.imag, u]
        shares.append(np.mean(drive > 0))
        heights.append(np.sqrt(drive.clip(0).mean() / (shares[-1] + 0.02)))
    return [1, *history[-1], *history.mean(axis=0), *shares, *heights]


def test_features_follow_the_equations_and_no_other_history():
    rng, offsets = np.random.default_rng(0), np.array([0, 1, 40, 640])
    features, inputs = replace(DRAWN, thresholds=rng.normal(size=7) / 3), rng.normal(size=(640, 2))
    swept = features.sweep(Rows(inputs, offsets))
    for own, history in zip(swept, np.split(inputs, offsets[1:-1]), strict=True):
        np.testing.assert_allclose(own, by_the_equations(features, history), atol=1e-5)
        assert (features.sweep(Rows(history, np.array([0, len(history)]))) == own).all()


def test_the_default_takes_them_where_they_validate_better():
    run = simulate(JOB, bursts(80, 0))
    assert [trial["topology"] for trial in run.record["trials"]] == ["random", "oscillators"]
    assert run.record["reservoir"]["topology"] == "oscillators"
    model, test = Model.from_bytes(run.model.to_bytes()), bursts(200, 1)
    assert accuracy(model, test) > 0.95
    assert (model.predict(test, reasons=1).filter(prediction=1)["reason_1"] == "x").mean() > 0.9


def test_short_histories_do_not_try_them():
    assert simulate(JOB, bursts(80, 0).filter(pl.col("t") < 12)).record["trials"] == []


def test_two_examples_of_each_class_are_enough():
    """Validation can judge nothing then, so it must neither choose a constant nor turn the scores round."""
    rng, t = np.random.default_rng(0), np.arange(200)

    def tones(n):
        labels = np.arange(n) % 20
        x = np.sin(2 * np.pi * (t / (3 * 1.15 ** labels[:, None]) + rng.random((n, 1)) / 4))
        columns = {"x": x.ravel(), "y": np.repeat(labels, len(t))}
        return pl.DataFrame({"id": np.repeat(np.arange(n), len(t)), "t": np.tile(t, n)} | columns)

    job = {"data": JOB["data"] | {"inputs": ["x"]}, "task": {"kind": "classify", "classes": list(range(20))}}
    model = simulate(job, tones(40)).model
    predicted = model.predict(tones(100))
    assert (predicted["prediction"] == predicted["id"].cast(pl.Int64) % 20).mean() > 0.8


def test_ridge_on_far_fewer_examples_than_columns_is_still_ridge():
    rng, penalties = np.random.default_rng(0), np.array([1.0, 300.0])
    z, y = np.column_stack([np.ones(50), rng.normal(size=(50, 700))]), rng.normal(size=(50, 2))
    path = ridge_path(np.hstack([z, y]).T @ np.hstack([z, y]), np.arange(701.0).clip(max=1), penalties)
    np.testing.assert_allclose(path, [ridge_by_qr(z, y, penalty) for penalty in penalties], atol=1e-9)


def test_three_sites_learn_what_one_machine_would():
    frame, job = bursts(300, 0), FEW_NODES | {"strategy": {"l2": 10.0}}
    alone, federated = (simulate(job, frame, sites=sites).model.predict(frame)["p_1"] for sites in (1, 3))
    np.testing.assert_allclose(federated, alone, atol=1e-6)


def test_a_run_with_them_can_be_resumed(tmp_path):
    frame = bursts(300, 0)
    simulate(FEW_NODES, [frame.filter(pl.col("id") < 40)], tmp_path)
    run = simulate(FEW_NODES | {"strategy": {"resume": str(tmp_path)}}, [frame], tmp_path)
    assert run.record["training_examples"] > 200
    assert accuracy(run.model, bursts(200, 1)) > 0.95


@pytest.mark.parametrize(
    "change",
    [
        {"channels": DRAWN.channels + 1},
        {"sources": DRAWN.sources - 99},
        {"weights": DRAWN.weights[:, :8]},
        {"scale": 0 * DRAWN.scale},
    ],
    ids=lambda change: next(iter(change)),
)
def test_arrays_that_the_kernel_could_not_bear_are_refused(change):
    with pytest.raises(EsnfedError):
        feature_map_from(UNSCALED, "both", replace(DRAWN, **change).to_arrays())


def test_no_private_query_runs_them():
    with pytest.raises(Refusal, match="needs tanh or sigmoid"):
        check_bounded(DRAWN.reservoirs)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"task": {"kind": "regress"}}, "not for regress jobs"),
        ({"privacy": {"epsilon": 1.0}}, "not for private runs"),
        ({"reservoir": {"topology": "oscillators", "layers": 2}}, "layers cannot apply"),
        ({"reservoir": {"topology": ["oscillators", "ring"]}}, "Give them alone"),
    ],
)
def test_jobs_that_they_do_not_suit_are_refused(tables, message):
    with pytest.raises(EsnfedError, match=message):
        Job.of(FEW_NODES | tables)
