"""A history's length alone, as ramps in its logarithm: a challenger that shows what length gives away."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from esnfed_core.arrays import Arrays, Floats
from esnfed_core.features.base import Column, FeatureMap, Rows
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.preparation.validity import require

# Each ramp rises between two of these logarithms of a length over the usual one.
_BENDS = np.sinh(np.linspace(-3.5, 3.5, 15)) / 6


@dataclass(frozen=True, eq=False)
class Length(FeatureMap):
    usual: float

    prefix: ClassVar[str] = "length"

    @classmethod
    def from_arrays(cls, scaling: Scaling, pool: str | None, arrays: Arrays) -> Self:
        usual = arrays.get("length.usual", np.zeros(0))
        require(pool is not None and usual.shape == (1,) and usual[0] >= 1, "it has no usual length")
        return cls(scaling, pool, float(usual[0]))

    def to_arrays(self) -> Arrays:
        return {"length.usual": np.array([self.usual])}

    def row_columns(self) -> list[Column]:
        return [Column("constant")] + [Column("length")] * (len(_BENDS) - 1)

    @property
    def columns(self) -> list[Column]:
        return self.row_columns()

    def sweep(self, rows: Rows) -> Floats:
        places = np.log(np.diff(rows.offsets) / self.usual)[:, None]
        return np.column_stack([np.ones(len(places)), ((places - _BENDS[:-1]) / np.diff(_BENDS)).clip(0, 1)])

    def without_nodes(self) -> Self:
        return self
