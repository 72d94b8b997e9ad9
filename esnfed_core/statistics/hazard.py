"""The sums behind a hazard model's fit: gradients, a Hessian and histograms, each for windows of time.

They are taken over a sample. Defaults are rare, so all of them and a weighted share of the other examples
give nearly the fit of the whole. A hash of the entity and the period draws it, so it is the same however the
entities are shared among sites.
"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from esnfed_core.arrays import Floats, Integers
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.precision import STANDARDISED, Precision
from esnfed_core.scores.metric import Shapes
from esnfed_core.solvers.losses import logistic
from esnfed_core.statistics.base import Answer, FeatureStatistic, require
from esnfed_core.statistics.calendar import Index, exposures_of
from esnfed_core.statistics.triangles import to_triangles
from esnfed_core.tasks.hazard import Hazard
from esnfed_core.tasks.splits import hash_rows
from esnfed_core.wire import Wire, WireFloats

MAX_PROBES = 2048
SCORE_KNOTS = np.linspace(-10, 10, 201)  # for scores that are standardised
_ROWS_AT_ONCE = 2048
Rate = Annotated[float, Field(gt=0, le=1)]


class Span(Wire):
    """Examples from period `first` on, of the entities in `parts`, with what was known of them by `until`."""

    first: Index
    until: Index
    parts: Annotated[tuple[Annotated[int, Field(ge=0, le=20)], ...], Field(max_length=21)]


class Window(Wire):
    """A default after more than `after` periods and no more than `within`, among those at risk by then."""

    span: Span
    after: Index
    within: Index


class Sampling(Wire):
    """The shares that are drawn of the examples that default within the longest horizon, and of the rest."""

    defaulters: Rate = 1.0
    survivors: Rate = 1.0


class _Sample(NamedTuple):
    """In order of time."""

    features: Floats
    weights: Floats
    periods: Integers
    waits: Floats
    parts: Integers


class _OfWindows(FeatureStatistic):
    """For each probe: a readout, and the window whose log-odds it gives."""

    sampling: Sampling
    windows: Annotated[tuple[Window, ...], Field(min_length=1, max_length=MAX_PROBES)]
    weights: WireFloats  # (probes, features)

    def width(self, study: Study) -> int:
        require(isinstance(study.task, Hazard))
        require(self.weights.shape == (len(self.windows), self.features.width(study)))
        return int(self.weights.shape[1])

    def scored(self, dataset: Dataset) -> Iterator[tuple[Floats, Floats, Any, Floats]]:
        """Some rows of Z at a time, with each probe's scores, outcomes and weights, as (rows, probes)."""
        sample = dataset.kept((self.features.map.digest, self.sampling), lambda: self._sample(dataset))
        distinct = list(dict.fromkeys(self.windows))
        places = [distinct.index(window) for window in self.windows]
        observed_until = exposures_of(dataset).observed_until
        first, last, after, within = np.array(
            [
                (w.span.first, min(w.span.until, observed_until) - w.within, w.after, w.within)
                for w in distinct
            ]
        ).T
        parts = np.array([np.isin(np.arange(dataset.study.n_parts), w.span.parts) for w in distinct]).T
        begin, end = np.searchsorted(sample.periods, [first.min(), last.max() + 1])
        for start in range(begin, end, _ROWS_AT_ONCE):
            rows = slice(start, min(start + _ROWS_AT_ONCE, end))
            features, weights = sample.features[rows], sample.weights[rows]
            periods, waits = sample.periods[rows, None], sample.waits[rows, None]
            counted = (
                parts[sample.parts[rows]]
                & (first <= periods)
                & (periods <= last)
                & ((waits > after) | (after == 0))
            )
            yield (
                features,
                features @ self.weights.T,
                (waits <= within)[:, places],
                (counted * weights[:, None])[:, places],
            )

    def _sample(self, dataset: Dataset) -> _Sample:
        examples, features = exposures_of(dataset), self.features.map
        rates = np.where(examples.default_soon, self.sampling.defaulters, self.sampling.survivors)
        drawn = examples.usable & (hash_rows(dataset.panel, examples.periods) < rates)
        rows = np.flatnonzero(drawn)
        rows = rows[np.argsort(examples.periods[rows], kind="stable")]
        matrix = dataset.rows_of_z(features, rows)
        return _Sample(
            matrix, 1 / rates[rows], examples.periods[rows], examples.waits[rows], dataset.parts[rows]
        )


class HazardGradients(_OfWindows):
    kind: Literal["hazard gradients"] = "hazard gradients"
    permitted_as: ClassVar[str] = "gradients"

    def precision(self, name: str) -> Precision:
        return Precision(2.0**30, 2.0**-30) if name == "gradients" else STANDARDISED

    def shapes(self, study: Study) -> Shapes:
        n_probes = len(self.windows)
        return {"losses": (n_probes,), "gradients": (n_probes, self.width(study)), "curvatures": (n_probes,)}

    def total(self, dataset: Dataset) -> Answer:
        totals = self.zeros(dataset.study)
        for features, scores, outcomes, weights in self.scored(dataset):
            values, gradients, curvatures = (
                each[..., 0] * weights for each in logistic(scores[..., None], outcomes[..., None])
            )
            totals["losses"] += values.sum(axis=0)
            totals["gradients"] += gradients.T @ features
            totals["curvatures"] += curvatures.sum(axis=0)
        return totals


class HazardHessian(_OfWindows):
    """The upper triangle of the one probe's Hessian. It only preconditions."""

    kind: Literal["hazard hessian"] = "hazard hessian"
    permitted_as: ClassVar[str] = "grams"
    bound: Annotated[float, Field(ge=1, le=2.0**64)]

    def precision(self, name: str) -> Precision:
        return Precision.of(self.bound, 36)

    def shapes(self, study: Study) -> Shapes:
        require(len(self.windows) == 1)
        width = self.width(study)
        return {"triangle": (width * (width + 1) // 2,)}

    def total(self, dataset: Dataset) -> Answer:
        hessian = np.zeros((self.weights.shape[1],) * 2)
        for features, scores, outcomes, weights in self.scored(dataset):
            weighted = features * np.sqrt(weights * logistic(scores, outcomes).curvatures)
            hessian += weighted.T @ weighted
        return {"triangle": to_triangles(hessian)}


class HazardScores(_OfWindows):
    """Each probe's scores on `SCORE_KNOTS`: those of survivors, and those of defaulters."""

    kind: Literal["hazard scores"] = "hazard scores"
    permitted_as: ClassVar[str] = "calibration"

    def precision(self, name: str) -> Precision:
        return Precision(2.0**32, 2.0**-24)

    def shapes(self, study: Study) -> Shapes:
        self.width(study)
        return {"counts": (len(self.windows), 2, len(SCORE_KNOTS))}

    def total(self, dataset: Dataset) -> Answer:
        n_knots, step = len(SCORE_KNOTS), SCORE_KNOTS[1] - SCORE_KNOTS[0]
        counts = np.zeros(2 * n_knots * len(self.windows))
        for _, scores, outcomes, weights in self.scored(dataset):
            # Each score is split between its two nearest knots, which keeps the mean.
            places = ((scores - SCORE_KNOTS[0]) / step).clip(0, n_knots - 1.000001)
            upper = places % 1 * weights
            cells = (
                places.astype(np.int64) + n_knots * (outcomes + 2 * np.arange(len(self.windows)))
            ).ravel()
            counts += np.bincount(cells, (weights - upper).ravel(), len(counts))
            counts += np.bincount(cells + 1, upper.ravel(), len(counts))
        return {"counts": counts.reshape(-1, 2, n_knots)}
