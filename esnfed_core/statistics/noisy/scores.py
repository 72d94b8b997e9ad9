"""For each class, a histogram of its column of F on the other classes' entities and on its own.

Two classes mirror each other, so only the second is counted.
"""

import math
from typing import Literal

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.study import Study
from esnfed_core.data.units import Chunk
from esnfed_core.scores.calibration import probabilities
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import require
from esnfed_core.statistics.noisy.base import Knots, Matrix, Projected, Term, spread_over


class NoisyScores(Projected):
    kind: Literal["private scores"] = "private scores"
    knots: Knots
    calibration: Matrix | None = None  # if given, probabilities are counted instead of scores

    def shapes(self, study: Study) -> Shapes:
        n_classes = study.task.n_targets
        require(study.task.per_entity and self.width(study) == n_classes)
        require(len(self.knots) == (1 if n_classes == 2 else n_classes))
        require(self.calibration is None or self.calibration.shape == (2, n_classes))
        return {"counts": (len(self.knots), 2, self.knots.shape[1]), "correct": (int(n_classes > 2),)}

    @property
    def weight(self) -> float:
        return 1 / math.sqrt(len(self.knots) + (len(self.knots) > 1))

    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        scores, hits, norm = chunk.features, chunk.targets == 1, math.sqrt(len(self.knots))
        if self.calibration is not None:
            scores = probabilities(scores, self.calibration)

        def counts(multipliers: Floats) -> Floats:
            return np.array(
                [
                    [spread_over(knots, scores[:, at], multipliers * (hits[:, at] == hit)) for hit in (0, 1)]
                    for at, knots in enumerate(self.knots, -len(self.knots))
                ]
            )

        terms = {"counts": Term(np.full(len(scores), norm), counts, norm, self.weight)}
        if len(self.knots) > 1:
            correct = np.take_along_axis(chunk.targets, scores.argmax(axis=1)[:, None], axis=1)
            terms["correct"] = Term.of_vectors(correct, 1, self.weight)
        return terms
