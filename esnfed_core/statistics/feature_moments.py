"""The sum of each column of Z, and of its square, over the training examples: a Gram's edge and diagonal."""

from typing import ClassVar, Literal

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, FeatureStatistic


class FeatureMoments(FeatureStatistic):
    kind: Literal["feature moments"] = "feature moments"
    permitted_as: ClassVar[str] = "grams"

    def shapes(self, study: Study) -> Shapes:
        return dict.fromkeys(("sum", "squares"), (self.features.width(study),))

    def total(self, dataset: Dataset) -> Answer:
        answer, training = self.zeros(dataset.study), dataset.training
        for examples, block in dataset.blocks(self.features.map):
            chosen = block[training[examples]]
            answer["sum"] += chosen.sum(axis=0)
            answer["squares"] += (chosen**2).sum(axis=0)
        return answer
