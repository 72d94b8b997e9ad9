"""Accuracy and time under differential privacy, beside a plain run and the esnfed library's mechanism.

    python benchmarks/privacy.py [targets] [time]

esnfed is given exact standardisation, and the best of a grid of settings on the test set.
"""

import itertools
import sys
import time
import warnings

import numpy as np
import polars as pl
from esnfed import EchoStateNetwork, privacy, topologies
from sklearn.metrics import roc_auc_score

from esnfed_core.metrics import nrmse, rmse
from esnfed_core.models.monitoring import evaluate
from esnfed_simulations.experiments.output import markdown
from esnfed_simulations.experiments.privacy import credit, crude, narma

DRAWS = 8
DELTA = 1e-5
# By default a plain run searches several reservoirs and a private one does not, so both are timed.
JOBS = {
    "default": {},
    "one of 200 nodes": {"reservoir": {"size": 200, "leaking_rate": 0.8, "input_scaling": 0.3}},
}


def peer_states(inputs, input_scaling, leaking_rate):
    links = topologies.random_reservoir(100, rng=0)
    network = EchoStateNetwork(
        inputs.shape[-1], 1, links, input_scaling=input_scaling, leaking_rate=leaking_rate, seed=0
    )
    if inputs.ndim == 2:
        return network.harvest(inputs)
    return np.array([network.harvest(history)[-1] for history in inputs])


def peer_best(states, targets, training, n_sites, score):
    """Each site releases esnfed's private statistics at ε = 1, and the hub solves their sum."""
    rng, means = np.random.default_rng(0), []
    shares = np.array_split(np.flatnonzero(training), n_sites)
    typical = np.median(np.linalg.norm(states, axis=1))
    for clip_state, clip_target in itertools.product((0.5 * typical, typical), (1, 2, 3)):
        config = privacy.PrivacyConfig(1.0, DELTA, clip_state, clip_target)
        totals = []
        for _ in range(3):
            releases = [
                privacy.dp_statistics(states[rows], targets[rows, None], config, rng) for rows in shares
            ]
            totals.append([sum(parts) for parts in zip(*releases, strict=True)])
        for ridge in clip_state**2 * np.logspace(1.5, 4, 11):
            fits = [np.linalg.solve(gram + ridge * np.eye(len(gram)), cross) for gram, cross in totals]
            means.append(np.mean([score(states[~training] @ weights[:, 0]) for weights in fits]))
    return means


def standardised(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def peer_credit(case):
    panel = case.training.sort("account", "month")
    inputs = panel.select(list(case.ranges)).to_numpy().astype(float)
    inputs[:, 1:] = np.arcsinh(inputs[:, 1:] / 1000)
    states = peer_states(standardised(inputs).reshape(-1, 6, 4), 0.5, 0.5)
    labels, test = (panel[name].to_numpy()[5::6] for name in ("default", "test"))
    return max(peer_best(states, standardised(labels), ~test, 10, lambda s: roc_auc_score(labels[test], s)))


def peer_narma(case):
    series = pl.concat([case.training, case.test])
    targets, training = standardised(series["y"].to_numpy()), np.arange(len(series)) < len(case.training)
    states = peer_states(standardised(series.select("u").to_numpy()), 0.3, 1.0)
    return min(peer_best(states, targets, training, 10, lambda scores: nrmse(targets[~training], scores)))


def peer_crude(case):
    """It predicts the next level, as its documentation does."""
    levels = standardised(pl.concat([case.training, case.test])["price"].to_numpy())
    today, tomorrow, training = levels[:-1], levels[1:], np.arange(len(levels) - 1) < len(case.training)
    errors = peer_best(
        peer_states(today[:, None], 0.5, 0.5), tomorrow, training, 8, lambda s: rmse(tomorrow[~training], s)
    )
    return min(errors) / rmse(tomorrow[~training], today[~training])


def calibration_error(model, case):
    """The mean gap between predicted and real default rates, over ten bands of equal size."""
    labels = case.test.group_by(pl.col("account").cast(pl.String)).agg(pl.col("default").last())
    scored = model.predict(case.test).with_columns(pl.col("account").cast(pl.String)).join(labels, "account")
    gaps = scored.sort("p_1").select(pl.col("p_1") - pl.col("default")).to_numpy()
    return np.mean([abs(band.mean()) for band in np.array_split(gaps, 10)])


def targets():
    rows = []
    for case, peer in ((credit(), peer_credit), (narma(), peer_narma), (crude(), peer_crude)):
        plain, models = case.train(None).model, [case.train(1).model for _ in range(DRAWS)]
        measures = {case.measure: case.score}
        if peer is peer_credit:
            measures["calibration error"] = lambda model, case=case: calibration_error(model, case)
            measures["predicted less real rate"] = lambda model, case=case: (
                (scores := evaluate(model, case.test)["metrics"])["predicted_rate"] - scores["actual_rate"]
            )
        for measure, score in measures.items():
            scores = [score(model) for model in models]
            theirs = f"{peer(case):.3f}" if measure == case.measure else ""
            ours = f"{np.mean(scores):.4f} ± {np.std(scores):.4f}"
            rows.append((case.name, measure, f"{score(plain):.4f}", theirs, ours))
    return pl.DataFrame(rows, ["Task", "Measure", "No privacy", "esnfed", "Ours"], orient="row")


def seconds(case, epsilon, tables):
    began = time.perf_counter()
    case.train(epsilon, **tables)
    return time.perf_counter() - began


def times():
    rows = []
    for case, (name, tables) in itertools.product((credit(), narma(), crude()), JOBS.items()):
        plain, private = np.min(
            [[seconds(case, epsilon, tables) for epsilon in (None, 1)] for _ in range(3)], axis=0
        )
        rows.append((case.name, name, round(plain, 2), round(private, 2), round(private / plain, 2)))
    return pl.DataFrame(rows, ["Task", "Reservoir", "Plain, s", "Private, s", "Ratio"], orient="row")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or ("targets", "time"):
        print(markdown({"targets": targets, "time": times}[name]()), end="\n\n", flush=True)
