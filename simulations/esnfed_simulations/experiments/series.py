"""The benchmark series, and a model's error on their last part."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from esnfed_core import datasets
from esnfed_core.arrays import Floats
from esnfed_core.metrics import nrmse
from esnfed_core.models.model import Model
from esnfed_simulations.simulation import Run, simulate

NAMES = ("NARMA-10", "Mackey-Glass", "Lorenz")
SEEDS = range(5)
TEST_STEPS = 1500


@dataclass(frozen=True)
class SeriesTask:
    """Inputs and next-step targets, of which the first `n_training` train and the rest test."""

    u: Floats
    y: Floats
    n_training: int

    @classmethod
    def named(cls, name: str, seed: int, n_training: int = 3000) -> "SeriesTask":
        n = n_training + TEST_STEPS
        if name == "NARMA-10":
            return cls(*datasets.narma10(n, rng=seed), n_training)
        generate = datasets.mackey_glass if name == "Mackey-Glass" else datasets.lorenz
        return cls(*generate(n, seed=seed), n_training)

    @property
    def frame(self) -> pl.DataFrame:
        return pl.DataFrame({"u": self.u[:, 0], "y": self.y[:, 0]})

    def train(self, n_sites: int, rows: int | None = None, **tables: Mapping[str, Any]) -> Run:
        job = {"data": {"inputs": ["u"], "target": "y"}, "task": {"kind": "regress"}}
        quiet = {"federation": {"deliver": False}}
        return simulate(job | quiet | tables, self.frame[: rows or self.n_training], sites=n_sites)

    def error(self, model: Model) -> float:
        return self.error_of(model.predict(self.frame)["prediction"].to_numpy())

    def error_of(self, predicted: Floats) -> float:
        return nrmse(self.y[self.n_training :], predicted[self.n_training :])

    def naive_error(self) -> float:
        """The better of the training mean and of repeating the input."""
        mean = np.full_like(self.y, self.y[: self.n_training].mean())
        return min(self.error_of(mean), self.error_of(self.u))

    def peer_error(self, size: int) -> float:
        """That of the esnfed library's network, at its default settings."""
        import esnfed

        network = esnfed.EchoStateNetwork(1, 1, esnfed.topologies.random_reservoir(size, rng=0), seed=0)
        trained = network.fit(self.u[: self.n_training], self.y[: self.n_training])
        return self.error_of(trained.predict(self.u))


def medians(rows: list[dict[str, Any]], *keys: str) -> pl.DataFrame:
    """Over seeds, because one rare spike in NARMA-10 can decide a mean."""
    return pl.DataFrame(rows).group_by(keys, maintain_order=True).median()
