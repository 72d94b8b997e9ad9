"""Default jobs on real data, beside the obvious alternatives."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from esnfed_client.guards.policy import Policy
from esnfed_core.arrays import Floats
from esnfed_core.datasets import crude_oil_frame, japanese_vowels_frame
from esnfed_core.models.monitoring import evaluate
from esnfed_simulations import demo
from esnfed_simulations.experiments import forecasts
from esnfed_simulations.simulation import simulate

VOWELS_JOB: Mapping[str, Any] = {
    "data": {
        "time": "step",
        "entity": "utterance",
        "inputs": [f"c{at}" for at in range(1, 13)],
        "target": "speaker",
        "held_out": "test",
    },
    "task": {"kind": "classify", "classes": list(range(1, 10))},
}


def credit() -> pl.DataFrame:
    """Scored on every bank's test accounts together."""
    panel, banks = demo.credit_panel(), demo.banks()
    scores = {}
    for name in ("ridge", "logistic"):
        run = simulate({**demo.JOB, "strategy": {"name": name}}, banks, policy=Policy())
        scores[f"Federated, {name}"] = run.record["metrics"]
    scores["Federated linear model"] = run.record["metrics"]["baselines"]["Linear model"]
    for name, bank in banks.items():
        scores[f"{name} alone"] = evaluate(simulate(demo.JOB, bank).model, panel.filter("test"))["metrics"]

    scores["Pooled gradient boosting"] = _boosted(panel)
    return pl.DataFrame(
        {"model": name, "AUC": own["auc"], "Brier": own["brier"], "mean prediction": own["predicted_rate"]}
        for name, own in scores.items()
    )


def credit_splits() -> pl.DataFrame:
    """AUC on five random splits of the same banks, each with three accounts in ten held out."""
    unranged = demo.JOB | {"privacy": {"epsilon": 1.0}}
    jobs = {"exact": demo.JOB, "ε = 1": unranged, "ε = 1, with ranges": demo.PRIVATE_JOB}
    rows = []
    for seed in range(5):
        held_out = np.flatnonzero(np.random.default_rng(seed).random(30_001) < 0.3).tolist()
        test = pl.col("account").is_in(held_out)
        banks = {name: bank.with_columns(test=test) for name, bank in demo.banks().items()}
        panel = pl.concat(banks.values())
        row = {"split": seed, "boosting": _boosted(panel)["auc"]}
        for name, job in jobs.items():
            model = simulate(job | {"federation": {"deliver": False}}, banks).model
            row[name] = evaluate(model, panel.filter("test"))["metrics"]["auc"]
        rows.append(row)
    return pl.DataFrame(rows)


def _boosted(panel: pl.DataFrame) -> dict[str, float]:
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.metrics import brier_score_loss, roc_auc_score

    wide = panel.pivot(
        "month", index=["account", "default", "test"], values=["status", "bill", "paid", "limit"]
    )
    training, test = wide.filter(~pl.col("test")), wide.filter("test")
    columns = wide.columns[3:]
    boosted = HistGradientBoostingClassifier(learning_rate=0.05, random_state=0)
    probability = boosted.fit(training[columns], training["default"]).predict_proba(test[columns])[:, 1]
    return {
        "auc": roc_auc_score(test["default"], probability),
        "brier": brier_score_loss(test["default"], probability),
        "predicted_rate": probability.mean(),
    }


def vowels() -> pl.DataFrame:
    """Each of nine sites holds one speaker."""
    frame = japanese_vowels_frame()
    metrics = simulate(VOWELS_JOB, frame, partition="column:speaker", policy=Policy()).record["metrics"]
    speakers = frame.filter("test").unique("utterance")["speaker"]
    accuracy = {
        "Federated": metrics["accuracy"],
        "Federated linear model": metrics["baselines"]["Linear model"]["accuracy"],
        "One site alone, on average": 1 / speakers.n_unique(),
    }
    return pl.DataFrame({"model": list(accuracy), "accuracy": list(accuracy.values())})


def market_series() -> dict[str, Floats]:
    """Daily series. All but crude oil come with the `arch` package."""
    from arch.data import nasdaq, sp500, vix

    return {
        "log S&P 500": np.log(sp500.load()["Adj Close"].to_numpy()),
        "log NASDAQ": np.log(nasdaq.load()["Adj Close"].to_numpy()),
        "WTI crude": crude_oil_frame()["price"].to_numpy(),
        "VIX": vix.load().iloc[:, 0].dropna().to_numpy(),
    }


def next_day() -> pl.DataFrame:
    return pl.DataFrame(
        {"series": name} | forecasts.next_day(each, 8) for name, each in market_series().items()
    )


def volatility() -> pl.DataFrame:
    return pl.DataFrame(
        {"series": name} | forecasts.volatility(each, 3) for name, each in market_series().items()
    )
