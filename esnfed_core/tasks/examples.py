"""A panel turned into what a task learns from."""

from dataclasses import dataclass, field

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers


@dataclass(frozen=True)
class Memory:
    """Where each entity's earlier rows left off. Reading the new rows moves its arrays on."""

    seen: Integers  # how many rows
    signals: Floats  # a task's own running figures
    pending: Floats | None = None  # forecasts whose outcomes are not known yet
    recent: Floats | None = None  # what preparation needs of those rows
    states: dict[str, Floats] = field(default_factory=dict)  # by the digest of their feature map


@dataclass(frozen=True)
class Examples:
    """An example is an entity if the task pools histories, and otherwise a row."""

    inputs: Floats  # per row, raw
    offsets: Integers
    targets: Floats  # per example, raw: a class's index, a value or a correction; NaN when not known
    per_entity: bool = False
    periods: Integers | None = None  # per row, on a calendar. Without one, changes count rows

    @property
    def outcomes(self) -> Floats:
        """What the task encodes as Y, where that is more than one number for each example."""
        return self.targets

    @property
    def usable(self) -> Flags:
        return ~np.isnan(self.targets)

    @property
    def example_offsets(self) -> Integers:
        """Where each entity's examples begin, and the last one's end."""
        return np.arange(len(self.offsets)) if self.per_entity else self.offsets

    def rows_of(self, chosen: Flags) -> Flags:
        """The rows that stand behind the chosen examples."""
        return np.repeat(chosen, np.diff(self.offsets)) if self.per_entity else chosen


def positions(offsets: Integers) -> Integers:
    """Each row's place within its entity."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
