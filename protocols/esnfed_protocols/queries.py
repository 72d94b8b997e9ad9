"""Everything that a hub can ask a site."""

from typing import Annotated

from pydantic import Field

from esnfed_core.statistics import ExactStatistics, NoisyStatistics
from esnfed_protocols.prompts import PromptQuery

AnyQuery = Annotated[ExactStatistics | NoisyStatistics | PromptQuery, Field(discriminator="kind")]
