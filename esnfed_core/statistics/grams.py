"""The upper triangle of [Z, Y]ᵀ[Z, Y] for each validation part."""

from typing import Literal

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, FeatureStatistic
from esnfed_core.statistics.triangles import to_triangles


class Grams(FeatureStatistic):
    kind: Literal["grams"] = "grams"

    def shapes(self, study: Study) -> Shapes:
        width = self.features.width(study) + study.task.n_targets
        return {"triangles": (study.n_parts, width * (width + 1) // 2)}

    def total(self, dataset: Dataset) -> Answer:
        return {
            "triangles": to_triangles(dataset.grams(self.features.map, dataset.parts, dataset.study.n_parts))
        }
