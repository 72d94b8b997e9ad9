"""What every strategy's settings have."""

from typing import Annotated

from pydantic import Field

from esnfed_core.settings import Settings
from esnfed_core.tasks import Task


class StrategySettings(Settings):
    name: str
    l2: Annotated[float, Field(ge=0)] | None = None  # None: chosen by validation

    def check_fits(self, task: Task) -> None:
        """Raise ValueError if this strategy cannot serve the task."""

    def unset_penalties(self) -> tuple[str, ...]:
        """The keys that are left to validation."""
        return ("l2",) if self.l2 is None else ()

    def discloses(self) -> list[str]:
        """What this strategy has a site send besides the usual statistics, in words."""
        return []

    def unsummed_queries(self) -> tuple[str, ...]:
        """The kinds of query that a site's policy must allow for this strategy."""
        return ()
