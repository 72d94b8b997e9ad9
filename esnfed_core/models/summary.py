"""Reading evaluation tallies: scores with their uncertainty, and the verdict."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.models.evaluation import Tallies
from esnfed_core.models.model import Model

_Z_95 = 1.96
_ROC_POINTS = 101
_FEWEST_FOR_A_VERDICT = 30
# A difference in loss below this share of the loss is rounding.
_NEGLIGIBLE = 1e-9


def summarise(model: Model, tallies: Tallies) -> dict[str, Any]:
    """The model's scores, with each baseline's under "baselines", as JSON values."""
    count = float(tallies["count"][0])
    scores_of = _class_scores if model.task.kind == "classify" else _value_scores
    own, *others = (scores_of(tallies, at, count) for at in range(1 + len(model.baselines)))
    for at, other in enumerate(others, 1):
        other["model_gain"] = _gain(tallies, at, count)
    summary = {"examples": round(count), **own, "baselines": dict(zip(model.baselines, others, strict=True))}
    if model.task.kind != "classify" and (model.interval is not None or len(model.levels) > 1):
        promised = model.task.coverage if model.interval is not None else model.levels[-1] - model.levels[0]
        summary["coverage"] = {"promised": promised, "measured": float(tallies["covered"][0] / count)}
    if others:
        strongest = int(np.argmin(tallies["loss"][1:]))
        summary["verdict"] = _verdict(
            list(model.baselines)[strongest], others[strongest]["model_gain"], count
        )
    return summary


def _gain(tallies: Tallies, at: int, count: float) -> dict[str, float]:
    """The share of a baseline's squared loss that the model removes, with a paired 95% interval."""
    loss = max(float(tallies["loss"][at]), 1e-300)
    gain = float(tallies["loss"][at] - tallies["loss"][0])
    squares, cross, lengths = tallies["runs"][:, at]
    variance = max(squares - 2 * gain / count * cross + (gain / count) ** 2 * lengths, 0)
    n_runs = count**2 / max(lengths, 1)
    margin = _Z_95 * math.sqrt(variance * n_runs / (n_runs - 1)) if n_runs > 1.5 else abs(gain)
    shares = np.clip(np.array([gain, gain - margin, gain + margin]) / loss, -1e9, 1)
    return dict(zip(("mean", "low", "high"), shares.tolist(), strict=True))


def _verdict(rival: str, gain: dict[str, float], count: float) -> dict[str, Any]:
    result = "no clear difference"
    if count >= _FEWEST_FOR_A_VERDICT:
        result = "better" if gain["low"] > _NEGLIGIBLE else "worse" if gain["high"] < -_NEGLIGIBLE else result
    return {"against": rival, "result": result}


def _value_scores(tallies: Tallies, at: int, count: float) -> dict[str, Any]:
    total, squares = tallies["truth"]
    spread = math.sqrt(max(squares / count - (total / count) ** 2, 0))
    rmse = math.sqrt(max(tallies["loss"][at], 0) / count)
    return {
        "rmse": rmse,
        "mae": float(tallies["absolute"][at] / count),
        "nrmse": rmse / spread if spread else None,
    }


def _class_scores(tallies: Tallies, at: int, count: float) -> dict[str, Any]:
    ranked = [ranks for ranks in tallies["ranks"][at] if ranks.sum(axis=1).min() > 0]
    examples, predicted, actual = tallies["reliability"][at]
    filled = examples > 0
    scores: dict[str, Any] = {
        "auc": None,
        "brier": float(tallies["loss"][at] / count),
        "accuracy": float(tallies["correct"][at] / count),
        "reliability": _points(predicted[filled] / examples[filled], actual[filled] / examples[filled]),
    }
    if ranked:
        areas, errors = np.array([_auc(*ranks) for ranks in ranked]).T
        scores |= {
            "auc": float(areas.mean()),
            "auc_margin": _Z_95 * float(errors.mean()),
            "roc": _roc(ranked),
        }
    if len(tallies["ranks"][at]) == 1:
        scores |= {
            "predicted_rate": float(predicted.sum() / count),
            "actual_rate": float(actual.sum() / count),
        }
    return scores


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
