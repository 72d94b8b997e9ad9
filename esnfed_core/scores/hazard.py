"""Scoring probabilities of default: the first horizon as two classes, and the term structure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from esnfed_core.arrays import Floats, Integers
from esnfed_core.scores.classes import ClassMetric
from esnfed_core.scores.grades import MasterScale
from esnfed_core.scores.metric import Metric, Scores, Shapes, Tallies


@dataclass(frozen=True)
class HazardMetric(Metric):
    horizons: tuple[int, ...]
    scale: MasterScale

    @property
    def first(self) -> ClassMetric:
        return ClassMetric(2, self.scale)

    def shapes(self, n_contenders: int) -> Shapes:
        return self.first.shapes(n_contenders) | {"term": (3, len(self.horizons))}

    def tally(self, contenders: Sequence[Floats], outcomes: Floats, starts: Integers) -> Tallies:
        """A column for each horizon, in PDs and outcomes alike. An entity's examples begin at each start."""
        known, both = ~np.isnan(outcomes), [np.column_stack([1 - pds[:, 0], pds[:, 0]]) for pds in contenders]
        term = [known.sum(axis=0), (contenders[0] * known).sum(axis=0), np.nansum(outcomes, axis=0)]
        return self.first.tally(both, outcomes[:, 0], starts) | {"term": np.array(term)}

    def scores(self, tallies: Tallies, at: int) -> Scores:
        scores = self.first.scores(tallies, at)
        if at == 0:
            scores["term_structure"] = [
                {
                    "horizon": horizon,
                    "examples": round(count),
                    "defaults": round(defaults),
                    "pd": expected / count,
                    "rate": defaults / count,
                }
                for horizon, (count, expected, defaults) in zip(
                    self.horizons, tallies["term"].T.tolist(), strict=True
                )
                if count > 0.5
            ]
        return scores
