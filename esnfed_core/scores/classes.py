"""Scoring probabilities of classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from esnfed_core.arrays import Floats, Integers
from esnfed_core.scores.calibration import class_histograms
from esnfed_core.scores.grades import MasterScale
from esnfed_core.scores.metric import Metric, Scores, Shapes, Tallies, tally_losses
from esnfed_core.scores.ranking import ranking, roc

# Even in log-odds, so that rare defaults are ranked as finely as common ones.
PROBABILITY_EDGES = 1 / (1 + np.exp(-np.linspace(-14, 10, 481)))
# Of several classes none is the rare one, so likely answers need bins too.
_BINS_OF_MANY_CLASSES = MasterScale((0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95))


@dataclass(frozen=True)
class ClassMetric(Metric):
    n_classes: int
    scale: MasterScale | None = None  # of the second of two classes

    @property
    def n_ranked(self) -> int:
        """Two classes mirror each other, so only the second is scored, as is usual for the Brier score."""
        return 1 if self.n_classes == 2 else self.n_classes

    @property
    def bins(self) -> MasterScale:
        return self.scale or _BINS_OF_MANY_CLASSES

    def shapes(self, n_contenders: int) -> Shapes:
        return super().shapes(n_contenders) | {
            "correct": (n_contenders,),
            "ranks": (n_contenders, self.n_ranked, 2, len(PROBABILITY_EDGES) - 1),
            "repeats": (self.n_ranked, 2),
            "reliability": (n_contenders, 3, len(self.bins)),
        }

    def tally(self, contenders: Sequence[Floats], labels: Floats, starts: Integers | None = None) -> Tallies:
        """Each contender is a matrix of probabilities. Without `starts`, each example is one draw."""
        ranked, starts = slice(-self.n_ranked, None), np.arange(len(labels)) if starts is None else starts
        hits = (labels[:, None] == np.arange(self.n_classes)[ranked]).astype(np.float64)
        losses = np.array([((each[:, ranked] - hits) ** 2).sum(axis=1) for each in contenders])
        in_draws = [np.add.reduceat(each, starts) if len(labels) else each for each in (1 - hits, hits)]
        first = self.n_classes - self.n_ranked
        return tally_losses(losses, starts) | {
            "correct": np.array([(each.argmax(axis=1) == labels).sum() for each in contenders], np.float64),
            "ranks": np.array(
                [class_histograms(each[:, ranked], labels - first, PROBABILITY_EDGES) for each in contenders]
            ),
            "repeats": np.column_stack([(each**2).sum(axis=0) for each in in_draws]),
            "reliability": np.array(
                [self.bins.tally(each[:, ranked].ravel(), hits.ravel()) for each in contenders]
            ),
        }

    def scores(self, tallies: Tallies, at: int) -> Scores:
        (count,), ranks, reliability = tallies["count"], tallies["ranks"][at], tallies["reliability"][at]
        means = {"brier": tallies["loss"][at], "accuracy": tallies["correct"][at]}
        if self.n_ranked == 1:
            means |= {"predicted_rate": reliability[1].sum(), "actual_rate": reliability[2].sum()}
        scores: Scores = {name: float(total / count) for name, total in means.items()}
        # Kish's effective size, as if the examples of one draw all ranked alike.
        scores |= ranking(ranks, ranks.sum(axis=2) ** 2 / np.maximum(tallies["repeats"], 1))
        if scores["auc"] is not None:
            scores["roc"] = roc(ranks)
        tests = self.bins.tests(reliability)
        scores |= calibration_curve(tests["grades"])
        return scores | tests if self.scale and at == 0 else scores


def calibration_curve(groups: Sequence[Scores]) -> Scores:
    """From groups of examples, each with its `names`, `defaults`, `pd`, `rate` and the rate's `interval`."""
    filled = [group for group in groups if group["names"]]
    return {
        "reliability": [[group["pd"], group["rate"]] for group in filled],
        "reliability_counts": [[group["names"], group["defaults"]] for group in filled],
        "reliability_intervals": [group["interval"] for group in filled],
    }
