"""A private hazard run: one direction that tells defaulters from survivors, and then each window's level.

A few hundred defaults can bear the noise of one good question, and no more. So noisy Grams first whiten the
prepared inputs, which takes no defaults, and most of the budget then goes to the defaulters' mean. That is
linear discriminant analysis, or one Newton step of logistic regression. Further steps, ramps and nodes would
all add more noise than signal. The constants were chosen on US companies and on the made-up panel.
"""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.features.linear import Linear
from esnfed_core.hazard.fitting import fitted_edges
from esnfed_core.hazard.timeline import timeline_record
from esnfed_core.models.model import Model
from esnfed_core.models.readouts import Member
from esnfed_core.odds import sigmoid
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.scores.metric import Z_95, Scores, compared, gain
from esnfed_core.scores.noisy import noisy_auc, noisy_calibration
from esnfed_core.scores.ranking import auc_scores, roc
from esnfed_core.statistics.base import Answer, Features
from esnfed_core.statistics.noisy import hazard as q
from esnfed_core.statistics.noisy.gram import NoisyGram
from esnfed_core.statistics.triangles import from_triangles
from esnfed_core.tasks.hazard import Hazard
from esnfed_core.tasks.periods import periods_within
from esnfed_server.estimators.private.estimator import PrivateEstimator
from esnfed_server.strategies.base import FederatedSet

# Shares of the budget. The defaulters get what is left.
_GRAM_SHARES, _COUNT_SHARE, _LEVEL_SHARE = (0.07, 0.07), 0.03, 0.13
# How much of an effect is expected of a column, beside an input's level. Longer lags get the square.
_PRIOR_OF_CHANGES = 0.5
_MOST_COLUMNS = 200
# Directions fade out below this share of the mean variance.
_FADING = 0.6
_CLIP, _FLOORS = 0.8, (1.0, 0.3)  # of a row's typical norm; of the noise's largest eigenvalue, in each Gram
# In deviations of the noise. A faint direction gets a gentle slope, so it does less harm than falling back.
_CONVINCING, _WORTH_A_TRY = 2.5, 1.3
# Scores have longer tails than normal ones, so the discriminant's slope would overstate the riskiest.
_TEMPERING, _STEEPEST = 0.85, 2.5
_KNOTS = np.array([-2.5, -1, 0, 0.7, 1.4, 2.2, 3.2])  # in deviations of the scores
_ROWS_COUNTED = 4  # times a typical unit's
_DOUBT_OF_LATER_WINDOWS = 0.35  # in the logarithm of their rate over the first window's


class _Direction(NamedTuple):
    weights: Floats  # whose scores have mean 0 and deviation 1
    slope: float


