"""One step ahead on the Rössler system, as in Martinuzzi's post on ReservoirComputing.jl's readouts."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from esnfed_core import datasets, topologies
from esnfed_core.arrays import Floats
from esnfed_core.metrics import rmse
from esnfed_core.networks import EchoStateNetwork
from esnfed_core.solvers import local
from esnfed_simulations.simulation import simulate

SKIPPED, END_OF_TRAINING, END = 100, 4000, 5000
DELAY, DIMENSIONS = 13, 3
N_RESERVOIRS = 20
N_SITES = 3
PENALTY = 5e-5
# Each strategy's published settings and RMSE.
PUBLISHED: dict[str, tuple[dict[str, float], float]] = {
    "ridge": ({"l2": PENALTY}, 9.033e-5),
    "lasso": ({"l1": PENALTY}, 0.006),
    "elastic-net": ({"l1": PENALTY, "l2": PENALTY}, 0.006),
    "huber": ({"l2": PENALTY, "delta": 0.8}, 9.040e-5),
}


def rossler() -> pl.DataFrame:
    """Mean RMSE over the reservoirs, on one machine and as jobs over consecutive blocks."""
    inputs, targets = _embedded()
    rows: list[dict[str, Any]] = []
    with TemporaryDirectory() as folder:
        saved = Path(folder, "reservoir.safetensors")
        for seed in range(N_RESERVOIRS):
            links = topologies.random_reservoir(500, density=0.05, rng=seed)
            network = EchoStateNetwork(inputs.shape[1], 1, links, input_scaling=0.01, seed=seed)
            _save_for_a_job(network, inputs, saved)
            rows += _readouts(np.asarray(network.harvest(inputs)), saved, inputs, targets)
    no_change = rmse(targets[END_OF_TRAINING:], inputs[END_OF_TRAINING:, 0])
    means = pl.DataFrame(rows).group_by("readout", maintain_order=True).mean()
    return means.with_columns(pl.lit(no_change).alias("no change"))


def _readouts(states: Floats, saved: Path, inputs: Floats, targets: Floats) -> Iterator[dict[str, Any]]:
    for name, (settings, published) in PUBLISHED.items():
        row: dict[str, Any] = {"readout": name, "published": published}
        for penalties, given in (("published penalties", settings), ("validated", {})):
            row[f"pooled, {penalties}"] = _pooled(name, given, states, targets)
            row[f"federated, {penalties}"] = _federated({"name": name, **given}, saved, inputs, targets)
        yield row


def _embedded() -> tuple[Floats, Floats]:
    """Each coordinate now and at two delays, scaled to ±1, and the next x."""
    reach = DELAY * (DIMENSIONS - 1)
    path = np.asarray(datasets.rossler(END + reach + 1, raw=True))
    path = 2 * (path - path.min(axis=0)) / np.ptp(path, axis=0) - 1
    delayed = np.hstack([path[reach - lag : reach - lag + END] for lag in range(0, reach + 1, DELAY)])
    return delayed, path[reach + 1 :, 0]


def _save_for_a_job(network: EchoStateNetwork, inputs: Floats, path: Path) -> None:
    """A job standardises its inputs, so undo that in the input weights to keep the published network."""
    training = inputs[SKIPPED:END_OF_TRAINING]
    bias, feed = network.W_in[:, 0], network.W_in[:, 1:]
    weights = np.column_stack([bias + feed @ training.mean(axis=0), feed * training.std(axis=0)])
    same = EchoStateNetwork(inputs.shape[1], 1, network.links, spectral_radius=None, input_weights=weights)
    same.to_reservoir().save(path)


def _pooled(name: str, settings: dict[str, float], states: Floats, targets: Floats) -> float:
    fit = getattr(local, f"fit_{name.replace('-', '_')}")
    solution = fit(states[SKIPPED:END_OF_TRAINING], targets[SKIPPED:END_OF_TRAINING], **settings)
    return rmse(targets[END_OF_TRAINING:], solution.predict(states[END_OF_TRAINING:]))


def _federated(strategy: dict[str, Any], saved: Path, inputs: Floats, targets: Floats) -> float:
    frame = pl.DataFrame(inputs)
    job = {
        "data": {"inputs": frame.columns, "target": "next"},
        "task": {"kind": "regress"},
        "reservoir": {"file": str(saved)},
        "strategy": strategy,
        "validation": {"holdout": 0},
        "federation": {"deliver": False},
    }
    model = simulate(job, frame.with_columns(next=targets)[:END_OF_TRAINING], sites=N_SITES).model
    return rmse(targets[END_OF_TRAINING:], model.predict(frame)["prediction"][END_OF_TRAINING:].to_numpy())
