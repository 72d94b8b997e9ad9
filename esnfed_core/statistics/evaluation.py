"""Error totals and histograms of a model and its baselines on the held-out part.

"failing" counts the sites at which it fails badly. "training" is the profile of the other part.
"""

from typing import Literal

import numpy as np

from esnfed_core import stored
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.errors import Refusal
from esnfed_core.models.back_tests import BackTests
from esnfed_core.models.stability import profile, profile_shapes
from esnfed_core.models.validation import Validation
from esnfed_core.precision import ANY_UNITS, COUNTS, Precision
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, ModelQuery, Statistic, require
from esnfed_core.tasks.hazard import Hazard

_WHOLE = ("ranks", "inputs", "grades", "sample", "migration")


class Evaluation(ModelQuery, Statistic):
    kind: Literal["evaluation"] = "evaluation"
    back_tests: BackTests | None = None

    def shapes(self, study: Study) -> Shapes:
        if self.model.task != study.task or self.model.needs_link or not study.holds_out:
            raise Refusal("The model to evaluate does not fit the job.")
        require(self.back_tests is None or isinstance(study.task, Hazard))
        training = stored.nested("training", profile_shapes(self.model))
        return Validation(self.model, self.back_tests).shapes() | training | {"failing": (1,)}

    def precision(self, name: str) -> Precision:
        return COUNTS if name.rpartition(".")[2] in _WHOLE else ANY_UNITS

    def total(self, dataset: Dataset) -> Answer:
        model, dataset = self.model, self.model.split_of(dataset)
        tallies = Validation(model, self.back_tests).tally(dataset, dataset.held_out)
        tallies |= stored.nested("training", profile(model, dataset, dataset.training))
        return tallies | {"failing": np.array([float(self.model.failure(dataset, tallies) is not None)])}
