"""Settings of the strategies that train a linear readout."""

from typing import Literal

from esnfed_protocols.strategy.base import StrategySettings


class Ridge(StrategySettings):
    name: Literal["ridge"] = "ridge"


READOUT_STRATEGIES: tuple[type[StrategySettings], ...] = (Ridge,)
