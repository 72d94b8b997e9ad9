"""A first private look: how many units there are, and where within its public range each column lies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from esnfed_core.arrays import Floats, Integers
from esnfed_core.data.units import MAX_UNIT_ROWS, Blocks
from esnfed_core.statistics.noisy.marginals import CROSSING_WEIGHT, LOG_LENGTH_KNOTS, Marginals
from esnfed_core.statistics.noisy.spacing import GAP_BINS, GAP_BINS_PER_OCTAVE, Spacing
from esnfed_core.tasks import Task
from esnfed_protocols.job import Job
from esnfed_server.estimators.private.budget import MARGINALS_SHARE, SPACING_SHARE, NoisySums
from esnfed_server.estimators.private.ranges import amounts_among, find_ranges

_KNOTS = 21
_WASHOUT, _WASHOUT_OF_AVERAGES = 25, 60
_SCORED_ROWS = 35
_SHORT_HISTORY = 50
# Units over the noise on a count, from which a histogram is sharp.
_AMPLE_SIGNAL = 150
_LEVELS = (np.arange(400) + 0.5) / 400
_HIDDEN_TAIL = 8
_CLEAR_OF_NOISE = 3.5  # deviations


@dataclass(frozen=True)
class Marginal:
    """A column's distribution, as shares on knots."""

    knots: Floats
    shares: Floats
    trim: float = 0.0  # the share at each end that may be only noise

    @classmethod
    def from_counts(cls, knots: Floats, counts: Floats, total: float, deviation: float) -> "Marginal":
        """The nearest counts that are not negative and add up to `total`."""
        descending = np.sort(counts)[::-1]
        cut = ((np.cumsum(descending) - total) / np.arange(1, len(counts) + 1)).max()
        return cls(knots, (counts - cut).clip(0) / total, min(4 * deviation / total, 0.25))

    def quantiles(self, levels: Floats) -> Floats:
        """Each share is spread around its knot, but not far into a gap much wider than the other side's."""
        gaps = np.diff(self.knots, prepend=self.knots[0], append=self.knots[-1])
        sides = np.column_stack([gaps[:-1], gaps[1:]])
        edges = (self.knots[:, None] + np.minimum(sides, 3 * sides[:, ::-1]) * [-0.5, 0.5]).ravel()
        below = np.repeat(np.cumsum(np.append(0, self.shares + 1e-9)), 2)[1:-1]
        values: Floats = np.interp(levels.clip(self.trim, 1 - self.trim), below, edges)
        return values

    def typical(self) -> Floats:
        """Values that stand for equal shares."""
        return self.quantiles(_LEVELS)

    def mean(self) -> float:
        return float(self.quantiles(_LEVELS).mean())

    def spread(self) -> float:
        widest = self.knots[-1] - self.knots[0]
        return max(float(self.quantiles(_LEVELS).std()) * (1 + 2 * self.trim), 1e-7 * widest)


@dataclass(frozen=True)
class Survey:
    blocks: Blocks | None
    n_units: float
    n_rows: float  # behind one unit's examples
    inputs: list[Marginal]
    persistence: Floats  # each input's correlation with its previous value
    missing: Floats  # each input's share of gaps, where that stands out from the noise
    target: Marginal  # to classify, its knots are the classes' numbers

    bounds: Sequence[tuple[float, float]] = ()  # of the inputs and the target, given or found
    amounts: Mapping[str, Floats] = field(default_factory=dict)  # typical values of inputs to compress
    unranged: Sequence[str] = ()  # inputs whose range was neither

    @property
    def is_short(self) -> bool:
        """Whether histories end before a reservoir has forgotten its start."""
        return self.blocks is None and self.n_rows < _SHORT_HISTORY


def take_survey(noisy: NoisySums, most_boost: float) -> Survey:
    """Two histograms of each column. The second has its knots where the first found the data."""
    blocks, short = (None, None) if noisy.job.data.entity is not None else _cut_series(noisy)
    job, found = noisy.job, find_ranges(noisy, short, _KNOTS)
    unranged = [name for name in job.data.inputs if name not in found.keys() | job.privacy.ranges.keys()]
    bounds, priors = _priors(job, found)
    first, signal = _look(noisy, short, priors, MARGINALS_SHARE)
    # Where data is scarce the baseline is the likely result, so its mean and scaling get more of the budget.
    boost = float(np.clip(_AMPLE_SIGNAL / signal, 1, most_boost))
    amounts = amounts_among(found) if job.task.recipe(job.data).scorecard else {}
    boost += (1 - boost) * len(amounts) / len(job.input_names)  # those are known well enough already
    n_knots = int(np.clip(signal * boost / 6, 7, _KNOTS)) | 1
    knots = [
        _zoomed(each, prior, n_knots)
        for each, prior in zip([*first.inputs, first.target], priors, strict=True)
    ]
    knots[job.n_numbers : -1] = _level_knots(job.n_levels, n_knots)
    survey = _look(noisy, short, np.array(knots), MARGINALS_SHARE * boost**2)[0]
    survey = replace(survey, bounds=bounds, amounts=amounts, unranged=unranged)
    if blocks is None or short is None:
        return survey
    n_units = survey.n_units * short.span / blocks.span
    return replace(
        survey, blocks=blocks, n_units=n_units, n_rows=_scored_rows(noisy.job.task, blocks.washout)
    )


