"""For each readout, a histogram of its out-of-fold class scores or scaled forecast errors."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from esnfed_core.arrays import Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.precision import COUNTS, Precision
from esnfed_core.reservoir import Reservoir
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, Features, Statistic, require
from esnfed_core.wire import Wire, WireFloats


class FoldReadouts(Wire):
    features: Features
    weights: WireFloats  # (folds, features, targets): one readout for each of the last folds

    def histogram(self, dataset: Dataset) -> Floats:
        study, features, n_scored = dataset.study, self.features.map, len(self.weights)
        fold = dataset.without_wild(dataset.parts, features.scaling) - (study.validation.folds - n_scored)
        scored = (fold >= 0) & (fold < n_scored)
        scores = dataset.scores(features, np.hstack(list(self.weights)), scored).reshape(
            len(fold), n_scored, -1
        )
        chosen = np.flatnonzero(scored)
        return study.task.histogram(scores[chosen, fold[chosen]], dataset.examples, chosen, features.scaling)


class Calibration(Statistic):
    kind: Literal["calibration"] = "calibration"
    readouts: Annotated[tuple[FoldReadouts, ...], Field(min_length=1, max_length=1024)]

    def shapes(self, study: Study) -> Shapes:
        shape = study.task.histogram_shape
        for each in self.readouts:
            require(each.weights.shape[1:] == (each.features.width(study), study.task.n_targets))
            require(shape is not None and 0 < len(each.weights) <= study.validation.folds)
        return {"counts": (len(self.readouts), *(shape or ()))}

    def reservoirs(self) -> list[Reservoir]:
        return [reservoir for each in self.readouts for reservoir in each.features.map.reservoirs]

    def precision(self, name: str) -> Precision:
        return COUNTS

    def total(self, dataset: Dataset) -> Answer:
        return {"counts": np.array([each.histogram(dataset) for each in self.readouts])}
