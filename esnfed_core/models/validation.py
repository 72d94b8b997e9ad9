"""Every test of a model on some examples, as tallies that add up across sites, and the scores from those."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Flags
from esnfed_core.data.dataset import Dataset
from esnfed_core.models.back_tests import BackTests
from esnfed_core.models.readouts import Link, Readouts
from esnfed_core.models.stability import profile, profile_shapes, stability
from esnfed_core.scores.metric import Scores, Shapes, Tallies
from esnfed_core.tasks.hazard import Exposures


@dataclass(frozen=True)
class Validation:
    model: Readouts
    back_tests: BackTests | None = None

    @classmethod
    def on_own_rows(cls, model: Readouts, dataset: Dataset, chosen: Flags) -> Self:
        """Nothing is sent, so every period may stand by itself."""
        examples = dataset.examples
        if isinstance(examples, Exposures) and chosen.any():
            return cls(model, BackTests.over(np.unique(examples.periods[chosen])))
        return cls(model)

    def shapes(self) -> Shapes:
        shapes = self.model.tally_shapes | stored.nested("profile", profile_shapes(self.model))
        return shapes | stored.nested("back", self.back_tests.shapes(self.model) if self.back_tests else {})

    def tally(self, dataset: Dataset, chosen: Flags, link: Link | None = None) -> Tallies:
        model, examples = self.model, dataset.examples
        contenders = model.contenders(dataset, chosen, link)
        tallies, answers = model.tally(dataset, chosen, contenders), contenders[0]
        tallies |= stored.nested("profile", profile(model, dataset, chosen, answers))
        if self.back_tests is not None:
            assert isinstance(examples, Exposures)
            tallies |= stored.nested("back", self.back_tests.tally(model, examples, chosen, answers))
        return tallies

    def summarise(self, tallies: Tallies, training: Tallies) -> Scores:
        """`training` is the profile to compare with, if there is one."""
        scores = self.model.summarise(tallies)
        if self.back_tests is not None:
            scores |= self.back_tests.summarise(self.model, stored.within("back", tallies))
        return scores | stability(self.model, training, stored.within("profile", tallies))
