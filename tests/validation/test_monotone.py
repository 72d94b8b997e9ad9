"""A job can require an input's effect to be monotone, even against the data, and the whole model obeys."""

import numpy as np
import polars as pl
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from esnfed_core import load_model
from esnfed_core.errors import EsnfedError
from esnfed_protocols.job import Job
from esnfed_simulations import simulate
from support.pooled import pooled

WAYS = {"a": "increasing", "b": "decreasing"}
JOB = {
    "data": {"time": "t", "entity": "id", "inputs": ["a", "b", "c"], "target": "y"},
    "task": {"kind": "classify", "monotone": WAYS},
    "reservoir": {"size": 15},
}


def histories(n):
    """Risk is bowl-shaped in a, falls with a's last move, and rises with b × c."""
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(size=(3, n, 3))
    risk = 0.5 * a[:, 2] ** 2 + a[:, 1] + 0.5 * b[:, 2] * c[:, 2] + c[:, 2] - 0.5 * b[:, 0] - 2
    y = (rng.random(n) < expit(risk)).astype(int).repeat(3)
    ids, times = np.divmod(np.arange(3 * n), 3)
    return pl.DataFrame({"id": ids, "t": times, "a": a.ravel(), "b": b.ravel(), "c": c.ravel(), "y": y})


def worst_breach(model, frame):
    """The most that a PD moves the wrong way, when one row of an input moves."""
    before, breaches = model.predict(frame)[:, -2], []
    for name, sign in (("a", 1), ("b", -1)):
        for time in range(3):
            moved = frame.with_columns(pl.col(name) + 0.7 * sign * (pl.col("t") == time))
            breaches.append((before - model.predict(moved)[:, -2]).max())
    return max(breaches)


@pytest.mark.parametrize("tables", [{}, {"strategy": {"name": "logistic"}}, {"privacy": {"epsilon": 8}}])
def test_the_shared_and_the_tuned_model_obey(tables, tmp_path):
    frame = histories(3000)
    assert simulate(JOB | tables, frame, tmp_path, sites=3).metrics["auc"] > 0.68
    for folder in (tmp_path, tmp_path / "sites/site-1/tuned"):
        assert worst_breach(load_model(folder), frame[:900]) < 1e-12


def test_without_the_rule_this_data_breaks_it():
    frame = histories(1500)
    assert worst_breach(simulate(JOB | {"task": {"kind": "classify"}}, frame, sites=1).model, frame) > 0.05


def test_logistic_reaches_the_constrained_optimum():
    frame = histories(800)
    model = simulate(JOB | {"strategy": {"name": "logistic", "l2": 3.0}}, frame, sites=3).model
    (features, targets), (member,) = pooled(model, [frame]), model.members

    def objective(weights):
        scores, held = features @ weights, np.append(0, weights[1:])
        value = (np.logaddexp(0, scores) - targets[:, 1] * scores).sum() + 1.5 * held @ held
        return value, features.T @ (expit(scores) - targets[:, 1]) + 3 * held

    signs = model.task.signs(model.data, member.features)[:, 0]
    bounds = [(0 if sign > 0 else None, 0 if sign < 0 else None) for sign in signs]
    best = minimize(objective, 0 * signs, jac=True, bounds=bounds, options={"ftol": 1e-14})
    assert objective(member.weights[:, 1])[0] == pytest.approx(best.fun, rel=1e-7)


def test_a_strategy_that_cannot_obey_is_refused():
    with pytest.raises(EsnfedError, match=r"lasso cannot obey task\.monotone"):
        Job.of(JOB | {"strategy": {"name": "lasso"}})
