"""The target on each row, from that row's inputs and the earlier ones."""

from typing import Any, Literal

import numpy as np
import polars as pl

from esnfed_core.arrays import Floats, Integers
from esnfed_core.preparation.recipe import Recipe
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tasks.base import Trained, Wording
from esnfed_core.tasks.examples import Examples, Memory
from esnfed_core.tasks.numeric import SHORT_HISTORIES, NumericTask, as_series, named_levels, overwrite_cold
from esnfed_core.tasks.splits import ValidationSettings, split_by_entity, split_by_rank

# With fewer entities than this, it is validated on blocks of time instead.
MIN_ENTITIES_TO_DEAL = 30


class Regress(NumericTask):
    kind: Literal["regress"]

    @property
    def wording(self) -> Wording:
        return Wording("Regression", "mean squared error", "rows", "Mean", "a constant")

    def reservoir_defaults(self, *, private: bool, short: bool = False) -> dict[str, Any]:
        if private and short:
            return SHORT_HISTORIES
        return {"size": 200, "leaking_rate": 1.0, "input_scaling": 0.02 if private else [0.02, 0.3]}

    def recipe(self, data: DataSettings) -> Recipe:
        return Recipe(follows=True)

    def examples(self, panel: Panel, data: DataSettings, memory: Memory | None) -> Examples:
        return Examples(panel.inputs, panel.offsets, self.after_washout(panel.target, panel.offsets, memory))

    def split(
        self, panel: Panel, examples: Examples, validation: ValidationSettings, min_rows: int
    ) -> Integers:
        if panel.n_entities >= MIN_ENTITIES_TO_DEAL:
            return split_by_entity(panel, examples, validation, min_rows)
        return split_by_rank(panel.ticks(), examples.usable, panel.held_out, validation)

    def target_scaling(self, mean: float, spread: float) -> tuple[float, float]:
        return mean, spread

    def outputs(
        self, model: Trained, examples: Examples, answers: Floats, memory: Memory | None
    ) -> dict[str, pl.Series]:
        overwrite_cold(model, examples, answers, memory, np.nan)
        return as_series(named_levels(model, answers))
