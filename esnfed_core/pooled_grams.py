"""Grams are most of what a site sends, so each is asked for no more finely than its use needs.

Rounding moves a Gram by a matrix of some norm r, and so moves ridge's weights at a penalty λ by about r/λ.
A use states the margin λ/r that it needs. If validation chooses too small a λ, the Grams are asked for again.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.study import Study
from esnfed_core.precision import STANDARDISED, Precision
from esnfed_core.solvers.ridge import Choice, validate_ridge
from esnfed_core.statistics.base import Features, Sums
from esnfed_core.statistics.grams import Grams
from esnfed_core.statistics.triangles import from_triangles

TO_COMPARE, TO_PRECONDITION, TO_SOLVE, EXACTLY = 4, 100, 1e7, math.inf
# Each fills 4 to 10 bytes among four sites. The last loses nothing of a float, even of a faint node's.
_BITS = (29, 37, 45, 53, 61, 77)
# Reservoirs are compared on two halves of the folds if each half holds this many examples.
_ENOUGH_EXAMPLES = 5_000
# Until validation says more, a classifier's penalty is taken to be this share of its examples.
_USUAL_PENALTY = 1e-3
_FEWEST_OF_A_CLASS = 3
_FAR_OUT = 128


class CohortSize(NamedTuple):
    examples: float  # in the folds, roughly
    sites: int

    @property
    def bound(self) -> float:
        """Of a sum of products of standardised numbers. An answer that breaks it is only sent again."""
        return 1.25 * max(self.examples, 1)


def too_few_to_validate(study: Study, n_examples: float) -> bool:
    """A fold's classes are then often missing from the other folds, and a constant would seem best."""
    return round(n_examples) < _FEWEST_OF_A_CLASS * study.task.n_targets


class Validated(NamedTuple):
    triangles: Floats
    grams: Floats
    ridge: Choice
    rounding: float  # the norm of what it added to the folds' total

    def suffices(self, margin: float) -> bool:
        return self.rounding <= self.ridge.penalty / margin


@dataclass
class PooledGrams:
    study: Study
    sums: Sums
    features: Features
    penalised: Floats
    l2: float | None
    size: CohortSize | None  # None where nothing is sent, or nothing is known
    once: bool = False  # whether only the last fold judges the penalty
    _parts: Validated | None = field(default=None, init=False)
    _penalty: float | None = field(default=None, init=False)  # the latest that validation chose

    def of_parts(self, margin: float, earlier: Sequence[Floats] = ()) -> Validated:
        """The folds, with a resumed run's triangles added, and the held-out part if a refit needs it."""
        if self._parts is None or not self._parts.suffices(margin):
            n_folds = self.study.validation.folds
            n_sent = self.study.n_parts if self.study.refits else n_folds
            self._parts = self._validated([(part,) for part in range(n_sent)], n_folds, margin, earlier)
        return self._parts

    def error(self) -> float:
        """Ridge's validation error, as far as it is needed to compare feature maps."""
        if self.size is None or not self._may_be_coarse:
            return self.of_parts(EXACTLY).ridge.error
        # With more columns than examples, coarse Grams would save little and then be sent again.
        if self.features.map.least_penalty and self.size.examples < len(self.penalised):
            return self.of_parts(TO_SOLVE).ridge.error
        folds = tuple(range(self.study.validation.folds))
        groups: list[tuple[int, ...]] = [(fold,) for fold in folds]
        if self.size.examples >= 2 * _ENOUGH_EXAMPLES:
            groups = [folds[:-1], folds[-1:]] if self.study.task.forward else [folds[::2], folds[1::2]]
        return self._validated(groups, len(groups), TO_COMPARE).ridge.error

    def bits_of_gradients(self) -> int:
        """They need fewer where the penalty is so large that coarse Grams have served."""
        return 45 if self._parts and self._parts.rounding else 61

    @property
    def _may_be_coarse(self) -> bool:
        """Labels are noisy. A number can be predicted from directions so faint that rounding hides them."""
        return self.study.task.gives_probabilities

    def _validated(
        self, groups: Sequence[tuple[int, ...]], n_folds: int, margin: float, earlier: Sequence[Floats] = ()
    ) -> Validated:
        while True:
            precision, rounding = self._precision(groups, n_folds, margin)
            query = Grams(
                features=self.features, groups=tuple(groups), bound=precision.bound, bits=precision.bits
            )
            triangles = self.sums.sum(query)["triangles"]
            for at, triangle in enumerate(earlier):
                triangles[at % n_folds] += triangle
            grams = from_triangles(triangles)
            forward = self.study.task.forward
            least, l2 = max(rounding, self.features.map.least_penalty), self.l2
            if self.features.map.least_penalty and too_few_to_validate(
                self.study, grams[:n_folds, 0, 0].sum()
            ):
                l2 = l2 or least
            ridge = validate_ridge(grams[:n_folds], self.penalised, forward, l2, least=least, once=self.once)
            self._penalty = ridge.penalty
            if (found := Validated(triangles, grams, ridge, rounding)).suffices(margin):
                return found

    def _precision(
        self, groups: Sequence[tuple[int, ...]], n_folds: int, margin: float
    ) -> tuple[Precision, float]:
        if self.size is None:
            return STANDARDISED, 0.0
        if self._may_be_coarse:
            expected = self.l2
            if expected is None:
                expected = min(self._penalty or np.inf, _USUAL_PENALTY * self.size.examples)
                expected = max(expected, self.features.map.least_penalty)
            share = max(max(map(len, groups)) / self.study.validation.folds, 0.5)
            # Among few examples and many columns, some one example is far out in one of them.
            bound = max(self.size.bound * share, _FAR_OUT * bool(self.features.map.least_penalty))
            for bits in _BITS[:-1]:
                precision = Precision.of(bound, bits)
                # Each site's rounding of each entry has a variance of step²/12. Wigner's law gives the norm.
                rounding = (
                    2 * precision.step * math.sqrt(len(self.penalised) * n_folds * self.size.sites / 12)
                )
                if rounding <= expected / margin:
                    return precision, rounding
        return Precision.of(2 * self.size.bound, _BITS[-1]), 0.0
