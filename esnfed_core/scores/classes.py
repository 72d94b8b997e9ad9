"""Scoring probabilities of classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.scores.calibration import class_histograms
from esnfed_core.scores.metric import Z_95, Metric, Scores, Shapes, Tallies, tally_losses

# Even in log-odds, so that rare defaults are ranked as finely as common ones.
PROBABILITY_EDGES = 1 / (1 + np.exp(-np.linspace(-10, 10, 401)))
RELIABILITY_BINS = 10
_ROC_POINTS = 101


@dataclass(frozen=True)
class ClassMetric(Metric):
    n_classes: int

    @property
    def n_ranked(self) -> int:
        """Two classes mirror each other, so only the second is scored, as is usual for the Brier score."""
        return 1 if self.n_classes == 2 else self.n_classes

    def shapes(self, n_contenders: int) -> Shapes:
        return super().shapes(n_contenders) | {
            "correct": (n_contenders,),
            "ranks": (n_contenders, self.n_ranked, 2, len(PROBABILITY_EDGES) - 1),
            "reliability": (n_contenders, 3, RELIABILITY_BINS),
        }

    def tally(self, contenders: Sequence[Floats], labels: Floats, starts: Integers | None = None) -> Tallies:
        """Each contender is a matrix of probabilities. Without `starts`, each example is one draw."""
        hits, ranked = labels[:, None] == np.arange(self.n_classes), slice(-self.n_ranked, None)
        losses = np.array([((each - hits)[:, ranked] ** 2).sum(axis=1) for each in contenders])
        return tally_losses(losses, np.arange(len(labels)) if starts is None else starts) | {
            "correct": np.array([(each.argmax(axis=1) == labels).sum() for each in contenders], np.float64),
            "ranks": np.array(
                [class_histograms(each, labels, PROBABILITY_EDGES)[ranked] for each in contenders]
            ),
            "reliability": np.array([_reliability(each[:, ranked], hits[:, ranked]) for each in contenders]),
        }

    def scores(self, tallies: Tallies, at: int) -> Scores:
        (count,), (_, predicted, actual) = tallies["count"], tallies["reliability"][at]
        means = {"brier": tallies["loss"][at], "accuracy": tallies["correct"][at]}
        if self.n_ranked == 1:
            means |= {"predicted_rate": predicted.sum(), "actual_rate": actual.sum()}
        scores = {name: float(total / count) for name, total in means.items()}
        return scores | curves(tallies["ranks"][at], tallies["reliability"][at])


def curves(ranks: Floats, reliability: Floats) -> Scores:
    """The ROC and calibration curves, and the AUC if there are both hits and misses."""
    ranked = [each for each in ranks if each.sum(axis=1).min() > 0]
    examples, predicted, actual = reliability[:, reliability[0] > 0]
    scores: Scores = {"auc": None, "reliability": _points(predicted / examples, actual / examples)}
    if ranked:
        areas, errors = np.array([_auc(*each) for each in ranked]).T
        scores |= {"auc": float(areas.mean()), "auc_margin": Z_95 * float(errors.mean()), "roc": _roc(ranked)}
    return scores


def _reliability(probabilities: Floats, hits: Flags) -> Floats:
    """Examples, predicted hits and real hits in each tenth of probability."""
    bins = np.minimum(probabilities.ravel() * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(np.int64)
    weights = (np.ones(len(bins)), probabilities.ravel(), hits.ravel())
    return np.array([np.bincount(bins, weight, RELIABILITY_BINS) for weight in weights], dtype=np.float64)


def _auc(negatives: Floats, positives: Floats) -> tuple[float, float]:
    """The area under the ROC curve and DeLong's standard error, from two histograms of scores."""
    negative, positive = negatives / negatives.sum(), positives / positives.sum()
    beats = np.cumsum(negative) - negative / 2
    beaten_by = 1 - np.cumsum(positive) + positive / 2
    area = float(positive @ beats)
    variance = (
        positive @ (beats - area) ** 2 / positives.sum()
        + negative @ (beaten_by - area) ** 2 / negatives.sum()
    )
    return area, math.sqrt(variance)


def _roc(ranked: Sequence[Floats]) -> list[list[float]]:
    """The mean of each class's curve against the rest."""
    grid = np.linspace(0, 1, _ROC_POINTS)
    rates = [np.cumsum(np.pad(ranks[:, ::-1], ((0, 0), (1, 0))), axis=1) for ranks in ranked]
    curves = [np.interp(grid, false / false[-1], true / true[-1]) for false, true in rates]
    return [[0, 0], *_points(grid, np.mean(curves, axis=0))]


def _points(xs: Floats, ys: Floats) -> list[list[float]]:
    points: list[list[float]] = np.column_stack([xs, ys]).round(4).tolist()
    return points
