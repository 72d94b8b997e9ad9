"""Scoring predictions of numbers."""

import math
from dataclasses import dataclass

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.scores.metric import Metric, Scores, Shapes, Tallies, tally_losses

# Neighbouring rows err together, so this many count as one draw.
RUN_LENGTH = 20


@dataclass(frozen=True)
class ErrorMetric(Metric):
    center: float = 0.0  # near the targets' mean, so that their spread loses no digits
    promised: float | None = None  # the share of outcomes that the model's intervals should cover

    def shapes(self, n_contenders: int) -> Shapes:
        return super().shapes(n_contenders) | {"absolute": (n_contenders,), "truth": (2,), "covered": (1,)}

    def tally(self, predictions: Floats, truth: Floats, low: Floats, high: Floats) -> Tallies:
        errors, centred = predictions - truth, truth - self.center
        return tally_losses(errors**2, np.arange(0, len(truth), RUN_LENGTH)) | {
            "absolute": np.abs(errors).sum(axis=1),
            "truth": np.array([centred.sum(), centred @ centred]),
            "covered": np.array([((low <= truth) & (truth <= high)).sum()], dtype=np.float64),
        }

    def scores(self, tallies: Tallies, at: int) -> Scores:
        (count,), (total, squares) = tallies["count"], tallies["truth"]
        variance = squares / count - (total / count) ** 2
        scores = error_scores(tallies["loss"][at] / count, tallies["absolute"][at] / count, variance)
        if at == 0 and self.promised is not None:
            scores["coverage"] = {"promised": self.promised, "measured": float(tallies["covered"][0] / count)}
        return scores


def error_scores(mean_squared: float, mean_absolute: float, target_variance: float) -> Scores:
    rmse = math.sqrt(max(mean_squared, 0))
    nrmse = rmse / math.sqrt(target_variance) if target_variance > 0 else None
    return {"rmse": rmse, "mae": float(mean_absolute), "nrmse": nrmse}
