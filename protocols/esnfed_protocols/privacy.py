"""The job's [privacy] table."""

from typing import Annotated

from pydantic import Field

from esnfed_core.reservoir.design import ReservoirSettings
from esnfed_core.settings import Settings
from esnfed_core.tables.settings import DataSettings
from esnfed_core.task import TaskSettings
from esnfed_protocols.strategy import StrategySettings


class PrivacySettings(Settings):
    secure_aggregation: bool = True
    epsilon: Annotated[float, Field(gt=0)] | None = None
    delta: Annotated[float, Field(gt=0, lt=1)] = 1e-5
    ranges: dict[str, tuple[float, float]] = Field(default_factory=dict)

    def check_fits(
        self, data: DataSettings, task: TaskSettings, reservoir: ReservoirSettings, strategy: StrategySettings
    ) -> None:
        """Raise ValueError if the job cannot be made as private as this table asks."""
        if self.epsilon is not None or self.ranges:
            raise ValueError("differential privacy is not built yet. Remove privacy.epsilon and ranges.")
