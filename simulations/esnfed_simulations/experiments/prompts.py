"""FedResPrompt through a real language model, beside its warm start and a ridge readout."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from esnfed_core.datasets import japanese_vowels_frame
from esnfed_server.estimators.fedresprompt.estimator import RIDGE
from esnfed_simulations import demo
from esnfed_simulations.experiments.real_data import VOWELS_JOB
from esnfed_simulations.simulation import simulate

STRATEGY = {"name": "fedresprompt", "model": "HuggingFaceTB/SmolLM2-135M-Instruct"}
CREDIT_ACCOUNTS = 6000


def prompt_accuracy() -> pl.DataFrame:
    """Three sites and default settings, so no label is sent."""
    sample = demo.credit_panel().filter(pl.col("account") <= CREDIT_ACCOUNTS)
    return pl.DataFrame(
        _compare("Japanese Vowels", VOWELS_JOB, japanese_vowels_frame())
        + _compare("Credit default", demo.JOB, sample)
    )


def _compare(name: str, job: Mapping[str, Any], frame: pl.DataFrame) -> list[dict[str, Any]]:
    record = simulate({**job, "strategy": STRATEGY}, frame, sites=3).record
    scores = {
        "Warm start": record["warm_start"],
        "FedResPrompt": record["metrics"],
        RIDGE: record["metrics"]["baselines"][RIDGE],
    }
    return [
        {"data": name, "model": model, "accuracy": own["accuracy"], "AUC": own["auc"], "Brier": own["brier"]}
        for model, own in scores.items()
    ]