def _priors(job: Job, found: dict[str, Floats]) -> tuple[list[tuple[float, float]], Floats]:
    """The bounds of each input and the target, and the knots of their first histograms."""
    # A column that is too sparse to find is taken for a flag.
    ranges = dict.fromkeys(job.data.inputs, (0.0, 1.0)) | job.privacy.ranges
    for name, knots in found.items():
        # The noise hides an input's tails, and the survey will bound it more closely where they are light.
        reach = _HIDDEN_TAIL * np.abs(knots).max()
        ranges[name] = (knots[0], knots[-1]) if name == job.data.target else (-reach, reach)
    ranges |= {name: (0, len(levels)) for name, levels in job.data.categories.items()}
    bounds = job.task.bounds(job.data, ranges)
    priors = np.array([_prior_knots(*each, _KNOTS) for each in bounds])
    for at, name in enumerate([*job.input_names, *(() if job.task.reads_target else (job.data.target,))]):
        priors[at] = found.get(name, priors[at])
    priors[job.n_numbers : -1] = _level_knots(job.n_levels, _KNOTS)
    return bounds, priors


def _look(noisy: NoisySums, blocks: Blocks | None, knots: Floats, share: float) -> tuple[Survey, float]:
    """One set of histograms, and the number of units over the noise on a count."""
    query = Marginals(share=share, blocks=blocks, input_knots=knots[:-1], target_knots=knots[-1])
    sums, deviation = noisy.sum(query)
    counts, deviation = {name: total / query.weight for name, total in sums.items()}, deviation / query.weight
    histograms = [*counts["inputs"], counts["target"], counts["lengths"]]
    totals, precisions = np.array([(each.sum(), 1 / len(each)) for each in histograms]).T
    n_units = max(float(np.average(totals, weights=precisions)), 1.0)
    task = noisy.job.task
    target_knots = np.arange(float(len(task.labels))) if task.labels else knots[-1]
    gaps = counts["inputs"][:, -1]
    missing = (gaps * (gaps > _CLEAR_OF_NOISE * deviation) / n_units).clip(0, 0.95)
    inputs = [
        Marginal.from_counts(places, each[:-1], n_units * (1 - share), deviation)
        for places, each, share in zip(knots, counts["inputs"], missing, strict=False)
    ]
    target = Marginal.from_counts(target_knots, counts["target"], n_units, deviation)
    lengths = Marginal.from_counts(LOG_LENGTH_KNOTS, counts["lengths"], n_units, deviation)
    persistence = _persistence(inputs, counts["crossings"] / CROSSING_WEIGHT / n_units)
    return Survey(
        blocks, n_units, math.exp(lengths.mean()), inputs, persistence, missing, target
    ), n_units / deviation


def _cut_series(noisy: NoisySums) -> tuple[Blocks, Blocks]:
    """Blocks to learn from, and shorter and so more plentiful ones to survey."""
    task, gap = noisy.job.task, 1.0
    if noisy.job.data.time is not None:
        sums, deviation = noisy.sum(Spacing(share=SPACING_SHARE))
        counts = sums["gaps"] * (sums["gaps"] >= min(4.5 * deviation, sums["gaps"].max()))
        gaps = 2 ** (np.arange(GAP_BINS) / GAP_BINS_PER_OCTAVE)
        # Weekends lengthen a block. A few far longer pauses must not.
        counts *= gaps <= 8 * gaps[counts.argmax()]
        gap = float(counts @ gaps / counts.sum())

    def blocks(washout: int, scored: int) -> Blocks:
        rows = washout + scored + task.target_rows[1]
        return Blocks(span=min(round(rows * gap), 1 << 61), washout=min(washout, MAX_UNIT_ROWS))

    has_averages = task.least_warm_up > 0
    washout = (_WASHOUT_OF_AVERAGES if has_averages else _WASHOUT) if task.washout is None else task.washout
    short = blocks(washout, 8) if has_averages else blocks(task.target_rows[0], 2)
    return blocks(washout, _scored_rows(task, washout)), short


def _scored_rows(task: Task, washout: int) -> int:
    return min(max(_SCORED_ROWS, washout, task.target_rows[1]), MAX_UNIT_ROWS)


def _prior_knots(low: float, high: float, count: int) -> Floats:
    """Half evenly spaced and half crowding towards zero, where amounts and changes tend to lie."""
    knee = 1e-4 * (high - low)
    bent = np.linspace(math.asinh(low / knee), math.asinh(high / knee), 1001)
    values = (knee * np.sinh(bent)).clip(low, high)
    values[[0, -1]] = low, high
    places = (values - low) / (high - low) + np.linspace(0, 1, len(bent))
    return np.interp(np.linspace(0, 2, count), places, np.maximum.accumulate(values))


def _level_knots(n_levels: Integers, count: int) -> Floats:
    """A knot on each of a category's levels, if there are knots enough."""
    return np.linspace(0, np.maximum(n_levels, count) - 1, count, axis=1)


def _zoomed(marginal: Marginal, prior: Floats, count: int) -> Floats:
    """Most knots at the marginal's quantiles, and a few to catch what it missed."""
    kept = prior[np.linspace(0, len(prior) - 1, max(count // 4, 2)).astype(np.int64)]
    found = replace(marginal, trim=0).quantiles(np.linspace(0.02, 0.98, count - len(kept)))
    return np.sort(np.concatenate([kept, found]))


def _persistence(inputs: list[Marginal], crossing_rates: Floats) -> Floats:
    """Gaussian steps of correlation r cross their median at a rate of arccos(r) / π."""
    shares = np.array([each.shares for each in inputs])
    middle = shares.shape[1] // 2
    above = shares[:, middle:].sum(axis=1) - shares[:, middle] / 2
    balance = np.maximum(4 * above * (1 - above), 0.2)
    correlations: Floats = np.cos(np.pi * (crossing_rates / balance).clip(0.1, 0.5))
    return correlations