class PrivateHazardEstimator(PrivateEstimator):
    most_boost: ClassVar[float] = 2.0

    def candidates(self) -> list[ReservoirSettings]:
        return super().candidates()[:1]

    def fit(self, data: FederatedSet) -> Model:
        job, features = self.job, Linear(data.features.scaling, None)
        assert isinstance(job.task, Hazard)
        horizons = job.task.horizons_on(job.data)
        self._sent, self._lengths = Features.of(features), np.diff(horizons, prepend=0)
        self._most_rows = _ROWS_COUNTED * self._survey.n_rows
        self._repeats = min(float(horizons[0]), self._most_rows)
        constant = np.eye(features.n_features, 1)
        n_examples, (n_defaulters,), _, noise = self._count(0 * constant * self._lengths, (0,), _COUNT_SHARE)
        self.n_examples, n_defaulters = round(n_examples), max(n_defaulters, noise)
        found = self._direction(features, n_defaulters, min(n_defaulters / n_examples, 1))
        self.facts = {"rounds": 1, "fell_back": found is None}
        if found is None:
            self.notes.insert(0, self.nothing_learnt("the baseline, “Base rate”"))
        slopes = (found.slope * found.weights)[:, None] if found else 0 * constant
        # As if scores were normal, and every period alike. The count that follows corrects both.
        rates = (n_defaulters * self._repeats / n_examples * self._lengths / horizons[0]).clip(1e-6, 0.9)
        weights = slopes + constant * (_log_odds(rates) - (found.slope**2 / 2 if found else 0))
        edges = fitted_edges(horizons)
        firsts = tuple(np.searchsorted(horizons, (0, *edges[:-1]), "right").tolist())
        _, defaults, expected, spread = self._count(weights, firsts, self._noisy.last_share())
        defaults[0] += (n_defaulters - defaults[0]) * spread**2 / (spread**2 + noise**2)
        groups = np.searchsorted(edges, horizons)
        ratios = _drawn_together(np.maximum(defaults, spread), np.maximum(expected, spread), spread)
        weights[0] += ratios[groups] / (1 - rates)
        rates *= max(defaults[0], spread) / n_defaulters * np.exp(ratios - ratios[0])[groups]
        self._rate = float(rates[0].clip(max=0.9))
        baseline = Member(features, constant * _log_odds(rates.clip(max=0.9)))
        self.notes.append(
            "A private hazard model is linear in the prepared inputs. Noise leaves no room for a reservoir."
        )
        assert job.task.until is not None
        first, period = job.held_out_from, job.data.period
        observed_until = periods_within(job.task.until, period)[1] + (job.task.event == "next")
        about = {"held_out_from": first, "seen_until": observed_until if first is None else first}
        self.findings["timeline"] = timeline_record(period, horizons, first, observed_until)
        self._slope = found.slope if found else 0.0
        return Model(
            job.data,
            job.task,
            (Member(features, weights) if found else baseline,),
            {"Base rate": baseline},
            about=about,
        )

    def held_out_scores(self, model: Model) -> Scores | None:
        if model.about["held_out_from"] is None:
            self.notes.append(
                "Scores are not out of time. Whole entities were held out, which costs no budget."
            )
        # Where survivors and defaulters would lie if scores were normal.
        knots = sigmoid(_log_odds(self._rate) + max(self._slope, 0.1) * (_KNOTS - self._slope / 2))
        terms: dict[str, Any] = {
            "features": self._sent,
            "projection": model.members[0].weights[:, :1].copy(),
            "knots": knots[None],
        }
        query = q.NoisyRanking(
            share=self._noisy.held_out_share(),
            held_out=True,
            repeats=self._repeats,
            most_rows=self._most_rows,
            **terms,
        )
        sums, deviation = self._noisy.sum(query)
        metrics = _summary(sums, query, deviation, self._rate, ranks=self._slope > 0)
        if (
            metrics
            and metrics["verdict"]["result"] == "no clear difference"
            and metrics["auc"]
            and metrics["auc_interval"][0] > 0.5
        ):
            metrics["verdict"] |= {"result": "better", "by": "auc"}
        return metrics

    def _count(
        self, weights: Floats, firsts: tuple[int, ...], share: float
    ) -> tuple[float, Floats, Floats, float]:
        """The examples, each group's defaults and expected ones, and the deviation of the noise on those."""
        repeats = np.minimum(np.add.reduceat(self._lengths, firsts), self._most_rows)
        terms: dict[str, Any] = {"firsts": firsts, "repeats": tuple(repeats), "most_rows": self._most_rows}
        sums, deviation = self._noisy.sum(
            q.NoisyDefaults(share=share, features=self._sent, projection=weights, **terms)
        )
        n_examples, root = sums["examples"][0] * self._most_rows / q.ROWS_WEIGHT, math.sqrt(len(firsts))
        # The survey's guess is a little low, but far less noisy.
        n_examples = np.clip(n_examples, *(self._survey.n_units * self._survey.n_rows * np.array([1, 2])))
        counts = sums["defaults"] * root / q.DEFAULTS_WEIGHT, sums["expected"] * root / q.EXPECTED_WEIGHT
        return float(n_examples), *counts, deviation * root / q.DEFAULTS_WEIGHT

    def _direction(self, features: Linear, n_defaulters: float, rate: float) -> _Direction | None:
        """None if the defaulters' mean does not stand out from the noise."""
        prior = _prior(features.scaling)
        moments = self._second_moments(prior)
        mean = moments[0, 1:]
        variances, directions = np.linalg.eigh(moments[1:, 1:] - np.outer(mean, mean))
        variances = variances.clip(1e-9)
        whitening = directions / np.sqrt(variances + _FADING * variances.mean())
        projection, kept = (
            prior @ np.vstack([-mean @ whitening, whitening]),
            variances / (variances + _FADING * variances.mean()),
        )
        size, share = math.sqrt(kept.sum()), self._noisy.left - _LEVEL_SHARE
        sums, deviation = self._noisy.sum(
            q.NoisyDefaulters(
                share=share, features=self._sent, projection=projection, rate=rate, clip=_CLIP * size
            )
        )
        total = sums["total"]
        # Chance scatters the defaulters' mean too: each one adds a vector of about unit length.
        scatter = deviation**2 + n_defaulters * kept / kept.sum()
        signal = total @ total - scatter.sum()
        # Directions that have faded hold little but noise, and so count for less.
        if signal <= 0 or kept @ (total**2 - scatter) < _WORTH_A_TRY * math.sqrt(2 * kept**2 @ scatter**2):
            return None
        length = np.linalg.norm(total)
        spread = math.sqrt((total / length) ** 2 @ kept)
        cosine = min(signal / length / n_defaulters, 0.8)
        shift = size * cosine / math.sqrt(1 - cosine**2)
        weights = projection @ total / length / spread
        weights[weights * self.job.task.signs(self.job.data, features)[:, 0] < 0] = 0
        return _Direction(weights, min(_TEMPERING * shift / spread, _STEEPEST))

    def _second_moments(self, prior: Floats) -> Floats:
        """Of Z · prior. Each Gram is whitened by the one before, to lift small variances out of the noise."""
        width = prior.shape[1]
        whitening, moments = np.eye(width), np.eye(width)
        for share, floor in zip(_GRAM_SHARES, _FLOORS, strict=True):
            terms: dict[str, Any] = {"clip": 1e-6, "probe": 0, "target_weight": 1e-9}
            sums, deviation = self._noisy.sum(
                NoisyGram(share=share, features=self._sent, projection=prior @ whitening, **terms)
            )
            values, vectors = np.linalg.eigh(
                from_triangles(sums["total"])[:width, :width] / np.sqrt(2 - np.eye(width))
            )
            values = values.clip(0) + floor * deviation * math.sqrt(2 * width)
            inverse = np.linalg.inv(whitening)
            moments = inverse.T @ (vectors * values) @ vectors.T @ inverse
            whitening = whitening @ (vectors * np.sqrt(values.mean() / values))
        normalised: Floats = moments / moments[0, 0]
        return normalised


