"""How far each input has moved, as the normal score of that move's rank among all moves.

"The balance did not fall at all" is a tiny difference and a strong signal, which a rank brings out.
Where an entity has no row in the earlier period it counts as unchanged, and a flag says so.
"""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np

from esnfed_core.arrays import Arrays, Floats, Integers
from esnfed_core.preparation.histogram import TAIL
from esnfed_core.preparation.recipe import Recipe
from esnfed_core.preparation.validity import require, whole_numbers

MAX_LAG = 16
_STEPS = 2 ** (np.arange(-80, 21) / 4)
# Changes are counted in spreads of their input, which makes one fine grid do for all.
CHANGE_GRID = np.concatenate([-_STEPS[::-1], [0.0], _STEPS])
SCORES = np.linspace(-1, 1, 16) * NormalDist().inv_cdf(1 - TAIL)
QUANTILE_LEVELS = np.array([NormalDist().cdf(score) for score in SCORES])


@dataclass(frozen=True)
class Changes:
    inputs: Integers  # each change's
    lags: Integers  # each change's, in periods
    knots: Floats  # each change's quantiles at QUANTILE_LEVELS
    # Whether values are held to the training range first. If not, a series that leaves it still moves.
    clipped: bool

    @classmethod
    def of_all(cls, n_numbers: int, recipe: Recipe) -> Self | None:
        """Of each number at each lag, with knots that are yet to be found."""
        moving = np.setdiff1d(np.arange(n_numbers), recipe.steady)
        inputs, lags = np.tile(moving, len(recipe.lags)), np.repeat(recipe.lags, len(moving))
        return (
            cls(inputs, lags, np.zeros((len(lags), len(SCORES))), recipe.clips_changes) if len(lags) else None
        )

    @cached_property
    def distinct_lags(self) -> Integers:
        return np.unique(self.lags)

    def memory_width(self, n_numbers: int) -> int:
        return (int(self.lags.max()) + 1) * (n_numbers + 1)

    @property
    def width(self) -> int:
        """A column for each change, and then a flag for each lag."""
        return len(self.inputs) + len(self.distinct_lags)

    def write(
        self, values: Floats, offsets: Integers, periods: Integers, memory: Floats, out: Floats
    ) -> None:
        """Into the last columns of `out`, not yet ranked. Moves the last columns of `memory` on."""
        from esnfed_core.preparation import kernels

        lags = self.distinct_lags
        kernels.differences(
            values, offsets, periods, lags, np.searchsorted(lags, self.lags), self.inputs, memory, out
        )

    def rank(self, out: Floats) -> None:
        """What `write` wrote, in place. NaN becomes 0."""
        from esnfed_core.preparation import kernels

        kernels.rank(out, out.shape[1] - self.width, *self._pieces, SCORES[1] - SCORES[0])

    @cached_property
    def _pieces(self) -> tuple[Floats, Floats]:
        """Of the line from the knots to SCORES. One of no width is a step, so a tie takes its middle."""
        knots = self.knots.T.copy()
        return knots[:-1] / 2 + knots[1:] / 2, 1 / np.diff(knots, axis=0).clip(1e-300)

    def to_arrays(self) -> Arrays:
        parts = {
            "inputs": self.inputs,
            "lags": self.lags,
            "knots": self.knots,
            "clipped": np.array([self.clipped]),
        }
        return {name: part.astype(np.float64) for name, part in parts.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_numbers: int) -> Self:
        count = arrays["inputs"].size if "inputs" in arrays else 0
        shapes = {"inputs": (count,), "lags": (count,), "knots": (count, len(SCORES)), "clipped": (1,)}
        require({name: array.shape for name, array in arrays.items()} == shapes, "its changes lack a part")
        require(0 < count <= 4 * n_numbers, "it has too many changes")
        require((np.diff(arrays["knots"]) >= 0).all(), "the knots of a change do not rise")
        return cls(
            whole_numbers(arrays["inputs"], 0, n_numbers - 1),
            whole_numbers(arrays["lags"], 1, MAX_LAG),
            np.ascontiguousarray(arrays["knots"], np.float64),
            bool(arrays["clipped"][0]),
        )
