"""Structural alignment: sites start with reservoirs of their own, and blend them toward a shared one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.errors import EsnfedError
from esnfed_core.features.echo_state import EchoState
from esnfed_core.reservoir import Reservoir
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.reservoir.spectrum import spectral_radius
from esnfed_core.tables import Source, read_panel
from esnfed_protocols.job import Job
from esnfed_simulations.experiments.series import SeriesTask
from esnfed_simulations.simulation import simulate


def alignment() -> pl.DataFrame:
    """NARMA-10 at five sites of 1,000 steps each."""
    frames = [SeriesTask.named("NARMA-10", seed).frame[:1000] for seed in range(5)]
    return align({"data": {"inputs": ["u"], "target": "y"}, "task": {"kind": "regress"}}, frames)


def align(
    job: Job | Mapping[str, Any] | str | Path,
    data: Sequence[Source],
    alphas: Sequence[float] = (0, 0.25, 0.5, 0.75, 0.9, 1),
) -> pl.DataFrame:
    """One row for each α, at which site i runs (1 − α)·Wᵢ + α·W. `data` has a table for each site.

    `ensemble_rmse` averages the sites' own readouts. `shared_rmse` is of one readout from their summed
    Grams, which at α = 1 is the job's ridge model. `distance` is the mean of ‖Wᵢ(α) − W‖ / ‖W‖.
    """
    job = Job.of(job)
    if (
        job.task.gives_probabilities
        or job.strategy.name != "ridge"
        or job.reservoir.file
        or not job.holds_out
    ):
        raise EsnfedError(
            "Alignment takes a ridge job that predicts numbers, draws its reservoir and holds rows out."
        )
    alphas = [checks.within("alpha", alpha, 0, 1) for alpha in alphas]
    panels = [read_panel(source, job.data) for source in data]
    run = simulate(job, panels)
    shared, scaling, chosen = (
        run.model.members[0].features.reservoirs[0],
        run.model.scaling,
        run.record["reservoir"],
    )
    owns = [
        ReservoirSettings(**chosen | {"seed": chosen["seed"] + 1 + at}).build(shared.n_inputs)
        for at in range(len(panels))
    ]
    datasets, n_folds = [Dataset(job, panel) for panel in panels], job.validation.folds

    def features(reservoir: Reservoir) -> EchoState:
        return EchoState(scaling, None, reservoir)

    def ridge(folds: Floats) -> Floats:
        return job.task.ridge(features(shared), folds, job.strategy.l2).weights

    def errors(site: int, reservoir: Reservoir, weights: Floats) -> Floats:
        own = datasets[site]
        predicted = scaling.unscaled(own.scores(features(reservoir), weights))[:, 0]
        missed: Floats = (predicted - own.examples.targets)[own.held_out]
        return missed

    rows, sites = [], range(len(panels))
    for alpha in alphas:
        blends = [_blend(own, shared, alpha) for own in owns]
        folds = np.array(
            [
                datasets[at].grams(features(blends[at]), datasets[at].parts, job.n_parts)[:n_folds]
                for at in sites
            ]
        )
        pooled, members = ridge(folds.sum(axis=0)), list(zip(blends, map(ridge, folds), strict=True))
        sizes = folds[:, :, 0, 0].sum(axis=1)
        together = [np.average([errors(at, *each) for each in members], 0, sizes) for at in sites]
        gaps = [np.linalg.norm((_matrix(blend) - _matrix(shared)).data) for blend in blends]
        rows.append(
            {
                "alpha": alpha,
                "ensemble_rmse": _rmse(together),
                "shared_rmse": _rmse([errors(at, blends[at], pooled) for at in sites]),
                "distance": float(np.mean(gaps) / np.linalg.norm(_matrix(shared).data)),
            }
        )
    return pl.DataFrame(rows)


def _blend(own: Reservoir, shared: Reservoir, alpha: float) -> Reservoir:
    """Unrelated weights partly cancel, so the links are scaled back up to the shared spectral radius."""
    if alpha == 1:
        return shared
    matrix, first = (1 - alpha) * _matrix(own) + alpha * _matrix(shared), 1 + shared.n_inputs
    gain = spectral_radius(_matrix(shared)[:, first:]) / (spectral_radius(matrix[:, first:]) or 1)
    values = matrix.data * np.where(matrix.indices >= first, gain, 1)
    arrays = shared.to_arrays()
    leaks = (1 - alpha) * own.to_arrays()["leaks"] + alpha * arrays["leaks"]
    blended = {
        "row_starts": matrix.indptr,
        "columns": matrix.indices,
        "values": values,
        "leaks": leaks.clip(max=1),
    }
    return Reservoir.from_arrays(arrays | blended)


def _matrix(reservoir: Reservoir) -> Any:
    """[bias weights, input weights, links], with a row for each node."""
    arrays = reservoir.to_arrays()
    shape = (reservoir.size, reservoir.n_features)
    return sparse.csr_array((arrays["values"], arrays["columns"], arrays["row_starts"]), shape, copy=True)


def _rmse(errors: Sequence[Floats]) -> float:
    return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))
