"""Comparing a model with its baselines, by totals that add up across sites.

The contenders are a model and then its baselines. A site tallies them, and the hub summarises the total.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError

Z_95 = 1.96
_FEWEST_FOR_A_VERDICT = 30
# A difference in loss below this share of the loss is rounding.
_NEGLIGIBLE = 1e-9

Shapes = dict[str, tuple[int, ...]]
Tallies = dict[str, Floats]
Scores = dict[str, Any]  # JSON values


class Metric(ABC):
    def shapes(self, n_contenders: int) -> Shapes:
        return {"count": (1,), "loss": (n_contenders,), "runs": (3, n_contenders)}

    @abstractmethod
    def scores(self, tallies: Tallies, at: int) -> Scores:
        """One contender's."""

    def summarise(self, tallies: Tallies, baselines: Sequence[str]) -> Scores:
        if not tallies["count"][0]:
            raise EsnfedError(
                "Nothing can be scored: every target lies far outside the training data. "
                'Check their units, and list any code for "no value" under data.missing.'
            )
        others = {
            name: self.scores(tallies, at) | {"model_gain": paired_gain(tallies, at)}
            for at, name in enumerate(baselines, 1)
        }
        return compared(float(tallies["count"][0]), self.scores(tallies, 0), others)


def tally_losses(losses: Floats, starts: Any) -> Tallies:
    """`losses` is (contenders, examples). Those from one of `starts` to the next err together: one draw."""
    count = losses.shape[1]
    gains = np.add.reduceat(losses - losses[0], starts, axis=1) if count else losses
    lengths = np.diff(starts, append=count).astype(np.float64)
    runs = np.array([(gains**2).sum(axis=1), gains @ lengths, np.full(len(losses), lengths @ lengths)])
    return {"count": np.array([float(count)]), "loss": losses.sum(axis=1), "runs": runs}


def gain(loss: float, baseline_loss: float, margin: float) -> dict[str, float]:
    """The share of a baseline's total loss that the model removes, with its 95% interval."""
    removed = baseline_loss - loss + np.array([0, -margin, margin])
    shares = np.clip(removed / max(baseline_loss, 1e-300), -1e9, 1)
    return dict(zip(("mean", "low", "high"), shares.tolist(), strict=True))


def compared(count: float, own: Scores, baselines: Mapping[str, Scores]) -> Scores:
    """The model's scores, its baselines', and the verdict against the strongest of those."""
    summary = {"examples": round(count), **own, "baselines": dict(baselines)}
    if baselines:
        rival = min(baselines, key=lambda name: baselines[name]["model_gain"]["mean"])
        low, high = (baselines[rival]["model_gain"][end] for end in ("low", "high"))
        result = "better" if low > _NEGLIGIBLE else "worse" if high < -_NEGLIGIBLE else None
        clear = count >= _FEWEST_FOR_A_VERDICT and result
        summary["verdict"] = {"against": rival, "result": clear or "no clear difference"}
    return summary


def paired_gain(tallies: Tallies, at: int) -> dict[str, float]:
    count, loss, baseline_loss = map(float, (tallies["count"][0], tallies["loss"][0], tallies["loss"][at]))
    mean = (baseline_loss - loss) / count
    squares, cross, lengths = tallies["runs"][:, at]
    variance = max(squares - 2 * mean * cross + mean**2 * lengths, 0)
    n_runs = count**2 / max(lengths, 1)
    margin = Z_95 * math.sqrt(variance * n_runs / (n_runs - 1)) if n_runs > 1.5 else abs(mean * count)
    return gain(loss, baseline_loss, margin)
