"""Error totals and histograms of a model and its baselines on the held-out part.

"failing" counts the sites at which it fails badly.
"""

from typing import Literal

import numpy as np

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.errors import Refusal
from esnfed_core.precision import ANY_UNITS, COUNTS, Precision
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, ModelQuery, Statistic


class Evaluation(ModelQuery, Statistic):
    kind: Literal["evaluation"] = "evaluation"

    def shapes(self, study: Study) -> Shapes:
        if self.model.task != study.task or self.model.needs_link or not study.holds_out:
            raise Refusal("The model to evaluate does not fit the job.")
        return self.model.tally_shapes | {"failing": (1,)}

    def precision(self, name: str) -> Precision:
        return COUNTS if name == "ranks" else ANY_UNITS

    def total(self, dataset: Dataset) -> Answer:
        tallies = self.model.tally(dataset, dataset.held_out)
        return tallies | {"failing": np.array([float(self.model.failure(dataset, tallies) is not None)])}
