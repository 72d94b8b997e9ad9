"""The only queries that a site answers in a private job.

Each answer is a sum over units of vectors of norm at most 1. Replacing a unit moves it by at most 2, or by
√2 where any two such vectors have a non-negative product: counts, and Gram matrices.
"""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import AfterValidator, Field

from esnfed_core.arrays import Floats
from esnfed_core.errors import Refusal
from esnfed_core.learning.examples import input_names
from esnfed_core.reservoir import Reservoir
from esnfed_core.reservoir.weights import ACTIVATIONS
from esnfed_core.wire import Wire, WireFloats
from esnfed_protocols.job import Job
from esnfed_protocols.privacy.settings import BOUNDED_ACTIVATIONS
from esnfed_protocols.queries.base import Features, Query, Shapes

# With every number from the hub below this, no unit's values can make anything overflow.
LARGEST = 1e9
MAX_DIRECTIONS = 512
MAX_KNOTS = 64
# A unit is read up to its last so many rows, so that no unit's length can exhaust a site's memory.
MAX_UNIT_ROWS = 10_000
GAP_BINS_PER_OCTAVE, GAP_BINS = 4, 256
LOG_LENGTH_KNOTS = np.log([1, 4, 16, 64, 512, MAX_UNIT_ROWS])
# What a unit's sizes are counted on, as logarithms of a size over the clip.
LOG_SIZE_KNOTS = np.array([-2.5, 2.5])
# The parts of a unit's vector, as multipliers whose squares add up to at most 1.
CROSSING_WEIGHT = 0.5
CONTEST_MAGNIFICATIONS = np.array([1, 10])
ERROR_WEIGHTS = {"count": 0.3, "squared": 0.58, "absolute": 0.28, "spread": 0.28}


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


class Blocks(Wire):
    """How a single series is cut: at multiples of `span` on its clock, never by counting rows."""

    span: int = Field(ge=1, lt=1 << 62)
    washout: int = Field(ge=0, le=MAX_UNIT_ROWS)


class NoisyQuery(Query):
    share: float = Field(ge=1e-7, le=1)  # of the job's budget
    blocks: Blocks | None = None
    held_out: bool = False
    sensitivity: ClassVar[float] = math.sqrt(2)


def parts_are_disjoint(job: Job) -> bool:
    """Whether each unit lies wholly in training or wholly in the held-out part."""
    return job.data.held_out is None or job.task.kind == "classify"


class Spacing(NoisyQuery):
    """A histogram of the gaps between a series' times. Adding a time turns one gap into two."""

    kind: Literal["private spacing"] = "private spacing"
    blocks: None = None
    held_out: Literal[False] = False
    sensitivity: ClassVar[float] = math.sqrt(5)

    def shapes(self, job: Job) -> Shapes:
        return {"gaps": (GAP_BINS,)}


class Marginals(NoisyQuery):
    """How each input and the target are spread, how often inputs cross their middle knots, and lengths."""

    kind: Literal["private marginals"] = "private marginals"
    input_knots: Knots
    target_knots: WireFloats  # rising; not used to classify

    def shapes(self, job: Job) -> Shapes:
        n_inputs = len(input_names(job.data, job.task))
        _require(len(self.input_knots) == n_inputs and self.target_knots.shape == self.input_knots.shape[1:])
        n_values = job.task.n_targets if job.task.kind == "classify" else len(self.target_knots)
        return {
            "inputs": self.input_knots.shape,
            "target": (n_values,),
            "crossings": (n_inputs,),
            "lengths": LOG_LENGTH_KNOTS.shape,
        }

    @property
    def weight(self) -> float:
        """What each histogram is multiplied by."""
        return 1 / math.sqrt(len(self.input_knots) * (1 + CROSSING_WEIGHT**2) + 2)


class Projected(NoisyQuery):
    """A query about F = Z · projection."""

    features: Features
    projection: Matrix

    def reservoirs(self) -> list[Reservoir]:
        return [self.features.reservoir]

    def width(self, job: Job) -> int:
        n_features, width = self.projection.shape
        _require(n_features == self.features.width(job) and 0 < width <= MAX_DIRECTIONS + job.task.n_targets)
        return int(width)


