"""Everything that a hub can ask a site."""

from typing import Annotated

from pydantic import Field

from esnfed_protocols.queries.base import Query
from esnfed_protocols.queries.private import PrivateQuery
from esnfed_protocols.queries.prompts import PromptQuery
from esnfed_protocols.queries.rounds import RoundQuery
from esnfed_protocols.queries.statistics import StatisticsQuery

AnyQuery = Annotated[StatisticsQuery | RoundQuery | PromptQuery | PrivateQuery, Field(discriminator="kind")]

__all__ = ["AnyQuery", "Query"]
