"""What a private hazard run asks: how many defaults there are, where they lie, and how scores rank them.

One default is seen coming by as many rows as the first window has periods: `repeats`. A unit may add about
that many defaults, and `most_rows` examples.
"""

import math
from itertools import pairwise
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from esnfed_core.arrays import Floats
from esnfed_core.data.study import Study
from esnfed_core.data.units import Chunk
from esnfed_core.odds import sigmoid
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import require
from esnfed_core.statistics.noisy.base import Knots, Projected, Size, Term, spread_over
from esnfed_core.tasks.hazard import Hazard

# Their squares add up to at most 1 in each statistic. Defaults are scarce, so they get most of it.
DEFAULTS_WEIGHT, EXPECTED_WEIGHT, ROWS_WEIGHT = 0.8, 0.5, 0.33
SURVIVORS_WEIGHT, DEFAULTERS_WEIGHT, MEAN_WEIGHT = 0.45, 0.8, 0.39


class _OfHazard(Projected):
    def width(self, study: Study) -> int:
        require(isinstance(study.task, Hazard))
        return super().width(study)


class NoisyDefaults(_OfHazard):
    """The examples; and for each group of windows, its defaults and those that F's log-odds expect.

    Each group's are counted over its `repeats`, so that one default adds about 1 to each.
    """

    kind: Literal["private defaults"] = "private defaults"
    permitted_as: ClassVar[str] = "private scores"
    firsts: Annotated[tuple[int, ...], Field(min_length=1, max_length=8)]  # each group's first window
    repeats: tuple[Size, ...]
    most_rows: Size

    def shapes(self, study: Study) -> Shapes:
        require(self.width(study) == study.task.n_targets and len(self.repeats) == len(self.firsts))
        require(all(low < high for low, high in pairwise((-1, *self.firsts, study.task.n_targets))))
        return {"examples": (1,), "defaults": (len(self.firsts),), "expected": (len(self.firsts),)}

    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        clip = math.sqrt(len(self.firsts))

        def grouped(values: Floats, weight: float) -> Term:
            by_entity = chunk.sums(values * (chunk.targets >= 0))
            return Term.of_vectors(
                np.add.reduceat(by_entity, self.firsts, axis=1) / self.repeats, clip, weight / clip
            )

        return {
            "examples": Term.of_vectors(chunk.lengths[:, None] / self.most_rows, 1, ROWS_WEIGHT),
            "defaults": grouped(chunk.targets, DEFAULTS_WEIGHT),
            "expected": grouped(sigmoid(chunk.features), EXPECTED_WEIGHT),
        }


class NoisyDefaulters(_OfHazard):
    """The mean row of F before a unit's defaults, less `rate` times the sum of its rows, over `clip`."""

    kind: Literal["private defaulters"] = "private defaulters"
    permitted_as: ClassVar[str] = "private gradient"
    rate: Annotated[float, Field(ge=0, le=1)]
    clip: Size

    sensitivity: ClassVar[float] = 2.0

    def shapes(self, study: Study) -> Shapes:
        return {"total": (self.width(study),)}

    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        defaults = chunk.targets[:, :1] == 1
        shares = (
            defaults / np.repeat(np.maximum(chunk.sums(defaults * 1.0), 1), chunk.lengths, axis=0) - self.rate
        )
        # A far row counts no more among survivors than the clip lets it among defaulters.
        shares /= np.maximum(np.linalg.norm(chunk.features, axis=1, keepdims=True), self.clip)
        return {"total": Term.of_vectors(chunk.sums(shares * chunk.features), 1, 1)}


class NoisyRanking(_OfHazard):
    """Histograms of the first window's probabilities, from F's log-odds, and their sum."""

    kind: Literal["private ranking"] = "private ranking"
    permitted_as: ClassVar[str] = "private scores"
    knots: Knots
    repeats: Size
    most_rows: Size

    def shapes(self, study: Study) -> Shapes:
        require(self.width(study) == 1 and len(self.knots) == 1)
        return dict.fromkeys(("survivors", "defaulters"), self.knots.shape[1:]) | {"expected": (1,)}

    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        probabilities = sigmoid(chunk.features)[:, 0]

        def counted(outcome: int, clip: float, weight: float) -> Term:
            rows = (chunk.targets[:, 0] == outcome) * 1.0

            def total(multipliers: Floats) -> Floats:
                return spread_over(self.knots[0], probabilities, rows * np.repeat(multipliers, chunk.lengths))

            return Term(chunk.sums(rows), total, clip, weight / clip)

        return {
            "survivors": counted(0, self.most_rows, SURVIVORS_WEIGHT),
            "defaulters": counted(1, self.repeats, DEFAULTERS_WEIGHT),
            "expected": Term.of_vectors(chunk.sums(probabilities)[:, None] / self.repeats, 1, MEAN_WEIGHT),
        }
