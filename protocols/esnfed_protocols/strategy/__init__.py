"""The job's [strategy] table. Its name decides which other keys it may hold."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from esnfed_core.settings import nearest_advice
from esnfed_protocols.strategy.base import StrategySettings
from esnfed_protocols.strategy.prompt import FedResPrompt
from esnfed_protocols.strategy.readouts import READOUT_STRATEGIES, Ridge

_KINDS: tuple[type[StrategySettings], ...] = (*READOUT_STRATEGIES, FedResPrompt)
STRATEGIES = {kind.model_fields["name"].default: kind for kind in _KINDS}


def _by_name(table: Any) -> Any:
    if not isinstance(table, Mapping):
        return table
    name = str(table.get("name", "ridge"))
    if name not in STRATEGIES:
        raise ValueError(f"unknown name {name!r}. {nearest_advice(name, list(STRATEGIES))}")
    return STRATEGIES[name].model_validate(table)


AnyStrategy = Annotated[SerializeAsAny[StrategySettings], BeforeValidator(_by_name)]

__all__ = ["STRATEGIES", "AnyStrategy", "Ridge", "StrategySettings"]