class Clipped(Projected):
    """Units are scaled down to norm `clip`. `probe` of each one's squared norm reports on that norm."""

    clip: Size
    probe: float = Field(ge=0, le=1)


class NoisyGram(Clipped):
    """MᵀM for M = [F, target_weight · Y], as a triangle whose off-diagonal entries are multiplied by √2."""

    kind: Literal["private gram"] = "private gram"
    target_weight: Size

    def shapes(self, job: Job) -> Shapes:
        width = (self.width(job) + job.task.n_targets) * (self.probe < 1)
        return {"total": (width * (width + 1) // 2,), "sizes": LOG_SIZE_KNOTS.shape}


class NoisyGradient(Clipped):
    """mixingᵀ times the gradient of the loss of F · weights."""

    kind: Literal["private gradient"] = "private gradient"
    sensitivity: ClassVar[float] = 2.0
    weights: Matrix
    mixing: Matrix
    loss: Literal["huber", "logistic"]
    delta: Size = LARGEST  # which makes Huber's loss the squared one
    reach: Size = LARGEST  # a unit of one example is first weighed down until ‖F · mixing‖ is at most this

    def shapes(self, job: Job) -> Shapes:
        width = self.width(job)
        _require(self.weights.shape == (width, job.task.n_targets) and self.mixing.shape == (width, width))
        return {"total": self.weights.shape, "sizes": LOG_SIZE_KNOTS.shape}


class NoisyScores(Projected):
    """For each class, a histogram of its column of F on the other classes' entities and on its own.

    Two classes mirror each other, so only the second is counted.
    """

    kind: Literal["private scores"] = "private scores"
    knots: Knots
    calibration: Matrix | None = None  # if given, probabilities are counted instead of scores

    def shapes(self, job: Job) -> Shapes:
        n_classes = job.task.n_targets
        _require(job.task.kind == "classify" and self.width(job) == n_classes)
        _require(len(self.knots) == (1 if n_classes == 2 else n_classes))
        _require(self.calibration is None or self.calibration.shape == (2, n_classes))
        return {"counts": (len(self.knots), 2, self.knots.shape[1]), "correct": (int(n_classes > 2),)}

    @property
    def weight(self) -> float:
        return 1 / math.sqrt(len(self.knots) + (len(self.knots) > 1))


class Contest(Projected):
    """(b − m) / (b + m) for each unit, where m is the squared error of F, and b that of zero.

    It is counted twice, over √2: as it is, and magnified up to ±1 so that a small steady gain shows.
    """

    kind: Literal["private contest"] = "private contest"
    sensitivity: ClassVar[float] = 2.0

    def shapes(self, job: Job) -> Shapes:
        _require(job.task.kind != "classify" and self.width(job) == 1)
        return {"gain": (2,)}


class NoisyErrors(Projected):
    """Each unit's mean errors, of F and of zero, as shares of `caps`: the largest squared errors counted."""

    kind: Literal["private errors"] = "private errors"
    caps: tuple[Size, Size]

    def shapes(self, job: Job) -> Shapes:
        _require(job.task.kind != "classify" and self.width(job) == 1)
        return {"count": (1,), "squared": (2,), "absolute": (2,), "spread": (1,)}


def check_bounded(reservoir: Reservoir, n_inputs: int) -> None:
    """Whether states could overflow must not depend on the data."""
    arrays = reservoir.to_arrays()
    bounded = np.isin(arrays["activations"], [ACTIVATIONS.index(name) for name in BOUNDED_ACTIVATIONS]).all()
    if not bounded or np.abs(np.append(arrays["values"], reservoir.bias)).max() > LARGEST:
        raise Refusal(
            f"a private job's reservoir needs {' or '.join(BOUNDED_ACTIVATIONS)} nodes, "
            f"and weights within ±{LARGEST:g}"
        )
    if reservoir.n_inputs != n_inputs:
        raise Refusal("the reservoir does not have the job's number of inputs")


def _require(holds: bool) -> None:
    if not holds:
        raise Refusal("the query's arrays do not fit the job")


PrivateQuery = Spacing | Marginals | NoisyGram | NoisyGradient | NoisyScores | Contest | NoisyErrors
