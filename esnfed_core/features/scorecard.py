"""A scorecard: one curve for each prepared column, made of ramps that rise from −1 to 1.

    ramp(u) = clip((2u − low − high) / (high − low), −1, 1)        z = [1; ramps(u)]

A column's ramps lie end to end, so its effect is monotone if their weights have one sign. A flag is one ramp.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Arrays, Floats, Integers
from esnfed_core.features.base import Column, FeatureMap, Rows
from esnfed_core.preparation.changes import SCORES
from esnfed_core.preparation.recipe import REACH
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.preparation.validity import require, whole_numbers
from esnfed_core.reservoir import product_of

MAX_RAMPS = 20_000
# The changes share this many ramps. With many of them and few defaults, finer curves overfit.
_CHANGE_RAMPS, _MOST_FOR_A_CHANGE, _MOST_CHANGES_TO_BEND = 72, 4, 120
_NARROWEST = 1e-9
_CACHED_VALUES = 1 << 18  # of Z, between their making and their product


@dataclass(frozen=True, eq=False)
class Scorecard(FeatureMap):
    of_columns: Integers  # each ramp's column of U
    ends: Floats  # the ramps' lows and their highs

    prefix: ClassVar[str] = "ramps"

    @classmethod
    def of(cls, scaling: Scaling, pool: str | None) -> Self:
        """Levels bend at the scaling's cuts, and changes at equal steps."""
        assert scaling.bounds is not None and scaling.cuts is not None
        levels = scaling.standardised(np.vstack([scaling.bounds, scaling.cuts.T]))
        n_changes = len(scaling.changes.inputs) if scaling.changes else 1
        pieces = np.clip(
            _CHANGE_RAMPS // n_changes, 1 + (n_changes <= _MOST_CHANGES_TO_BEND), _MOST_FOR_A_CHANGE
        )
        change = np.array([SCORES[0], *np.linspace(-REACH, REACH, pieces + 1)[1:-1], SCORES[-1]])
        ramps = []
        for at, column in enumerate(scaling.columns):
            bends = (
                np.unique(levels[:, at])
                if column.role == "input"
                else change
                if column.role == "change"
                else (0, 1)
            )
            ramps += [(at, low, high) for low, high in pairwise(bends) if high - low > _NARROWEST]
        columns, *ends = np.array(ramps, np.float64).reshape(-1, 3).T
        return cls(scaling, pool, columns.astype(np.int64), np.array(ends))

    @classmethod
    def from_arrays(cls, scaling: Scaling, pool: str | None, arrays: Arrays) -> Self:
        own = stored.within(Scorecard.prefix, arrays)
        count = min(own["columns"].size if "columns" in own else 0, MAX_RAMPS)
        shapes = {name: array.shape for name, array in own.items()}
        require(shapes == {"columns": (count,), "ends": (2, count)}, "its ramps have the wrong shape")
        ends = own["ends"].astype(np.float64)
        require(
            (np.abs(ends) < 1e100).all() and (ends[1] - ends[0] > _NARROWEST).all(), "a ramp does not rise"
        )
        return cls(scaling, pool, whole_numbers(own["columns"], 0, scaling.width - 1), ends)

    def to_arrays(self) -> Arrays:
        return stored.nested(self.prefix, {"columns": self.of_columns, "ends": self.ends})

    def row_columns(self) -> list[Column]:
        prepared = self.scaling.columns
        return [
            Column("constant"),
            *(Column(prepared[at].role, prepared[at].source) for at in self.of_columns),
        ]

    def without_nodes(self) -> Self:
        return self

    def sweep(self, rows: Rows) -> Floats:
        inputs, offsets, _ = rows
        if self.pool is None:
            return self.ramped(inputs)
        if self.pool == "last":
            return self.ramped(inputs[offsets[1:] - 1])
        from esnfed_core.features import ramp_kernels

        means = np.empty((len(offsets) - 1, len(self.of_columns)))
        ramp_kernels.mean_ramps(inputs, *self._shape, offsets, means)
        first = self.ramped(inputs[offsets[1:] - 1]) if self.pool == "both" else np.ones((len(means), 1))
        return np.hstack([first, means])

    def product(self, rows: Rows, weights: Floats, keep_states: bool = False) -> tuple[Floats, Floats | None]:
        if self.pool is not None:
            return super().product(rows, weights)
        blocks = np.split(rows.inputs, range(0, len(rows.inputs), 1 + _CACHED_VALUES // len(weights))[1:])
        return np.concatenate([product_of(self.ramped(block), weights) for block in blocks]), rows.states

    def ramped(self, inputs: Floats, n_spare: int = 0) -> Floats:
        """[1; ramps], and so many more columns that are left to be filled."""
        from esnfed_core.features import ramp_kernels

        out = np.empty((len(inputs), 1 + len(self.of_columns) + n_spare))
        ramp_kernels.ramps(inputs, *self._shape, out)
        return out

    @cached_property
    def _shape(self) -> tuple[Integers, Floats, Floats]:
        low, high = self.ends
        return self.of_columns, (low + high) / 2, 2 / (high - low)
