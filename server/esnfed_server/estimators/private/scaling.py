"""A private run's scaling, from its survey alone."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.preparation.changes import SCORES, Changes
from esnfed_core.preparation.scaling import Scaling
from esnfed_protocols.job import Job
from esnfed_server.estimators.private.survey import Marginal, Survey

# From either of these a column counts as an amount with a heavy tail, on one side or on both.
_HEAVY_SKEWNESS, _HEAVY_KURTOSIS = 1.1, 5
# Clipped training says little of rarer values, so inputs stop this many spreads from their mean.
_FARTHEST = 6
# Ranking changes would cost budget. These quantiles, in spreads of the input, suit slow and fast ones alike.
_CHANGE_KNOTS = 0.03 * np.sinh(1.8 * SCORES)


def choose_scaling(survey: Survey, job: Job) -> Scaling:
    """Inputs are clipped and standardised. For a scorecard, heavy tails are compressed first."""
    recipe, n = job.task.recipe(job.data), job.n_numbers
    columns = [
        _amount(survey.amounts[name], bounds)
        if name in survey.amounts
        else _column(each, bounds, recipe.scorecard)
        for name, each, bounds in zip(job.input_names[:n], survey.inputs, survey.bounds, strict=False)
    ]
    table = np.reshape(columns, (n, 5)).T.copy()
    # A pooled history shows its trend already, as last against mean, and noise leaves few directions.
    changes = None if job.task.per_entity else Changes.of_all(n, recipe)
    if changes is not None:
        changes.knots[:] = np.outer(table[1, changes.inputs], _CHANGE_KNOTS)
    target = np.array(job.task.target_scaling(survey.target.mean(), survey.target.spread()))
    return Scaling(
        center=table[0],
        scale=table[1],
        target_center=target[:1],
        target_scale=target[1:],
        knees=table[2],
        bounds=table[3:],
        cuts=np.zeros((n, 0)) if recipe.scorecard else None,
        target_bounds=None if job.task.labels else np.array(survey.bounds[-1], np.float64),
        patience=None if recipe.patience is None else np.array([float(recipe.patience)]),
        n_levels=job.n_levels,
        flagged=np.flatnonzero(survey.missing),
        changes=changes,
    )


def _amount(typical: Floats, bounds: tuple[float, float]) -> tuple[float, ...]:
    """Like `_column`, for one that spans orders of magnitude. The knee lies below nearly all its sizes."""
    knee = float(np.quantile(np.abs(typical), 0.1))
    bent = np.arcsinh(typical / knee)
    return bent.mean(), max(bent.std(), 1), knee, *bounds


def _column(marginal: Marginal, bounds: tuple[float, float], may_compress: bool) -> tuple[float, ...]:
    """Its center, scale, knee and bounds."""
    typical, mean, spread = marginal.typical(), marginal.mean(), marginal.spread()
    skewness, kurtosis = (abs((((typical - mean) / spread) ** power).mean()) for power in (3, 4))
    if not may_compress or (skewness <= _HEAVY_SKEWNESS and kurtosis <= _HEAVY_KURTOSIS):
        return mean, spread, 0, *np.clip(mean + _FARTHEST * spread * np.array([-1, 1]), *bounds)
    knee = max(float(np.median(np.abs(typical))) / 2, spread / 50)
    bent = np.arcsinh(typical / knee)
    return bent.mean(), max(bent.std(), 0.1), knee, *bounds
