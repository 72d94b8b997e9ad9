"""One label for each entity, taken from its last row and predicted from its whole history."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, StrictInt, model_validator

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.features.base import FeatureMap
from esnfed_core.features.linear import Linear
from esnfed_core.features.scorecard_echo_state import RESERVOIR_DEFAULTS
from esnfed_core.preparation.recipe import Recipe
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.scores.calibration import SCORE_EDGES, class_histograms, fit_probabilities, probabilities
from esnfed_core.scores.classes import ClassMetric
from esnfed_core.scores.metric import Tallies
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tasks.base import Trained, Wording
from esnfed_core.tasks.examples import Examples, Memory
from esnfed_core.tasks.probability import ProbabilityTask
from esnfed_core.tasks.splits import ValidationSettings, split_by_entity

MAX_CLASSES = 1000
# Pooling doubles every column, and shows a trend already as the last value against the mean.
_MOST_INPUTS_WITH_CHANGES = 40


class Classify(ProbabilityTask):
    kind: Literal["classify"]
    classes: Annotated[tuple[StrictInt | str, ...], Field(min_length=2, max_length=MAX_CLASSES)] = (0, 1)
    pool: Literal["last", "mean", "both"] = "both"

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.washout:
            raise ValueError("washout is not for classify jobs, which read whole histories. Remove it.")
        if len({str(label).strip().lower() for label in self.classes}) < len(self.classes):
            raise ValueError(f"classes must all differ, but are {list(self.classes)}.")
        return self

    @property
    def labels(self) -> tuple[int | str, ...]:
        return self.classes

    @property
    def pooling(self) -> str:
        return self.pool

    @property
    def n_targets(self) -> int:
        return len(self.classes)

    @property
    def gives_pd(self) -> bool:
        return self.n_targets == 2

    @property
    def wording(self) -> Wording:
        title = f"Classification into {', '.join(map(str, self.classes))}"
        return Wording(
            title, "Brier score", "entities", "Base rate", "the same probabilities for every entity"
        )

    def check_fits(self, data: DataSettings) -> None:
        if data.entity is None:
            raise ValueError("classify gives one label per entity. Set data.entity to the column of ids.")
        super().check_fits(data)

    def reservoir_defaults(self, *, private: bool, short: bool = False) -> dict[str, Any]:
        if not private:
            return RESERVOIR_DEFAULTS
        # Each node bends one input, which packs what matters into fewer directions.
        bending = {"inputs_per_node": 1, "input_scaling": 1.3, "bias_scaling": 1.6}
        return bending | {"size": 100, "spectral_radius": 0.2, "leaking_rate": 0.8}

    def recipe(self, data: DataSettings) -> Recipe:
        lags = (1,) if len(data.inputs) <= _MOST_INPUTS_WITH_CHANGES else ()
        return Recipe(scorecard=True, lags=lags, clips_changes=True, steady=self.steady_inputs(data))

    def challenger(self, features: FeatureMap) -> FeatureMap:
        return Linear(features.scaling, features.pool)

    def examples(self, panel: Panel, data: DataSettings, memory: Memory | None) -> Examples:
        return Examples(panel.inputs, panel.offsets, panel.target[panel.offsets[1:] - 1], per_entity=True)

    def split(
        self, panel: Panel, examples: Examples, validation: ValidationSettings, min_rows: int
    ) -> Integers:
        return split_by_entity(panel, examples, validation, min_rows)

    def encode(self, targets: Floats, scaling: Scaling) -> Floats:
        one_hot: Floats = (targets[:, None] == np.arange(self.n_targets)).astype(np.float64)
        return one_hot

    @property
    def histogram_shape(self) -> tuple[int, ...]:
        return self.n_targets, 2, len(SCORE_EDGES) - 1

    def histogram(self, scores: Floats, examples: Examples, chosen: Integers, scaling: Scaling) -> Floats:
        return class_histograms(scores, examples.targets[chosen], SCORE_EDGES)

    def calibration(self, counts: Floats) -> Floats:
        calibration = fit_probabilities(counts)
        if self.monotone and calibration[0, 0] < 0:
            # Scores that rank backwards out of fold say nothing, and turning them over would break the rule.
            sizes = counts.sum(axis=2) + 1
            return np.array([np.zeros(2), np.log(sizes[:, 1] / sizes[:, 0])])
        return calibration

    def answer(self, scores: Floats, calibration: Floats | None, scaling: Scaling) -> Floats:
        return probabilities(scores, calibration)

    def log_odds(self, weights: Floats, calibration: Floats | None, constant: float) -> Floats:
        if calibration is not None:
            weights = weights * calibration[0] + np.eye(len(weights), 1) * calibration[1] / constant
        if not self.gives_pd:
            return np.asarray(weights - weights.mean(axis=1, keepdims=True))
        # Calibrated columns are each a class's log-odds already, and so mirror each other.
        return np.diff(weights) / (1 if calibration is None else 2)

    def from_log_odds(self, weights: Floats) -> Floats:
        return np.pad(weights, ((0, 0), (1, 0)))

    def events(self, examples: Examples) -> Flags:
        return np.asarray(examples.targets == 1)

    def pds(self, answers: Floats) -> Floats:
        return answers[:, 1]

    def metric(self, model: Trained) -> ClassMetric:
        return ClassMetric(self.n_targets, self.master_scale if self.gives_pd else None)

    def tally(self, model: Trained, examples: Examples, chosen: Flags, answers: Sequence[Floats]) -> Tallies:
        return self.metric(model).tally([each[chosen] for each in answers], examples.targets[chosen])

    def outputs(
        self, model: Trained, examples: Examples, answers: Floats, memory: Memory | None
    ) -> dict[str, pl.Series]:
        labels = pl.Series(self.classes, strict=False)
        columns = {f"p_{label}": pl.Series(column) for label, column in zip(labels, answers.T, strict=True)}
        if self.grades:
            columns["grade"] = pl.Series(self.master_scale.grade(self.pds(answers)))
        return {"prediction": labels.gather(answers.argmax(axis=1))} | columns
