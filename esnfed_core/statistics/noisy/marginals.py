"""How each input and the target are spread, how often inputs cross their middle knots, and lengths."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from esnfed_core.data.study import Study
from esnfed_core.data.units import MAX_UNIT_ROWS, Chunk, Units
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import require
from esnfed_core.statistics.noisy.base import ClippedStatistic, Knots, Term
from esnfed_core.wire import WireFloats

LOG_LENGTH_KNOTS = np.log([1, 4, 16, 64, 512, MAX_UNIT_ROWS])
CROSSING_WEIGHT = 0.5


class Marginals(ClippedStatistic):
    kind: Literal["private marginals"] = "private marginals"
    input_knots: Knots
    target_knots: WireFloats  # rising; not used for classes

    def shapes(self, study: Study) -> Shapes:
        n_inputs = len(study.input_names)
        require(len(self.input_knots) == n_inputs and self.target_knots.shape == self.input_knots.shape[1:])
        return {
            "inputs": (n_inputs, self.input_knots.shape[1] + 1),
            "target": (len(study.task.labels or self.target_knots),),
            "crossings": (n_inputs,),
            "lengths": LOG_LENGTH_KNOTS.shape,
        }

    @property
    def weight(self) -> float:
        """What each histogram is multiplied by."""
        return 1 / math.sqrt(len(self.input_knots) * (1 + CROSSING_WEIGHT**2) + 2)

    def chunks(self, units: Units) -> Iterator[Chunk]:
        """Of raw rows, each with its example's target."""
        examples = units.examples
        targets = (
            np.repeat(examples.targets, np.diff(examples.offsets))
            if examples.per_entity
            else examples.targets
        )
        return units.raw(examples.inputs, targets, self.held_out)

    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        lengths, labels, weight = chunk.lengths, study.task.labels, self.weight
        target_knots = np.arange(float(len(labels))) if labels else np.sort(self.target_knots)
        above = chunk.features > self.input_knots[:, self.input_knots.shape[1] // 2]
        crossed = np.diff(above, axis=0, prepend=False).astype(np.float64)
        crossed[chunk.starts] = 0
        rates = chunk.sums(crossed) / np.maximum(lengths - 1, 1)[:, None]
        columns = list(zip(self.input_knots, chunk.features.T, strict=True))
        return {
            "inputs": Term.of_histograms(columns, lengths, weight, gaps=True),
            "target": Term.of_histograms([(target_knots, chunk.targets)], lengths, weight),
            "crossings": Term.of_vectors(rates, math.sqrt(len(columns)), weight * CROSSING_WEIGHT),
            "lengths": Term.of_histograms(
                [(LOG_LENGTH_KNOTS, np.log(lengths))], np.ones_like(lengths), weight
            ),
        }
