"""Scoring forecasts, over all horizons together and at each."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from esnfed_core.arrays import Flags, Floats
from esnfed_core.scores.errors import RUN_LENGTH, error_scores
from esnfed_core.scores.metric import Metric, Scores, Shapes, Tallies, tally_losses


class Outcomes(NamedTuple):
    """A row for each forecast and a column for each horizon. Errors have a first axis for the contenders."""

    truth: Floats  # in the units of the verdict; NaN where it is not known
    errors: Floats
    judged_errors: Floats  # in the units of the verdict
    covered: Flags
    mase_scale: Floats  # 0 where there is none


@dataclass(frozen=True)
class ForecastMetric(Metric):
    horizons: tuple[int, ...]
    promised: float | None = None  # the share of outcomes that the model's intervals should cover

    def shapes(self, n_contenders: int) -> Shapes:
        each = dict.fromkeys(("squared", "absolute", "scaled"), (n_contenders, len(self.horizons)))
        counts = dict.fromkeys(("known", "with_scale", "covered"), (len(self.horizons),))
        return super().shapes(n_contenders) | each | counts | {"truth": (2,)}

    def tally(self, outcomes: Outcomes) -> Tallies:
        known, scale = ~np.isnan(outcomes.truth), outcomes.mase_scale[:, None]
        truth, errors, judged = (np.where(known, each, 0) for each in outcomes[:3])
        starts = np.arange(0, len(truth), max(RUN_LENGTH, 4 * self.horizons[-1]))
        counts = {"known": known, "with_scale": known & (scale > 0), "covered": known & outcomes.covered}
        return tally_losses((judged**2).sum(axis=2) / known.sum(axis=1), starts) | {
            "squared": (errors**2).sum(axis=1),
            "absolute": np.abs(errors).sum(axis=1),
            "scaled": (np.abs(errors) / np.where(scale > 0, scale, np.inf)).sum(axis=1),
            "truth": np.array([truth.sum(), (truth**2).sum()]),
            **{name: flags.sum(axis=0, dtype=np.float64) for name, flags in counts.items()},
        }

    def scores(self, tallies: Tallies, at: int) -> Scores:
        total, squares = tallies["truth"] / tallies["known"].sum()
        judged = error_scores(tallies["loss"][at] / tallies["count"][0], 0, squares - total**2)
        scores = self._over(tallies, at, slice(None)) | {"nrmse": judged["nrmse"]}
        if len(self.horizons) > 1:
            scores["horizons"] = {
                str(horizon): self._over(tallies, at, slice(column, column + 1))
                for column, horizon in enumerate(self.horizons)
                if tallies["known"][column] > 0.5
            }
        return scores

    def _over(self, tallies: Tallies, at: int, columns: slice) -> Scores:
        known, with_scale, covered = (
            tallies[name][columns].sum() for name in ("known", "with_scale", "covered")
        )
        squared, absolute, scaled = (
            tallies[name][at, columns].sum() for name in ("squared", "absolute", "scaled")
        )
        scores: Scores = {"rmse": math.sqrt(max(squared / known, 0)), "mae": float(absolute / known)}
        if with_scale > 0.5:
            scores["mase"] = float(scaled / with_scale)
        if at == 0 and self.promised is not None:
            scores["coverage"] = {"promised": self.promised, "measured": float(covered / known)}
        return scores
