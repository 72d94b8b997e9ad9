"""What every feature map has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Arrays, Flags, Floats, Integers
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir import Reservoir, grams_of, product_of


class Column(NamedTuple):
    role: str  # such as "constant", "input" or "node"
    source: int | None = None  # the input that it comes from, if only one


class Rows(NamedTuple):
    """Whole histories of prepared inputs, one after another."""

    inputs: Floats
    offsets: Integers
    states: Floats | None = None  # where each history starts from, if it goes on from earlier rows


@dataclass(frozen=True, eq=False)
class FeatureMap(ABC):
    """A fixed function from histories to the matrix Z, of which a readout takes the product Z · weights.

    Z's first column is constant. It has a row for each row of the histories or, with `pool`, one for each
    history: the "last" of those rows, their "mean", or "both" side by side with one constant.

    A map needs only `row_columns` and `sweep`. One whose histories can be too long for Z to be held also
    replaces `blocks`, `grams` and `product`. No history's features may depend on another's, to the last bit.
    """

    scaling: Scaling
    pool: str | None

    # What the names of its stored arrays begin with, and so tells it from other maps.
    prefix: ClassVar[str] = ""
    # For a map that can have more columns than examples: a refit on more of them could not bear less.
    least_penalty: ClassVar[float] = 0.0

    @classmethod
    @abstractmethod
    def from_arrays(cls, scaling: Scaling, pool: str | None, arrays: Arrays) -> Self:
        """The arrays may come from anyone."""

    @abstractmethod
    def to_arrays(self) -> Arrays: ...

    @abstractmethod
    def row_columns(self) -> list[Column]:
        """The columns before pooling."""

    @abstractmethod
    def sweep(self, rows: Rows) -> Floats:
        """Z."""

    @abstractmethod
    def without_nodes(self) -> "FeatureMap":
        """What a baseline sees, so that the comparison shows what the reservoir adds."""

    @property
    def reservoirs(self) -> list[Reservoir]:
        """What a site has to run."""
        return []

    @property
    def n_states(self) -> int:
        """How many numbers carry a history from one row to the next."""
        return sum(reservoir.size for reservoir in self.reservoirs)

    @property
    def constant(self) -> float:
        return 1.0

    @cached_property
    def columns(self) -> list[Column]:
        columns = self.row_columns()
        return columns + columns[1:] if self.pool == "both" else columns

    @cached_property
    def is_node(self) -> Flags:
        return np.array([column.role == "node" for column in self.columns])

    @property
    def n_features(self) -> int:
        return len(self.columns)

    @cached_property
    def digest(self) -> str:
        return stored.digest(self.to_arrays() | self.scaling.to_arrays())

    def blocks(self, rows: Rows) -> Iterator[tuple[Integers | slice, Floats]]:
        """Some rows of Z at a time, with their places in it."""
        yield slice(None), self.sweep(rows)

    def picked(self, rows: Rows, wanted: Flags | slice) -> Floats:
        """Some rows of Z. Only a map that gives PDs is asked for them."""
        return self.sweep(rows)[wanted]

    def grams(self, rows: Rows, targets: Floats, parts: Integers, n_parts: int) -> Floats:
        """[Z, Y]ᵀ[Z, Y] of each part."""
        return grams_of(self.sweep(rows), targets, parts, n_parts)

    def product(self, rows: Rows, weights: Floats, keep_states: bool = False) -> tuple[Floats, Floats | None]:
        """Z · weights, each row rounded by itself, and the histories' end states if they are wanted."""
        return product_of(self.sweep(rows), weights), rows.states

    def node_sources(self) -> Floats | None:
        """Each input's share in each node, for centred nodes to which an input held still is not typical."""
        return None

    def node_product(self, rows: Rows, weights: Floats) -> Floats:
        """The nodes' share of Z · weights. Reasons take it several times, so it may be rough."""
        return self.product(rows, weights * self.is_node[:, None])[0]

    @property
    def holds_z(self) -> bool:
        """Whether `blocks`, `grams` and `product` hold Z whole, and so must be given few rows at a time."""
        return True
