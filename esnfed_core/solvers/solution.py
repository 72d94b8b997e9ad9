"""What a solver is given, and what it gives back."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from esnfed_core import checks
from esnfed_core.arrays import Flags, Floats
from esnfed_core.solvers.losses import LossSums
from esnfed_core.solvers.ridge import Choice

MOST_ROUNDS = 2000
# Validation scores fewer folds once they hold this many examples, or this many columns of weights.
_ENOUGH_EXAMPLES = 5_000
_MOST_COLUMNS = 40


@dataclass(frozen=True)
class Problem:
    """A training set as a solver sees it. Its first `n_folds` parts are for validation."""

    sums: LossSums
    grams: Floats  # [Z, Y]ᵀ[Z, Y] of each part; Z's first column is the constant 1
    n_folds: int
    penalised: Floats  # 1 for each weight that the penalties act on
    forward: bool  # a forecast: validate forward in time, and shrink to zero unless clearly better
    ridge: Choice  # ridge's validation, from which the others start
    refits: bool = False  # a fit to the folds alone will only be scored, so it need not be exact
    signs: Floats | None = None  # that the weights must have, where not 0

    @property
    def folds(self) -> Floats:
        return self.grams[: self.n_folds]

    def gram(self, n_parts: int) -> Floats:
        total: Floats = self.grams[:n_parts].sum(axis=0)
        return total

    def first(self, n_parts: int) -> Flags:
        return np.arange(len(self.grams)) < n_parts

    def is_final(self, n_parts: int) -> bool:
        return not self.refits or n_parts > self.n_folds

    def around(self) -> float:
        """Where to look for a penalty: near ridge's, unless that leaves nothing to learn from."""
        return min(self.ridge.penalty, float(self.folds[:, 0, 0].sum()))

    def folds_to_score(self) -> int:
        if self.forward:
            return max(self.n_folds - 1, 1)
        n_targets = self.grams.shape[1] - len(self.penalised)
        needed = math.ceil(_ENOUGH_EXAMPLES / self.folds[:, 0, 0].mean())
        return max(1, min(self.n_folds, needed, _MOST_COLUMNS // n_targets))


@dataclass(frozen=True)
class Solution:
    weights: Floats
    settings: dict[str, Any]  # the penalties and the like, as given or chosen
    rounds: int
    converged: bool
    facts: dict[str, Any] = field(default_factory=dict)
    fold_weights: Floats | None = None  # for the last folds, each fitted without its fold

    def predict(self, features: ArrayLike) -> Floats:
        """Z · weights. Quantile levels are sorted row by row, so that they never cross."""
        scores = checks.table("features", features, columns=len(self.weights)) @ self.weights
        return np.sort(scores, axis=1) if "levels" in self.settings else scores
