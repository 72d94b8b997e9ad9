"""What differential privacy costs in accuracy. Jobs give only ε and ranges; scores use unseen records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from esnfed_core.arrays import Floats
from esnfed_core.datasets import crude_oil_frame, narma10
from esnfed_core.metrics import nrmse, rmse
from esnfed_core.models.model import Model
from esnfed_core.models.monitoring import evaluate
from esnfed_simulations import demo
from esnfed_simulations.simulation import Run, simulate

EPSILONS = (0.5, 1, 3, 8)


@dataclass(frozen=True)
class Case:
    name: str
    measure: str
    job: Mapping[str, Any]
    ranges: Mapping[str, tuple[float, float]]
    training: pl.DataFrame
    test: pl.DataFrame
    n_sites: int
    score: Callable[[Model], float]
    baseline: float

    def train(self, epsilon: float | None, **tables: Any) -> Run:
        privacy = {} if epsilon is None else {"epsilon": epsilon, "ranges": self.ranges}
        return simulate({**self.job, "privacy": privacy, **tables}, self.training, sites=self.n_sites)


def credit(test_digits: Sequence[int] = (0, 1, 2)) -> Case:
    panel = demo.credit_panel(test_digits)
    test = panel.filter("test")

    def score(model: Model) -> float:
        return float(evaluate(model, test)["metrics"]["auc"])

    return Case("credit default", "AUC", demo.JOB, demo.RANGES, panel, test, 10, score, 0.5)


def narma(seed: int = 1) -> Case:
    inputs, targets = narma10(105_000, rng=seed)
    series = pl.DataFrame({"step": np.arange(len(inputs)), "u": inputs.ravel(), "y": targets.ravel()})
    job = {"data": {"time": "step", "inputs": ["u"], "target": "y"}, "task": {"kind": "regress"}}
    training, test = series[:100_000], series[100_000:]

    def score(model: Model) -> float:
        return nrmse(test["y"].to_numpy()[200:], _predictions(model, test)[200:])

    return Case("NARMA-10", "NRMSE", job, {"u": (0, 0.5), "y": (0, 1.5)}, training, test, 10, score, 1)


def crude() -> Case:
    series = crude_oil_frame()
    values, cut = series["price"].to_numpy(), int(0.7 * len(series))
    job = {"data": {"time": "date", "target": "price"}, "task": {"kind": "forecast"}}

    def score(model: Model) -> float:
        truth = values[cut + 1 :]
        return rmse(truth, _predictions(model, series)[cut:-1]) / rmse(truth, values[cut:-1])

    measure = "RMSE over no change"
    return Case("Crude next day", measure, job, {"price": (0, 200)}, series[:cut], series[cut:], 8, score, 1)


def curve_of(case: Case, epsilons: Sequence[float], draws: int) -> pl.DataFrame:
    """Means over fresh noise, with the deviation of one draw."""
    exact, rows = case.score(case.train(None).model), []
    for epsilon in epsilons:
        scores = [case.score(case.train(epsilon).model) for _ in range(draws)]
        rows.append((case.name, epsilon, case.measure, np.mean(scores), np.std(scores), case.baseline, exact))
    columns = {"task": str, "epsilon": float, "measure": str}
    numbers = dict.fromkeys(("score", "deviation", "baseline", "no_privacy"), float)
    return pl.DataFrame(rows, columns | numbers, orient="row")


def privacy_curve(draws: int = 5) -> pl.DataFrame:
    return pl.concat(curve_of(case(), EPSILONS, draws) for case in (credit, narma, crude))


def _predictions(model: Model, series: pl.DataFrame) -> Floats:
    return model.predict(series)["prediction"].to_numpy()
