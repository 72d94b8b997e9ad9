"""The prepared inputs themselves: z = [1; u]."""

from typing import Self

import numpy as np

from esnfed_core.arrays import Arrays, Floats
from esnfed_core.features.base import Column, FeatureMap, Rows
from esnfed_core.preparation.scaling import Scaling


class Linear(FeatureMap):
    @classmethod
    def from_arrays(cls, scaling: Scaling, pool: str | None, arrays: Arrays) -> Self:
        return cls(scaling, pool)

    def to_arrays(self) -> Arrays:
        return {}

    def row_columns(self) -> list[Column]:
        return [Column("constant"), *(Column(each.role, each.source) for each in self.scaling.columns)]

    def sweep(self, rows: Rows) -> Floats:
        inputs, offsets, _ = rows
        pooled = [inputs] if self.pool is None else []
        if self.pool in ("last", "both"):
            pooled.append(inputs[offsets[1:] - 1])
        if self.pool in ("mean", "both"):
            pooled.append(np.add.reduceat(inputs, offsets[:-1]) / np.diff(offsets)[:, None])
        return np.column_stack([np.ones(len(pooled[0])), *pooled])

    def without_nodes(self) -> Self:
        return self
