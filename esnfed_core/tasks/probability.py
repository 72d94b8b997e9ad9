"""What the tasks that give probabilities share: log-odds, and for a PD its grades and monotone effects."""

from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np

from esnfed_core.arrays import Flags, Floats
from esnfed_core.features.base import Column, FeatureMap
from esnfed_core.scores.grades import GradeBounds, MasterScale
from esnfed_core.settings import nearest_advice
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tasks.base import Task
from esnfed_core.tasks.examples import Examples


class ProbabilityTask(Task):
    grades: GradeBounds | None = None
    monotone: dict[str, Literal["increasing", "decreasing"]] | None = None

    gives_probabilities: ClassVar[bool] = True

    @property
    def gives_pd(self) -> bool:
        """Whether it foretells one event, and not one of many classes."""
        return True

    @property
    def master_scale(self) -> MasterScale:
        return MasterScale(self.grades) if self.grades else MasterScale()

    def check_fits(self, data: DataSettings) -> None:
        super().check_fits(data)
        for key in ("grades", "monotone"):
            if getattr(self, key) and not self.gives_pd:
                raise ValueError(f"task.{key} is for two classes, but this job has more. Remove it.")
        for name in self.monotone or ():
            if name not in data.inputs:
                advice = nearest_advice(name, list(data.inputs))
                raise ValueError(f"task.monotone names {name!r}, which is not among data.inputs. {advice}")

    def steady_inputs(self, data: DataSettings) -> tuple[int, ...]:
        """A monotone input has no changes and no nodes, or raising an earlier value could lower the PD."""
        return tuple(at for at, name in enumerate(data.inputs) if name in (self.monotone or ()))

    def signs(self, data: DataSettings, features: FeatureMap) -> Floats:
        ways = {at: (self.monotone or {})[data.inputs[at]] for at in self.steady_inputs(data)}
        signs = {Column("input", at): 1 if way == "increasing" else -1 for at, way in ways.items()}
        return np.array([[signs.get(column, 0)] for column in features.columns], np.float64)

    def repeats(self, data: DataSettings) -> int:
        """How many examples see one event coming."""
        return 1

    @abstractmethod
    def log_odds(self, weights: Floats, calibration: Floats | None, constant: float) -> Floats:
        """A readout as weights that give log-odds. With a PD, the first column is that of its event."""

    @abstractmethod
    def from_log_odds(self, weights: Floats) -> Floats:
        """The readout of a PD that has these log-odds with no calibration."""

    @abstractmethod
    def events(self, examples: Examples) -> Flags:
        """Which usable examples have the event whose PD is graded."""

    @abstractmethod
    def pds(self, answers: Floats) -> Floats:
        """The ones that are graded."""


def pd_task(task: Task) -> ProbabilityTask | None:
    return task if isinstance(task, ProbabilityTask) and task.gives_pd else None
