"""Error totals and histograms of a model and its baselines on the held-out part.

"failing" counts the sites at which it fails badly. The two profiles show whether the parts differ.
"""

from typing import Literal

import numpy as np

from esnfed_core import stored
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.errors import Refusal
from esnfed_core.models.stability import profile, profile_shapes
from esnfed_core.precision import ANY_UNITS, COUNTS, Precision
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, ModelQuery, Statistic

_WHOLE = ("ranks", "inputs", "grades")


class Evaluation(ModelQuery, Statistic):
    kind: Literal["evaluation"] = "evaluation"

    def shapes(self, study: Study) -> Shapes:
        if self.model.task != study.task or self.model.needs_link or not study.holds_out:
            raise Refusal("The model to evaluate does not fit the job.")
        profiles = {
            f"{part}.{name}": shape
            for part in ("training", "held_out")
            for name, shape in profile_shapes(self.model).items()
        }
        return self.model.tally_shapes | profiles | {"failing": (1,)}

    def precision(self, name: str) -> Precision:
        return COUNTS if name.rpartition(".")[2] in _WHOLE else ANY_UNITS

    def total(self, dataset: Dataset) -> Answer:
        model, dataset = self.model, self.model.split_of(dataset)
        held_out = dataset.held_out
        answers = model.answers(dataset, held_out)
        tallies = model.tally(dataset, held_out, answers)
        tallies |= stored.nested("training", profile(model, dataset, dataset.training))
        tallies |= stored.nested("held_out", profile(model, dataset, held_out, answers))
        return tallies | {"failing": np.array([float(self.model.failure(dataset, tallies) is not None)])}
