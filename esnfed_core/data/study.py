"""The part of a job that says what is learned from which columns, and how it is checked."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field

from esnfed_core.arrays import Integers
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.preparation.validity import require
from esnfed_core.settings import SettingsFile
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import DataSettings, Hints
from esnfed_core.tasks import AnyTask
from esnfed_core.tasks.periods import periods_within
from esnfed_core.tasks.splits import ValidationSettings


class Study(SettingsFile):
    data: DataSettings
    task: AnyTask
    validation: ValidationSettings = Field(default_factory=ValidationSettings)

    @property
    def input_names(self) -> list[str]:
        return self.task.input_names(self.data)

    @property
    def n_numbers(self) -> int:
        """The categories come after them."""
        return len(self.input_names) - len(self.data.categories)

    @property
    def n_levels(self) -> Integers:
        """Of each category, with "other"."""
        return np.array([len(levels) + 1 for levels in self.data.categories.values()], np.int64)

    @property
    def amounts(self) -> list[str]:
        """The columns that all sites must write in the same units. A series to forecast may be any size."""
        data, task = self.data, self.task
        inputs = [name for name in data.inputs if name != data.target]
        return inputs if task.labels or task.reads_target else [*inputs, data.target]

    def unscaled(self) -> Scaling:
        n = self.n_numbers
        return Scaling(np.zeros(n), np.ones(n), np.zeros(1), np.ones(1), n_levels=self.n_levels)

    def check_fits(self, scaling: Scaling) -> None:
        fits = scaling.n_numbers == self.n_numbers and np.array_equal(scaling.n_levels, self.n_levels)
        require(fits, "it is for other columns")

    def settled(self, panel: Panel, *, private: bool) -> Self:
        return self.model_copy(update={"data": self.task.settled(self.data, panel, private=private)})

    @property
    def held_out_from(self) -> int | None:
        first = self.validation.first
        return None if first is None else periods_within(first, self.data.period)[0]

    @property
    def holds_out(self) -> bool:
        return self.data.held_out is not None or self.validation.holdout > 0

    @property
    def n_parts(self) -> int:
        """The training folds, and after them the held-out part."""
        return self.validation.folds + self.holds_out

    @property
    def refits(self) -> bool:
        """Whether the saved model also learns from the held-out part, once that has been scored."""
        chosen = self.validation.refit
        return self.holds_out and (self.data.held_out is None if chosen is None else chosen)

    @property
    def subject(self) -> dict[str, Any]:
        """What must be the same for two runs' sums to be added. It names no key that has its default."""
        data = self.data.model_dump(
            mode="json", exclude_defaults=True, exclude={"held_out", *Hints.model_fields}
        )
        task = self.task.model_dump(mode="json", exclude_defaults=True, exclude={"grades", "coverage"})
        return {"data": data, "task": task}

    def changed_since(self, subject: Mapping[str, Any]) -> list[str]:
        """The tables whose meaning differs from a stored subject's, whichever keys that one spells out."""
        earlier = Study.parse({table: subject[table] for table in self.subject}, "The earlier run").subject
        return [table for table, now in self.subject.items() if earlier[table] != now]
