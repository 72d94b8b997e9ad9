"""Count, sum and sum of squares about `center` of each input and the target, over training rows."""

from typing import Literal

import numpy as np

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.precision import ANY_UNITS, Precision
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, Statistic, require
from esnfed_core.wire import WireFloats


class Moments(Statistic):
    kind: Literal["moments"] = "moments"
    center: WireFloats

    def shapes(self, study: Study) -> Shapes:
        columns = (len(study.input_names) + 1,)
        require(self.center.shape == columns)
        return {"count": columns, "sum": columns, "squares": columns, "entities": (1,), "washout": (1,)}

    def precision(self, name: str) -> Precision:
        return ANY_UNITS

    def total(self, dataset: Dataset) -> Answer:
        examples, training = dataset.examples, dataset.training
        rows = examples.rows_of(training)
        columns = [*(column[rows] for column in examples.inputs.T), examples.targets[training]]
        moments = []
        for column, center in zip(columns, self.center, strict=True):
            centred = column[~np.isnan(column)] - center
            moments.append([len(centred), centred.sum(), centred @ centred])
        count, total, squares = np.array(moments).T
        lengths = np.diff(examples.offsets)
        return {
            "count": count,
            "sum": total,
            "squares": squares,
            "entities": np.array([float(len(lengths))]),
            "washout": np.array([float(dataset.study.task.washouts(lengths).sum())]),
        }
