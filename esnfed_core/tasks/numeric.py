"""What the tasks that predict a number on every row have in common."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.scores.errors import ErrorMetric
from esnfed_core.scores.metric import Metric, Tallies
from esnfed_core.tasks.base import Task, Trained
from esnfed_core.tasks.examples import Examples, Memory, positions

# In a private run of short histories, whose reservoir has no time to forget its start.
SHORT_HISTORIES = {"size": 100, "spectral_radius": 0.6, "leaking_rate": 1.0, "input_scaling": 0.3}


class NumericTask(Task):
    def after_washout(self, targets: Floats, offsets: Integers, memory: Memory | None) -> Floats:
        """An entity that goes on from earlier rows is warm already."""
        lengths = np.diff(offsets)
        washouts = self.washouts(lengths) * (memory is None or memory.seen == 0)
        return np.where(positions(offsets) >= np.repeat(washouts, lengths), targets, np.nan)

    def encode(self, targets: Floats, scaling: Scaling) -> Floats:
        return scaling.targets(targets[:, None])

    def answer(self, scores: Floats, calibration: Floats | None, scaling: Scaling) -> Floats:
        """A column for each quantile level, sorted so that they never cross."""
        return scaling.unscaled(np.sort(scores, axis=1))

    def metric(self, model: Trained) -> Metric:
        return self._errors(model)

    def _errors(self, model: Trained) -> ErrorMetric:
        return ErrorMetric(float(model.scaling.target_center[0]), self.promised(model))

    def promised(self, model: Trained) -> float | None:
        return model.levels[-1] - model.levels[0] if len(model.levels) > 1 else None

    def tally(self, model: Trained, examples: Examples, chosen: Flags, answers: Sequence[Floats]) -> Tallies:
        own, *baselines = answers
        points = np.array([own[chosen, central_level(model)], *(each[chosen, 0] for each in baselines)])
        return self._errors(model).tally(points, examples.targets[chosen], own[chosen, 0], own[chosen, -1])


def central_level(model: Trained) -> int:
    """The column that serves as the point prediction."""
    return int(np.argmin(np.abs(np.array(model.levels) - 0.5))) if model.levels else 0


def overwrite_cold(
    model: Trained, examples: Examples, answers: Floats, memory: Memory | None, value: float
) -> None:
    """A reservoir that has only just started says nothing yet."""
    seen = np.zeros(len(examples.offsets) - 1, np.int64) if memory is None else memory.seen
    if model.warm_up > seen.min(initial=model.warm_up):
        answers[positions(examples.offsets) + np.repeat(seen, np.diff(examples.offsets)) < model.warm_up] = (
            value
        )


def named_levels(model: Trained, answers: Floats) -> dict[str, Floats]:
    levels = {f"q_{level:g}": column for level, column in zip(model.levels, answers.T, strict=False)}
    return {"prediction": answers[:, central_level(model)]} | levels


def as_series(columns: dict[str, Floats]) -> dict[str, pl.Series]:
    return {name: pl.Series(column, nan_to_null=True) for name, column in columns.items()}
