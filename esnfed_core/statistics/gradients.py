"""For each probe, a loss's total, gradient and second derivative over the parts that it marks."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.precision import STANDARDISED, Precision
from esnfed_core.scores.metric import Shapes
from esnfed_core.solvers.losses import LossName, Probe, add_up
from esnfed_core.statistics.base import Answer, Features, RoundedStatistic, require
from esnfed_core.wire import WireArray, WireFloats

# Above the most levels × folds × penalties that a job can ask for.
MAX_PROBES = 4096


class Gradients(RoundedStatistic):
    kind: Literal["gradients"] = "gradients"
    loss: LossName
    weights: WireFloats  # (probes, features, outputs)
    parts: WireArray  # (probes, the first so many parts) flags
    deltas: WireFloats
    levels: WireFloats

    @classmethod
    def of(
        cls, features: Features, loss: LossName, probes: Sequence[Probe], precision: Precision = STANDARDISED
    ) -> Self:
        return cls(
            features=features,
            bound=precision.bound,
            bits=precision.bits,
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

    def shapes(self, study: Study) -> Shapes:
        task, n_probes = study.task, len(self.weights)
        n_outputs = task.n_targets if task.n_targets > 2 else 1
        require(
            (self.loss == "logistic") == task.gives_probabilities and self.parts.shape[1] <= study.n_parts
        )
        require(self.weights.shape[1:] == (self.features.width(study), n_outputs))
        return {"losses": (n_probes,), "gradients": self.weights.shape, "curvatures": (n_probes, n_outputs)}

    def precision(self, name: str) -> Precision:
        return Precision.of(self.bound, self.bits) if name == "gradients" else STANDARDISED

    def total(self, dataset: Dataset) -> Answer:
        features = self.features.map
        parts = np.where(dataset.parts < self.parts.shape[1], dataset.parts, -1)
        parts = dataset.without_wild(parts, features.scaling)
        blocks = (
            (block, dataset.targets(features.scaling, examples), parts[examples])
            for examples, block in dataset.blocks(features)
        )
        return add_up(self.loss, self.probes, blocks)._asdict()
