"""How long a trained readout takes to forget that its reservoir started from rest."""

from collections.abc import Sequence

import numpy as np

from esnfed_core.features.base import Rows
from esnfed_core.models.readouts import Member

_LONGEST = 2000
# In standard deviations of the target.
_SETTLED = 0.003


def rows_to_settle(members: Sequence[Member], washout: int) -> int:
    """At most `washout`, because training has seen every later row."""
    rows, steps = 0, min(washout, _LONGEST)
    for member in members if steps else ():
        noise = np.random.default_rng(0).uniform(-1.7, 1.7, (steps, member.features.scaling.width))
        offsets = np.array([0, steps])
        from_rest, running = member.features.product(Rows(noise, offsets), member.weights, keep_states=True)
        gap = np.abs(member.features.product(Rows(noise, offsets, running), member.weights)[0] - from_rest)
        rows = max(rows, 1 + int(np.flatnonzero(gap.max(axis=1) > _SETTLED).max(initial=-1)))
    return rows
