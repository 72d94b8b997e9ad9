"""The main job: one large bank and four small ones train one default-risk model."""

from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from esnfed_client.guards.policy import Policy
from esnfed_core import evaluate
from esnfed_core.datasets import load_credit_default
from esnfed_core.errors import TryLater
from esnfed_simulations.simulation import Run, simulate

JOB = {
    "data": {
        "time": "month",
        "entity": "account",
        "inputs": ["status", "bill", "paid", "limit"],
        "target": "default",
        "held_out": "test",
    },
    "task": {"kind": "classify"},
}
RANGES = {"status": (-2, 9), "bill": (-2e5, 1e6), "paid": (0, 1e6), "limit": (0, 1e6)}
PRIVATE_JOB = JOB | {"privacy": {"epsilon": 1.0, "ranges": RANGES}}


def credit_panel(test_digits: Sequence[int] = (0, 1, 2)) -> pl.DataFrame:
    """The embedded credit-card panel, in which accounts that end in these digits are marked for testing."""
    return load_credit_default().with_columns(test=(pl.col("account").cast(pl.Int64) % 10).is_in(test_digits))


def banks(n_banks: int = 5) -> dict[str, pl.DataFrame]:
    """The panel in bands of credit limit, lowest first."""
    band = pl.col("limit").rank("min").sub(1).mul(n_banks).floordiv(pl.len())
    return {f"bank-{at + 1}": credit_panel().filter(band == at) for at in range(n_banks)}


def consortium() -> dict[str, pl.DataFrame]:
    """Two small banks lend to anyone, one at low limits and one at high. The large one has the rest."""
    bucket, limit = pl.col("account").cast(pl.Int64) // 10 % 20, pl.col("limit")
    owner = (
        pl.when(bucket == 0)
        .then(pl.lit("town"))
        .when(bucket == 1)
        .then(pl.lit("county"))
        .when((bucket >= 15) & (limit <= 50_000))
        .then(pl.lit("subprime"))
        .when((bucket >= 15) & (limit >= 240_000))
        .then(pl.lit("premium"))
        .otherwise(pl.lit("large"))
    )
    panel = credit_panel()
    return {name: panel.filter(owner == name) for name in ("large", "town", "county", "subprime", "premium")}


def exact_auc(run: Run) -> float:
    """On the held-out accounts. A private run's own figure for them carries noise of about 0.005."""
    return float(evaluate(run.model, credit_panel().filter("test"))["metrics"]["auc"])


def run_demo(out: Path, progress: Callable[[str], None]) -> Run:
    policy = Policy(require_entity="account")  # as `esnfed site init --entity account` writes it
    try:
        return simulate(PRIVATE_JOB, consortium(), out, engine="network", policy=policy, progress=progress)
    except TryLater:
        # Its own advice is about a job and a roster, which the demo's user does not have.
        raise TryLater(
            "One of the demo's processes did not answer in time. Close other programs, and try again."
        ) from None
