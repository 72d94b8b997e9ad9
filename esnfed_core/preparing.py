"""A scaling from exact sums: histograms give its bounds and cuts, and moments its center and scale."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.study import Study
from esnfed_core.errors import EsnfedError
from esnfed_core.features.linear import Linear
from esnfed_core.preparation.changes import CHANGE_GRID, QUANTILE_LEVELS, Changes
from esnfed_core.preparation.histogram import LARGEST_VALUE, PUBLIC_GRID, Histogram, side_by_side
from esnfed_core.preparation.recipe import cuts, fences, knee
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.statistics.base import Answer, Sums
from esnfed_core.statistics.histograms import ChangeHistograms, Histograms
from esnfed_core.statistics.moments import LEFT_OUT, Moments
from esnfed_core.training import TrainingSet

# Enough to narrow a cell of the public grid down to rounding.
_MOST_REFINEMENTS = 7
# Signals are compressed only if a linear model's validation error then falls below this share.
_CLEARLY_BETTER = 0.98
# Changes are ranked among at least so many rows and entities, if there are more.
_SAMPLE_ROWS, _SAMPLE_ENTITIES = 500_000, 5_000


@dataclass(frozen=True)
class Census:
    scaling: Scaling
    n_examples: int
    rows_per_example: float
    washout: int  # the mean history's
    counts: dict[str, Any]  # of what was clipped, missing and left out, as JSON values


def take_census(study: Study, sums: Sums, *, plain: bool = False) -> Census:
    """`plain` is for a reservoir that was made for the numbers as they are."""
    recipe, n_inputs, n_numbers = study.task.recipe(study.data), len(study.input_names), study.n_numbers
    columns = tuple(range(n_inputs + (study.task.labels is None)))
    first = sums.sum(Histograms(columns=columns))
    coarse = [Histogram(PUBLIC_GRID, counts) for counts in first["counts"]]
    fine = _refined(sums, coarse, [*range(n_numbers), *columns[n_inputs:]])
    for name, each in zip([*study.input_names, study.data.target], fine, strict=False):
        if np.abs(each.range).max() >= LARGEST_VALUE:
            raise EsnfedError(
                f"Many values of {name!r} lie beyond ±{LARGEST_VALUE:.0e}. If they are a code for no value, "
                "list it under data.missing. If not, write the column in larger units."
            )
    numbers = fine[:n_numbers]
    bounds = [each.range if recipe.scorecard else fences(coarse[at], each) for at, each in enumerate(numbers)]
    gappy = [at for at in range(n_inputs) if coarse[at].n_missing and (recipe.scorecard or not plain)]
    outline = replace(
        study.unscaled(),
        bounds=np.reshape(bounds, (n_numbers, 2)).T.copy(),
        cuts=cuts(numbers) if recipe.scorecard else None,
        target_bounds=None if study.task.labels else np.array(fences(coarse[-1], fine[-1])),
        patience=None if recipe.patience is None else np.array([float(recipe.patience)]),
        follows=np.ones(1) if recipe.follows else None,
        flagged=np.array(gappy, np.int64),
    )
    knees = np.array([knee(each) * (recipe.may_compress and not plain) for each in numbers])
    scaling, total = _standardised(study, sums, replace(outline, knees=knees), fine, first["sizes"])
    if knees.any() and not recipe.scorecard:
        linear = _standardised(study, sums, outline, fine, None)[0]
        errors = [TrainingSet(study, sums, Linear(each, None)).validate().error for each in (scaling, linear)]
        scaling = scaling if errors[0] < _CLEARLY_BETTER * errors[1] else linear
    changes = Changes.of_all(n_numbers, recipe)
    return Census(
        replace(scaling, changes=changes and _ranked(sums, scaling, changes, total)),
        round(total["count"][-1]),
        float(total["rows"][0] / total["count"][-1]) if study.task.per_entity else 1.0,
        int(total["washout"][0] / total["entities"][0]),
        _counts(study, scaling, coarse, total),
    )


def _refined(sums: Sums, coarse: list[Histogram], columns: list[int]) -> list[Histogram]:
    """Once as a rule, and again for a column whose spread is tiny beside its values."""
    histograms = list(coarse)
    for _ in range(_MOST_REFINEMENTS):
        if not columns:
            break
        edges = side_by_side([histograms[at].finer_edges() for at in columns])
        counts = sums.sum(Histograms(columns=tuple(columns), edges=edges))["counts"]
        for at, histogram in zip(columns, map(Histogram, edges, counts), strict=True):
            histograms[at] = histogram
        columns = [at for at in columns if not histograms[at].is_resolved]
    return histograms


def _standardised(
    study: Study, sums: Sums, outline: Scaling, fine: list[Histogram], sizes: Floats | None
) -> tuple[Scaling, Answer]:
    """Moments are taken about the medians, so that none loses digits."""
    task, numbers = study.task, fine[: study.n_numbers]
    medians = outline.compressed(np.array([each.quantiles(0.5) for each in numbers]))
    medians = np.append(medians, 0 if task.labels else fine[-1].quantiles(0.5))
    total = sums.sum(Moments(center=medians, scaling_arrays=outline.to_arrays(), sizes=sizes))
    count = np.maximum(total["count"], 1)
    shift = total["sum"] / count
    mean, spread = medians + shift, np.sqrt((total["squares"] / count - shift**2).clip(0))
    varies = np.array([*(each.varies for each in numbers), bool(task.labels) or fine[-1].varies]) & (
        spread > 0
    )
    if not (varies[-1] or task.reads_target):
        raise EsnfedError(
            f"The target {study.data.target!r} has one value in all training rows, or all but a few, so "
            "there is nothing to learn. Check data.target."
        )
    scale = np.where(varies, spread, np.maximum(np.abs(mean), 1))
    center, size = np.array(task.target_scaling(mean[-1], scale[-1]))[:, None]
    return replace(
        outline, center=mean[:-1], scale=scale[:-1], target_center=center, target_scale=size
    ), total


def _ranked(sums: Sums, scaling: Scaling, changes: Changes, moments: Answer) -> Changes | None:
    """An input that stands still, or moves by the same step for all, gets no change."""
    sample = max(_SAMPLE_ROWS / moments["rows"][0], _SAMPLE_ENTITIES / moments["entities"][0], 1e-4)
    query = ChangeHistograms(
        sample=min(sample, 1), scaling_arrays=replace(scaling, changes=changes).to_arrays()
    )
    histograms = [Histogram(CHANGE_GRID, counts) for counts in sums.sum(query)["counts"]]
    knots = (
        np.array([each.quantiles(QUANTILE_LEVELS) for each in histograms])
        * scaling.scale[changes.inputs, None]
    )
    kept = knots[:, 0] < knots[:, -1]
    return (
        Changes(changes.inputs[kept], changes.lags[kept], knots[kept], changes.clipped)
        if kept.any()
        else None
    )


def _counts(study: Study, scaling: Scaling, coarse: list[Histogram], total: Answer) -> dict[str, Any]:
    columns: dict[str, dict[str, Any]] = {}
    for at, name in enumerate(study.input_names):
        columns[name] = {"missing": round(coarse[at].n_missing)}
        if at < scaling.n_numbers and scaling.bounds is not None:
            columns[name] |= {
                "clipped": round(total["clipped"][at]),
                "bounds": scaling.bounds[:, at].tolist(),
                "compressed": bool(scaling.knees is not None and scaling.knees[at]),
            }
    counts = {"rows": total["rows"][0], "bounded_targets": total["clipped"][-1]}
    counts |= dict(zip(LEFT_OUT, total["left_out"], strict=True))
    return {name: round(count) for name, count in counts.items()} | {"columns": columns}
