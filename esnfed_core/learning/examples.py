"""A panel turned into what a task learns from."""

from dataclasses import dataclass

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.forecast.outlook import Outlook, signal_names
from esnfed_core.forecast.signals import blank_memory
from esnfed_core.learning.task import TaskSettings
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import DataSettings

LONGEST_DEFAULT_WASHOUT = 100


@dataclass(frozen=True)
class Examples:
    """An example is an entity when classifying, and otherwise a row."""

    task: TaskSettings
    inputs: Floats  # per row, unscaled
    offsets: Integers
    targets: Floats  # per example, unscaled: a class's index, a value or a correction; NaN when not usable
    outlook: Outlook | None = None  # forecasts only

    @classmethod
    def of(
        cls,
        panel: Panel,
        data: DataSettings,
        task: TaskSettings,
        warmed: Flags | bool = False,
        signals: Floats | None = None,
    ) -> "Examples":
        """Entities that go on from an earlier reading are `warmed` already, and bring their `signals`."""
        if task.kind == "classify":
            return cls(task, panel.inputs, panel.offsets, panel.target[panel.offsets[1:] - 1])
        lengths = np.diff(panel.offsets)
        warm = positions(panel.offsets) >= np.repeat(np.where(warmed, 0, washouts(task, lengths)), lengths)
        if task.kind == "regress":
            return cls(task, panel.inputs, panel.offsets, np.where(warm, panel.target, np.nan))
        memory = blank_memory(len(lengths)) if signals is None else signals
        outlook = Outlook.of(task, panel.target, panel.offsets, memory)
        targets = np.where(warm, outlook.targets(panel.target, panel.offsets), np.nan)
        inputs = forecast_inputs(outlook, panel.inputs, data)
        return cls(task, inputs, panel.offsets, targets, outlook)

    @property
    def per_entity(self) -> bool:
        return self.task.kind == "classify"

    @property
    def usable(self) -> Flags:
        return ~np.isnan(self.targets)

    def rows_of(self, chosen: Flags) -> Flags:
        """The rows that stand behind the chosen examples."""
        return np.repeat(chosen, np.diff(self.offsets)) if self.per_entity else chosen


def input_names(data: DataSettings, task: TaskSettings) -> list[str]:
    """What drives the reservoir, in order."""
    if task.kind != "forecast":
        return list(data.inputs)
    own = [f"{data.target}: {name}" for name in signal_names(task)]
    return own + [name for name in data.inputs if name != data.target]


def forecast_inputs(outlook: Outlook, columns: Floats, data: DataSettings) -> Floats:
    others = [at for at, name in enumerate(data.inputs) if name != data.target]
    return np.hstack([outlook.inputs, columns[:, others]])


def positions(offsets: Integers) -> Integers:
    """Each row's place within its entity."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))


def washouts(task: TaskSettings, lengths: Integers) -> Integers:
    """How many of each history's first rows only warm the reservoir up."""
    if task.washout is not None:
        return np.full_like(lengths, task.washout)
    return np.minimum(lengths // 10, LONGEST_DEFAULT_WASHOUT)
