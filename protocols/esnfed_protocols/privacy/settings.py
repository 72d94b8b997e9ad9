"""The job's [privacy] table."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.settings import Settings, nearest_advice
from esnfed_core.statistics.noisy.base import BOUNDED_ACTIVATIONS
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tasks import Task
from esnfed_protocols.privacy.accounting import rho_of
from esnfed_protocols.strategy import StrategySettings
from esnfed_protocols.strategy.readouts import FedAvg

PRIVATE_STRATEGIES = ("ridge", "lasso", "elastic-net", "huber", "logistic", "fedavg")
MOST_PRIVATE_ROUNDS = 1000
_LARGEST_BOUND = 1e30

Epsilon = Annotated[float, Field(ge=0.001, le=1000)]
Delta = Annotated[float, Field(ge=1e-30, le=0.01)]


class PrivacySettings(Settings):
    secure_aggregation: bool = True
    epsilon: Epsilon | None = None
    delta: Delta = 1e-5
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.ranges and self.epsilon is None:
            raise ValueError(
                "ranges do nothing without epsilon: this job is not private. Set it, or remove them."
            )
        for name, (low, high) in self.ranges.items():
            if not (low + 1 / _LARGEST_BOUND < high and max(-low, high) <= _LARGEST_BOUND):
                raise ValueError(
                    f"the range of {name!r} must be [low, high], with low below high and both within "
                    f"±{_LARGEST_BOUND:g}, but is {[low, high]}."
                )
        return self

    @property
    def rho(self) -> float:
        """The run's whole budget in zCDP. Rounding in the shares of it cannot take their sum past ε."""
        if self.epsilon is None:
            raise ValueError("a job without epsilon has no budget")
        return rho_of(self.epsilon, self.delta) * (1 - 1e-6)

    def check_fits(
        self, data: DataSettings, task: Task, reservoir: ReservoirSettings, strategy: StrategySettings
    ) -> None:
        """Raise ValueError if the job cannot be made as private as this table asks."""
        columns = list(dict.fromkeys([*data.columns, data.target]))
        for name in self.ranges.keys() - set(columns):
            raise ValueError(
                f"privacy.ranges names {name!r}, which is no input or target. {nearest_advice(name, columns)}"
            )
        for name in self.ranges.keys() & data.categories.keys():
            raise ValueError(
                f"{name!r} is a category, whose levels are its range. Remove it from privacy.ranges."
            )
        if self.epsilon is None:
            return
        if strategy.name not in PRIVATE_STRATEGIES:
            raise ValueError(
                f"{strategy.name} cannot be made differentially private. "
                f"Remove privacy.epsilon, or choose from {', '.join(PRIVATE_STRATEGIES)}."
            )
        if isinstance(strategy, FedAvg) and (
            strategy.rounds > MOST_PRIVATE_ROUNDS or not strategy.preconditioned
        ):
            raise ValueError(
                f"private fedavg is preconditioned, and takes at most {MOST_PRIVATE_ROUNDS} rounds. "
                "Lower strategy.rounds, and remove preconditioned = false."
            )
        if data.wide and data.entity is None:
            raise ValueError(
                "each column of a wide table is one unit of privacy. Set data.entity to name them."
            )
        for mix in reservoir.activation or ():
            if not set(mix.split("+")) <= set(BOUNDED_ACTIVATIONS):
                raise ValueError(
                    f"a private job's activation must be {' or '.join(BOUNDED_ACTIVATIONS)}, but is {mix!r}."
                )
