"""The queries of strategies that go beyond one sum of Grams."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from esnfed_core.solvers.losses import LossName, Probe
from esnfed_core.wire import WireArray, WireFloats
from esnfed_protocols.job import Job
from esnfed_protocols.queries.base import FeatureQuery, Features, Shapes
from esnfed_protocols.strategy.readouts import Epochs, Positive

# Above the most levels × folds × penalties that a job can ask for.
MAX_PROBES = 4096


class Gradients(FeatureQuery):
    """For each probe, a loss's total, gradient and second derivative over the parts that it marks."""

    kind: Literal["gradients"] = "gradients"
    loss: LossName
    weights: WireFloats  # (probes, features, outputs)
    parts: WireArray  # (probes, parts) flags
    deltas: WireFloats
    levels: WireFloats

    @classmethod
    def of(cls, features: Features, loss: LossName, probes: Sequence[Probe]) -> Self:
        return cls(
            features=features,
            loss=loss,
            weights=np.array([probe.weights for probe in probes]),
            parts=np.array([probe.parts for probe in probes], np.uint8),
            deltas=np.array([probe.delta for probe in probes], np.float64),
            levels=np.array([probe.level for probe in probes], np.float64),
        )

    @model_validator(mode="after")
    def _check_probes(self) -> Self:
        if (self.weights.ndim, self.parts.ndim) != (3, 2) or not 0 < len(self.weights) <= MAX_PROBES:
            raise ValueError(f"expected 1 to {MAX_PROBES} matrices of weights")
        if not self.deltas.shape == self.levels.shape == self.parts.shape[:1] == self.weights.shape[:1]:
            raise ValueError("expected a delta, a level and parts for each matrix of weights")
        if self.deltas.min() <= 0 or self.levels.min() <= 0 or self.levels.max() >= 1:
            raise ValueError("expected deltas above 0, and levels between 0 and 1")
        return self

    @property
    def probes(self) -> list[Probe]:
        return list(map(Probe, self.weights, self.parts != 0, self.deltas, self.levels))

    def shapes(self, job: Job) -> Shapes:
        n_probes, _, n_outputs = self.weights.shape
        return {"losses": (n_probes,), "gradients": self.weights.shape, "bends": (n_probes, n_outputs)}


class OwnPartsQuery(FeatureQuery):
    n_parts: Annotated[int, Field(ge=1)]  # about the examples of the first so many parts


class GramProduct(OwnPartsQuery):
    """[Z, Y]ᵀ[Z, Y] · vectors, which gives gradients and errors without the Gram itself."""

    kind: Literal["gram_product"] = "gram_product"
    vectors: WireFloats

    def shapes(self, job: Job) -> Shapes:
        return {"product": (self.features.width(job) + job.task.n_targets, job.task.n_targets), "count": (1,)}


class LocalEpochs(OwnPartsQuery):
    """A site's result from `given`, times its number of examples. See `OwnRidge` for the three methods.

    "train" also gives the squared error of the weights that it started from.
    """

    kind: Literal["local_epochs"] = "local_epochs"
    method: Literal["train", "correct", "newton_step"]
    given: WireFloats
    l2: Annotated[float, Field(ge=0)]
    epochs: Epochs = 1
    learning_rate: Positive | None = None

    def shapes(self, job: Job) -> Shapes:
        result: Shapes = {"result": (self.features.width(job), job.task.n_targets)}
        return result | {"error": (1,)} if self.method == "train" else result


class OwnMember(OwnPartsQuery):
    """The site's own ridge readout, for an ensemble. It is no sum, so the site's policy must allow it."""

    kind: Literal["member"] = "member"
    summed: ClassVar[bool] = False

    def shapes(self, job: Job) -> Shapes:
        readout = (self.features.width(job), job.task.n_targets)
        n_scored = max(job.validation.folds - (job.task.kind == "forecast"), 1)
        return {"weights": readout, "fold_weights": (n_scored, *readout), "count": (1,)}


RoundQuery = Gradients | GramProduct | LocalEpochs | OwnMember
