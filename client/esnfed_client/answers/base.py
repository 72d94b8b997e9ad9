"""The table from a query's type to the function that answers it."""

from functools import singledispatch

import numpy as np

from esnfed_client.workspace import Workspace
from esnfed_core.arrays import Floats
from esnfed_core.errors import Refusal
from esnfed_protocols.queries import Query

Answer = dict[str, Floats]


@singledispatch
def answer(query: Query, workspace: Workspace) -> Answer:
    raise Refusal(f"This site cannot answer {query.kind!r} queries. Upgrade esnfed-flower there.")


def zeros(query: Query, workspace: Workspace) -> Answer:
    return {name: np.zeros(shape) for name, shape in query.shapes(workspace.job).items()}
