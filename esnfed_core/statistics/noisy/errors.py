"""Each unit's errors in predicting a number: those of F, and those of zero."""

import math
from typing import ClassVar, Literal

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.study import Study
from esnfed_core.data.units import Chunk
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import require
from esnfed_core.statistics.noisy.base import Projected, Size, Term

MAGNIFICATIONS = np.array([1, 10])
# Their squares, counted once for each value of an array, add up to just under 1.
ERROR_WEIGHTS = {"count": 0.3, "squared": 0.58, "absolute": 0.28, "spread": 0.28}


class RelativeGain(Projected):
    """(b − m) / (b + m) for each unit, where m is the squared error of F, and b that of zero.

    It is counted twice, over √2: as it is, and magnified up to ±1 so that a small steady gain shows.
    """

    kind: Literal["private contest"] = "private contest"

    sensitivity: ClassVar[float] = 2.0

    def shapes(self, study: Study) -> Shapes:
        require(not study.task.gives_probabilities and self.width(study) == study.task.n_targets)
        return {"gain": (2,)}

    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        own, baseline = _mean_errors(chunk, 2).T
        gains = np.outer((baseline - own) / np.maximum(baseline + own, 1e-300), MAGNIFICATIONS).clip(-1, 1)
        return {"gain": Term.of_vectors(gains, math.sqrt(2), math.sqrt(0.5))}


class NoisyErrors(Projected):
    """Each unit's mean errors, as shares of `caps`: the largest squared errors counted."""

    kind: Literal["private errors"] = "private errors"
    caps: tuple[Size, Size]

    def shapes(self, study: Study) -> Shapes:
        require(not study.task.gives_probabilities and self.width(study) == study.task.n_targets)
        return {"count": (1,), "squared": (2,), "absolute": (2,), "spread": (1,)}

    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        caps = np.array(self.caps)
        squared = np.minimum(_mean_errors(chunk, 2), caps)
        shares = {
            "count": np.ones((len(squared), 1)),
            "squared": squared / caps,
            "absolute": np.minimum(_mean_errors(chunk, 1) / np.sqrt(caps), 1),
            "spread": (np.diff(squared) / caps.max()) ** 2,
        }
        return {
            name: Term.of_vectors(each, math.sqrt(each.shape[1]), ERROR_WEIGHTS[name])
            for name, each in shares.items()
        }


def _mean_errors(chunk: Chunk, power: int) -> Floats:
    """Over each entity's rows and a forecast's horizons."""
    errors = np.stack([chunk.features - chunk.targets, chunk.targets], axis=1)
    return chunk.means((np.abs(errors) ** power).mean(axis=2))
