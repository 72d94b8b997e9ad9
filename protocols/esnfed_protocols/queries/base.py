"""What every query has."""

from functools import cached_property
from typing import ClassVar, Self

from esnfed_core import stored
from esnfed_core.learning.examples import input_names
from esnfed_core.learning.scaling import Scaling
from esnfed_core.models.model import Model
from esnfed_core.reservoir import Reservoir
from esnfed_core.wire import Blob, Wire, WireArray, WireFloats
from esnfed_protocols.job import Job

Shapes = dict[str, tuple[int, ...]]


class Query(Wire):
    """A request that a site answers with float64 arrays, whose shapes both ends know beforehand."""

    kind: str
    summed: ClassVar[bool] = True
    # Answers in the user's own units can be of any size, so they need a wider ring than standardised ones.
    raw_units: ClassVar[bool] = False

    def shapes(self, job: Job) -> Shapes:
        raise NotImplementedError

    def reservoirs(self) -> list[Reservoir]:
        """What a site would have to run."""
        return []


class Features(Wire):
    """How to turn records into rows of Z. The hub sends weights, never a seed."""

    reservoir_arrays: dict[str, WireArray]
    scaling_arrays: dict[str, WireFloats]

    @classmethod
    def of(cls, reservoir: Reservoir, scaling: Scaling) -> Self:
        return cls(reservoir_arrays=reservoir.to_arrays(), scaling_arrays=scaling.to_arrays())

    @cached_property
    def reservoir(self) -> Reservoir:
        return Reservoir.from_arrays(self.reservoir_arrays)

    @cached_property
    def digest(self) -> str:
        return stored.digest(stored.nested("reservoir", self.reservoir_arrays) | self.scaling_arrays)

    def scaling(self, job: Job) -> Scaling:
        return Scaling.from_arrays(self.scaling_arrays, len(input_names(job.data, job.task)))

    def width(self, job: Job) -> int:
        return job.task.n_features(self.reservoir.n_features)


class FeatureQuery(Query):
    features: Features

    def reservoirs(self) -> list[Reservoir]:
        return [self.features.reservoir]


class ModelQuery(Query):
    model_file: Blob

    @cached_property
    def model(self) -> Model:
        return Model.from_bytes(self.model_file)

    def reservoirs(self) -> list[Reservoir]:
        return [member.reservoir for member in (*self.model.members, *self.model.baselines.values())]
