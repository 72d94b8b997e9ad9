"""Clipping, for any statistic.

A statistic says what each entity would add, and how long that vector is. `clipped` alone decides what each
may add. An answer is then a sum over units of vectors of norm at most 1. Replacing a unit moves it by at most
2, or by √2 where any two such vectors have a non-negative product: counts, and Gram matrices.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field

from esnfed_core.arrays import Floats, Integers
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.data.units import LARGEST, Blocks, Chunk, Units
from esnfed_core.errors import Refusal
from esnfed_core.reservoir import Reservoir
from esnfed_core.reservoir.weights import ACTIVATIONS
from esnfed_core.statistics.base import Answer, Features, Statistic, require
from esnfed_core.tasks.splits import UNUSED
from esnfed_core.wire import WireFloats

MAX_DIRECTIONS = 512
MAX_KNOTS = 64
# Any other could overflow on one unit's values, and the failure would give them away.
BOUNDED_ACTIVATIONS = ("tanh", "sigmoid")
# What a unit's sizes are counted on, as logarithms of a size over the clip.
LOG_SIZE_KNOTS = np.array([-2.5, 2.5])


def _moderate(array: Floats) -> Floats:
    if array.ndim != 2 or np.abs(array).max(initial=0) > LARGEST:
        raise ValueError(f"expected a matrix of numbers within ±{LARGEST:g}")
    return array


def _rising(knots: Floats) -> Floats:
    if knots.ndim != 2 or not 2 <= knots.shape[1] <= MAX_KNOTS or (knots[:, 1:] < knots[:, :-1]).any():
        raise ValueError(f"expected rows of 2 to {MAX_KNOTS} rising numbers")
    return knots


Matrix = Annotated[WireFloats, AfterValidator(_moderate)]
Knots = Annotated[WireFloats, AfterValidator(_rising)]
Size = Annotated[float, Field(ge=1 / LARGEST, le=LARGEST)]


class Term(NamedTuple):
    """One of an answer's arrays. Each entity's vector is cut down to norm `clip`, times `weight`."""

    norms: Floats  # at least those of the entities' vectors
    total: Callable[[Floats], Floats]  # their sum, given a multiplier for each
    clip: float
    weight: float

    @classmethod
    def of_vectors(cls, vectors: Floats, clip: float, weight: float) -> Self:
        return cls(np.linalg.norm(vectors, axis=1), lambda multipliers: multipliers @ vectors, clip, weight)

    @classmethod
    def of_histograms(
        cls, counted: Sequence[tuple[Floats, Floats]], lengths: Integers, weight: float, *, gaps: bool = False
    ) -> Self:
        """For each (knots, values): an entity has `lengths` of the values, which together count as one.

        With `gaps`, each histogram ends with a cell for missing values.
        """

        def total(multipliers: Floats) -> Floats:
            shares = np.repeat(multipliers / lengths, lengths)
            if not gaps:
                return np.array([spread_over(knots, values, shares) for knots, values in counted])
            return np.array(
                [
                    [*spread_over(knots, values, shares * ~np.isnan(values)), shares[np.isnan(values)].sum()]
                    for knots, values in counted
                ]
            )

        norm = math.sqrt(len(counted))
        return cls(np.full(len(lengths), norm), total, norm, weight)


def clipped(terms: dict[str, Term], units: Integers) -> Answer:
    """`units` names each entity's, or is UNUSED. Those of one unit share what a single entity may add."""
    assert sum((term.clip * term.weight) ** 2 for term in terms.values()) <= 1 + 1e-12
    owners = np.unique(units, return_inverse=True)[1]
    answer = {}
    for name, term in terms.items():
        multipliers = (units != UNUSED) * term.clip / np.maximum(term.norms, term.clip)
        multipliers /= np.maximum(np.bincount(owners, multipliers * term.norms / term.clip), 1)[owners]
        answer[name] = term.weight * term.total(multipliers)
    return answer


class NoisyStatistic(Statistic):
    share: float = Field(ge=1e-7, le=1)  # of the job's budget
    blocks: Blocks | None = None
    held_out: bool = False

    sensitivity: ClassVar[float] = math.sqrt(2)


class ClippedStatistic(NoisyStatistic):
    @abstractmethod
    def chunks(self, units: Units) -> Iterator[Chunk]: ...

    @abstractmethod
    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        """Multiply by the hub's matrices with `product_of`: BLAS would round a row by its neighbours."""

    def total(self, dataset: Dataset) -> Answer:
        assert isinstance(dataset, Units)
        if dataset.is_series == (self.blocks is None):
            raise Refusal("a single series is cut into blocks, and entities are not")
        answer = self.zeros(dataset.study)
        for chunk in self.chunks(dataset):
            for name, total in clipped(self.terms(chunk, dataset.study), chunk.units).items():
                answer[name] += total.reshape(answer[name].shape)
        return answer


class Projected(ClippedStatistic):
    """A statistic of F = Z · projection."""

    features: Features
    projection: Matrix

    def reservoirs(self) -> list[Reservoir]:
        return self.features.map.reservoirs

    def width(self, study: Study) -> int:
        n_features, width = self.projection.shape
        require(
            n_features == self.features.width(study) and 0 < width <= MAX_DIRECTIONS + study.task.n_targets
        )
        check_bounded(self.reservoirs())
        return int(width)

    def chunks(self, units: Units) -> Iterator[Chunk]:
        return units.projected(self.features.map, self.projection, self.held_out)


class Probed(Projected):
    """Its "total" is over `clip`, and `probe` of each unit's squared norm goes to reporting on that norm."""

    clip: Size
    probe: float = Field(ge=0, le=1)

    def with_sizes(self, norms: Floats, total: Callable[[Floats], Floats]) -> dict[str, Term]:
        sizes = [(LOG_SIZE_KNOTS, np.log(np.maximum(norms / self.clip, 1e-300)))]
        return {
            "total": Term(norms, total, self.clip, math.sqrt(1 - self.probe) / self.clip),
            "sizes": Term.of_histograms(sizes, np.ones(len(norms), np.int64), math.sqrt(self.probe)),
        }


def check_bounded(reservoirs: Sequence[Reservoir]) -> None:
    """Whether states could overflow must not depend on the data."""
    codes = [ACTIVATIONS.index(name) for name in BOUNDED_ACTIVATIONS]
    for arrays in (reservoir.to_arrays() for reservoir in reservoirs):
        largest = np.abs(np.append(arrays["values"], arrays["bias"])).max()
        if not np.isin(arrays["activations"], codes).all() or largest > LARGEST:
            raise Refusal(
                f"a private job's reservoir needs {' or '.join(BOUNDED_ACTIVATIONS)} nodes, "
                f"and weights within ±{LARGEST:g}"
            )


def spread_over(knots: Floats, values: Floats, shares: Floats) -> Floats:
    """A histogram in which each value is split between its two nearest knots, which keeps the mean."""
    with np.errstate(all="ignore"):
        places = np.interp(values, knots, np.arange(len(knots), dtype=np.float64))
    places = np.nan_to_num(places, nan=len(knots) // 2).clip(0, len(knots) - 1)
    lower = np.minimum(places.astype(np.int64), len(knots) - 2)
    upper_share = (places - lower) * shares
    counts = np.bincount(lower, shares - upper_share, len(knots))
    return np.add(counts, np.bincount(lower + 1, upper_share, len(knots)), dtype=np.float64)