def _prior(scaling: Scaling) -> Floats:
    """The constant and the likeliest columns, each weighed by how much it is expected to matter."""
    sizes = [
        _PRIOR_OF_CHANGES ** (1 + (column.detail > 1)) if column.role == "change" else 1.0
        for column in scaling.columns
    ]
    levels = np.repeat(scaling.n_levels, scaling.n_levels)
    likelihoods = np.array(sizes)
    likelihoods[scaling.n_numbers :][: len(levels)] /= np.sqrt(levels)
    kept = np.sort(np.argsort(-likelihoods, kind="stable")[:_MOST_COLUMNS])
    return np.diag([1.0, *sizes])[:, np.append(0, 1 + kept)]


def _drawn_together(defaults: Floats, expected: Floats, deviation: float) -> Floats:
    """Each group's log of defaults over expected ones, drawn towards the first's as far as it is unsure."""
    ratios = np.log(defaults / expected)
    trust = _DOUBT_OF_LATER_WINDOWS**2 / (_DOUBT_OF_LATER_WINDOWS**2 + 3 * (deviation / defaults) ** 2)
    drawn: Floats = ratios[0] + trust * (ratios - ratios[0])
    return drawn


def _summary(
    sums: Answer, query: q.NoisyRanking, deviation: float, rate: float, *, ranks: bool
) -> Scores | None:
    """Against the base rate. A model that ranks nothing is that rate."""
    measured, (knots,) = np.array([sums["survivors"], sums["defaulters"]]), query.knots
    if measured[0].sum() < _CONVINCING * deviation * math.sqrt(len(knots)):
        return None
    units = np.array([[query.most_rows / q.SURVIVORS_WEIGHT], [query.repeats / q.DEFAULTERS_WEIGHT]])
    counts, outcomes = measured * units, np.array([[0], [1]])
    count = counts[0].sum() + max(counts[1].sum(), 0)
    actual = float(max(counts[1].sum(), 0) / count)
    brier = actual * (1 - rate) ** 2 + (1 - actual) * rate**2
    rates = {"accuracy": 1 - actual if rate < 0.5 else actual, "predicted_rate": rate, "actual_rate": actual}
    own = baseline = {"brier": brier, **rates, **auc_scores(0.5, 0.5, 0.5)}
    # Splitting a probability between two knots adds about a sixth of their squared distance to its square.
    gains = ((rate - outcomes) ** 2 - (knots - outcomes) ** 2 + np.gradient(knots) ** 2 / 6) * ranks
    if ranks:
        expected, counted = sums["expected"][0] * query.repeats / q.MEAN_WEIGHT, counts.clip(0)
        own = rates | {
            "brier": max(brier - (gains * counts).sum() / count, 0),
            "predicted_rate": max(expected, 0) / count,
        }
        own |= noisy_auc(measured[None], deviation)
        own |= noisy_calibration(counted[None], knots[None], deviation * units[1, 0])
        own |= {"roc": roc(counted[None])} if own["auc"] and counted.sum(axis=1).all() else {}
    variance = (gains**2 * (counts.clip(0) * units + (deviation * units) ** 2)).sum()
    model_gain = gain(count * own["brier"], count * brier, Z_95 * math.sqrt(variance))
    return compared(count, own, {"Base rate": baseline | {"model_gain": model_gain}})


def _log_odds(rates: Any) -> Any:
    return np.log(rates / (1 - rates))
