"""The upper triangle of [Z, Y]ᵀ[Z, Y] for each validation part, or for groups of them."""

from typing import Literal

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.precision import Precision
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, RoundedStatistic, require
from esnfed_core.statistics.triangles import to_triangles


class Grams(RoundedStatistic):
    kind: Literal["grams"] = "grams"
    groups: tuple[tuple[int, ...], ...] = ()  # by default each part alone

    def shapes(self, study: Study) -> Shapes:
        parts = [part for group in self.groups for part in group]
        require(all(self.groups) and len(parts) == len(set(parts) & set(range(study.n_parts))))
        width = self.features.width(study) + study.task.n_targets
        return {"triangles": (len(self.groups) or study.n_parts, width * (width + 1) // 2)}

    def precision(self, name: str) -> Precision:
        return Precision.of(self.bound, self.bits)

    def total(self, dataset: Dataset) -> Answer:
        features, n_parts = self.features.map, dataset.study.n_parts

        def of_parts() -> Floats:
            return to_triangles(dataset.grams(features, dataset.parts, n_parts))

        # The best of the feature maps that are compared is asked for again, more finely.
        triangles = dataset.kept_if_small(features.digest, of_parts)
        groups = self.groups or [(part,) for part in range(n_parts)]
        return {"triangles": np.array([sum(triangles[part] for part in group) for group in groups])}
