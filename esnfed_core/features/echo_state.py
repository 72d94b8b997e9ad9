"""An Echo State Network's features: the prepared inputs, and the states of the reservoir that they drive.

x[t] = (1 − a)·x[t−1] + a·f(W_in·[b; u[t]] + W·x[t−1])        z[t] = [b; u[t]; x[t]]
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from esnfed_core import stored
from esnfed_core.arrays import Arrays, Floats, Integers
from esnfed_core.errors import Refusal
from esnfed_core.features.base import Column, FeatureMap, Rows
from esnfed_core.features.linear import Linear
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir import Reservoir


@dataclass(frozen=True, eq=False)
class EchoState(FeatureMap):
    reservoir: Reservoir

    prefix: ClassVar[str] = "reservoir"

    def __post_init__(self) -> None:
        if self.reservoir.n_inputs != self.scaling.width:
            raise Refusal("The reservoir does not have the job's number of inputs.")

    @classmethod
    def from_arrays(cls, scaling: Scaling, pool: str | None, arrays: Arrays) -> Self:
        return cls(scaling, pool, Reservoir.from_arrays(stored.within(cls.prefix, arrays)))

    def to_arrays(self) -> Arrays:
        return stored.nested(self.prefix, self.reservoir.to_arrays())

    def row_columns(self) -> list[Column]:
        return self.without_nodes().row_columns() + [Column("node")] * self.reservoir.size

    def without_nodes(self) -> Linear:
        return Linear(self.scaling, self.pool)

    @property
    def reservoirs(self) -> list[Reservoir]:
        return [self.reservoir]

    @property
    def constant(self) -> float:
        return self.reservoir.bias

    @property
    def holds_z(self) -> bool:
        return self.pool is not None

    def sweep(self, rows: Rows) -> Floats:
        if self.pool is None:
            return self.reservoir.harvest(*rows)[0]
        return self.reservoir.pooled(rows.inputs, rows.offsets, self.pool)

    def blocks(self, rows: Rows) -> Iterator[tuple[Integers | slice, Floats]]:
        return super().blocks(rows) if self.holds_z else self.reservoir.blocks(*rows)

    def grams(self, rows: Rows, targets: Floats, parts: Integers, n_parts: int) -> Floats:
        if self.holds_z:
            return super().grams(rows, targets, parts, n_parts)
        return self.reservoir.grams(rows.inputs, rows.offsets, targets, parts, n_parts, rows.states)

    def product(self, rows: Rows, weights: Floats, keep_states: bool = False) -> tuple[Floats, Floats | None]:
        if self.holds_z:
            return super().product(rows, weights)
        return self.reservoir.read_out(
            rows.inputs, rows.offsets, weights, rows.states, keep_states=keep_states
        )
