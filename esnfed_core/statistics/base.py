"""What every statistic has, and the one operation that learning is written in."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import not_
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from pydantic import (
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from esnfed_core import stored
from esnfed_core.arrays import Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_core.features import feature_map_from
from esnfed_core.features.base import FeatureMap
from esnfed_core.models.model import Model
from esnfed_core.precision import STANDARDISED, Precision
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir import Reservoir
from esnfed_core.scores.metric import Shapes
from esnfed_core.wire import SENDING, Blob, Wire, WireArray, WireFloats

Answer = dict[str, Floats]


class Query(Wire):
    """A request that a site answers with float64 arrays, whose shapes both ends know beforehand."""

    kind: str
    agreed: dict[str, dict[str, Any]] = Field(default={}, exclude_if=not_)  # see `data.agreement`

    summed: ClassVar[bool] = True
    # Another kind, whose mention in a site's policy permits this one too.
    permitted_as: ClassVar[str | None] = None

    @abstractmethod
    def shapes(self, study: Study) -> Shapes:
        """Raises a Refusal if the query, which may come from anyone, does not fit the study."""

    def precision(self, name: str) -> Precision:
        """How large a site's array of that name can be, and how finely it is sent."""
        return STANDARDISED

    def reservoirs(self) -> list[Reservoir]:
        """What a site would have to run."""
        return []

    def zeros(self, study: Study) -> Answer:
        return {name: np.zeros(shape) for name, shape in self.shapes(study).items()}


class Statistic(Query):
    """A query whose answer is a function of a site's data set alone."""

    @abstractmethod
    def total(self, dataset: Dataset) -> Answer: ...


class Sums(Protocol):
    """All that learning knows of the data: one machine's rows, or every site's."""

    def sum(self, query: Statistic, /) -> Answer: ...


@dataclass(frozen=True)
class LocalSums:
    dataset: Dataset

    def sum(self, query: Statistic, /) -> Answer:
        return query.total(self.dataset)


class Features(Wire):
    """A feature map on its way to a site. The hub sends weights, never a seed.

    Round after round brings the same map, and reading it anew can cost more than the answer. So it travels as
    one array of bytes, which each end packs or unpacks once.
    """

    arrays: dict[str, WireArray]
    scaling_arrays: dict[str, WireFloats]
    pool: str | None

    @classmethod
    def of(cls, features: FeatureMap) -> Self:
        sent = cls(
            arrays=features.to_arrays(), scaling_arrays=features.scaling.to_arrays(), pool=features.pool
        )
        sent.__dict__["map"] = features
        return sent

    @cached_property
    def map(self) -> FeatureMap:
        scaling = Scaling.from_arrays(self.scaling_arrays)
        return feature_map_from(scaling, self.pool, self.arrays)

    @cached_property
    def _packed(self) -> WireArray:
        arrays = stored.nested("map", self.arrays) | stored.nested("scaling", self.scaling_arrays)
        return np.frombuffer(stored.pack("features", 1, {"pool": self.pool}, arrays), np.uint8)

    @model_serializer(mode="wrap")
    def _pack(self, as_fields: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        return self._packed if info.context == SENDING else as_fields(self)

    @model_validator(mode="wrap")
    @classmethod
    def _unpack(cls, given: Any, from_fields: ValidatorFunctionWrapHandler) -> Any:
        return _unpacked(given.tobytes()) if isinstance(given, np.ndarray) else from_fields(given)

    def width(self, study: Study) -> int:
        require(self.pool == study.task.pooling)
        study.check_fits(self.map.scaling)
        return self.map.n_features


@lru_cache(maxsize=1)
def _unpacked(content: bytes) -> Features:
    try:
        header, arrays = stored.unpack(content, "features", 1, "The feature map")
        pool = header["pool"]
    except (EsnfedError, KeyError) as error:
        raise ValueError("expected a feature map") from error
    return Features(
        arrays=stored.within("map", arrays), scaling_arrays=stored.within("scaling", arrays), pool=pool
    )


class ScaledStatistic(Statistic):
    scaling_arrays: dict[str, WireFloats] | None = None  # without them, numbers stay as they are

    def scaling_for(self, study: Study) -> Scaling:
        if self.scaling_arrays is None:
            return study.unscaled()
        scaling = Scaling.from_arrays(self.scaling_arrays)
        study.check_fits(scaling)
        return scaling


class FeatureStatistic(Statistic):
    features: Features

    def reservoirs(self) -> list[Reservoir]:
        return self.features.map.reservoirs


class RoundedStatistic(FeatureStatistic):
    """Its large array is sent with `bits` binary digits below `bound`, which comes from pooled sums."""

    bound: float = Field(STANDARDISED.bound, ge=2.0**-64, le=2.0**64)
    bits: int = Field(STANDARDISED.bits, ge=1, le=128)


class ModelQuery(Query):
    model_file: Blob

    @cached_property
    def model(self) -> Model:
        return Model.from_bytes(self.model_file)

    def reservoirs(self) -> list[Reservoir]:
        members = (*self.model.members, *self.model.baselines.values())
        return [reservoir for member in members for reservoir in member.features.reservoirs]


def require(holds: bool) -> None:
    if not holds:
        raise Refusal("the query's arrays do not fit the job")
