"""Held-out scores from noisy totals, with intervals that allow for the noise."""

import math
from typing import Any

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.units import LARGEST
from esnfed_core.models.model import Model
from esnfed_core.scores.calibration import probabilities
from esnfed_core.scores.errors import error_scores
from esnfed_core.scores.metric import Z_95, Scores, compared, gain
from esnfed_core.scores.noisy import noisy_auc, noisy_calibration
from esnfed_core.scores.ranking import auc_scores, roc
from esnfed_core.statistics.base import Features
from esnfed_core.statistics.noisy.errors import ERROR_WEIGHTS, NoisyErrors
from esnfed_core.statistics.noisy.scores import NoisyScores
from esnfed_server.estimators.private.budget import NoisySums
from esnfed_server.estimators.private.survey import Marginal, Survey

# With fewer held-out units than this many deviations of their count's noise, no score is worth showing.
_LEAST_SIGNAL = 5
_KNOTS_SHARE = 0.2


def held_out_scores(noisy: NoisySums, survey: Survey, model: Model, error_ratio: float) -> Scores | None:
    """What a metric's `summarise` gives, or None if the noise drowns it."""
    member, holdout = model.members[0], noisy.job.validation.holdout or 0.2
    terms: dict[str, Any] = {
        "share": noisy.held_out_share(),
        "held_out": True,
        "blocks": survey.blocks,
        "features": Features.of(member.features),
        "projection": member.weights,
    }
    expected_units = survey.n_units * holdout / (1 - holdout)
    if model.task.gives_probabilities:
        return _class_scores(noisy, model, terms, expected_units)
    # A higher cap means less bias and more noise, so it grows with the data.
    cap = (
        max(4, math.sqrt(expected_units) / 3) * (survey.target.spread() / model.scaling.target_scale[0]) ** 2
    )
    caps = np.clip([cap * error_ratio, cap], 1 / LARGEST, LARGEST)
    sums, deviation = noisy.sum(NoisyErrors(caps=tuple(caps), **terms))
    totals = {name: total / ERROR_WEIGHTS[name] for name, total in sums.items()}
    noise = {name: deviation / weight for name, weight in ERROR_WEIGHTS.items()}
    n_units = totals["count"][0]
    if n_units < _LEAST_SIGNAL * noise["count"]:
        return None
    caps *= model.scaling.target_scale**2 * survey.n_rows
    losses = caps * totals["squared"].clip(noise["squared"], None)
    absolute = np.sqrt(caps * survey.n_rows) * totals["absolute"].clip(noise["absolute"], None)
    count = n_units * survey.n_rows
    spread = caps.max() ** 2 * max(totals["spread"][0] + noise["spread"], 0)
    sampling = max(spread - (losses[1] - losses[0]) ** 2 / n_units, 0)
    # The gain is a share of the baseline's loss, whose own noise therefore counts by the ratio of the two.
    variance = sampling + noise["squared"] ** 2 * (caps[0] ** 2 + (caps[1] * losses[0] / losses[1]) ** 2)
    if _is_baseline(model):
        losses[:], absolute[:], variance = losses.mean(), absolute.mean(), 0
    absolute = np.minimum(absolute, np.sqrt(losses * count))
    own, baseline = (
        error_scores(*means, losses[1] / count)
        for means in zip(losses / count, absolute / count, strict=True)
    )
    return _compared(model, count, own, baseline, losses, variance)


def _class_scores(noisy: NoisySums, model: Model, terms: dict[str, Any], expected: float) -> Scores | None:
    (baseline,), n_classes = model.baselines.values(), model.task.n_targets
    scored = slice(n_classes == 2, None)
    all_rates = probabilities(baseline.weights[:1] * baseline.features.constant, baseline.calibration)[0]
    rates = all_rates[scored]
    terms = terms | {"calibration": model.members[0].calibration}
    knots = _probability_knots(noisy, rates, expected, terms | {"share": _KNOTS_SHARE * terms["share"]})
    query = NoisyScores(knots=knots, **terms | {"share": (1 - _KNOTS_SHARE) * terms["share"]})
    sums, deviation = noisy.sum(query)
    counts, deviation = sums["counts"] / query.weight, deviation / query.weight
    count = counts.sum() / len(rates)
    if count < _LEAST_SIGNAL * deviation * math.sqrt(counts.size) / len(rates):
        return None

    # Noise on a knot that no score comes near would pass for confident mistakes.
    totals = counts.sum(axis=1, keepdims=True)
    filled = totals >= np.minimum(2.5 * math.sqrt(2) * deviation, totals.max(axis=2, keepdims=True))
    own = (counts * filled).clip(0) + 1e-9 * filled
    own *= count / own.sum(axis=(1, 2), keepdims=True)
    # One more knot holds the baseline, which gives every entity the same probability.
    knots = np.column_stack([knots, rates])
    own, filled = (np.pad(each, ((0, 0), (0, 0), (0, 1))) for each in (own, filled))
    flat = np.zeros_like(own)
    flat[:, :, -1] = own.sum(axis=2)
    own = flat if _is_baseline(model) else own
    hits = np.array([[0], [1]])
    losses = (knots[:, None] - hits) ** 2
    gains = ((rates[:, None, None] - hits) ** 2 - losses) * (own is not flat)
    centred = gains - (gains * own).sum(axis=(1, 2), keepdims=True) / count
    variance = len(rates) * (centred**2 * own).sum() + deviation**2 * (centred**2 * filled).sum()
    if n_classes == 2:
        correct = [(each * ((knots[:, None] > 0.5) == hits)).sum() for each in (own, flat)]
    else:
        commonest = flat[all_rates.argmax(), 1].sum()
        correct = [
            commonest if own is flat else np.clip(sums["correct"][0] / query.weight, 0, count),
            commonest,
        ]
    totals = np.array([(losses * own).sum(), (losses * flat).sum()])
    contenders: list[Scores] = []
    for ranks, loss, n_correct in zip((own, flat), totals, correct, strict=True):
        means = {"brier": loss, "accuracy": n_correct}
        if n_classes == 2:
            means |= {"predicted_rate": (ranks * knots).sum(), "actual_rate": ranks[0, 1].sum()}
        contenders.append({name: float(total / count) for name, total in means.items()})
    contenders[1] |= auc_scores(0.5, 0.5, 0.5)
    if own is flat:
        contenders[0] = contenders[1]
    else:
        contenders[0] |= noisy_auc(counts, deviation) | noisy_calibration(own, knots, deviation)
        contenders[0] |= {"roc": roc(own)} if contenders[0]["auc"] and own.sum(axis=2).all() else {}
    return _compared(model, count, contenders[0], contenders[1], totals, variance)


def _probability_knots(noisy: NoisySums, rates: Floats, expected: float, terms: dict[str, Any]) -> Floats:
    """Knots at the quantiles of a first look, because crowded ones would blur the ranking and the AUC."""
    signal = expected / noisy.deviation(terms["share"]) / math.sqrt(len(rates))
    steps = np.linspace(-1, 1, int(np.clip(signal / 18, 9, 25)) | 1)
    ends: dict[str, Any] = {"pad_width": ((0, 0), (1, 1)), "constant_values": ((0, 0), (0, 1))}
    first = np.pad(1 / (1 + (1 / rates[:, None] - 1) * np.exp(-4 * steps)), **ends)
    looks = noisy.sum(NoisyScores(knots=first, **terms)).sums["counts"].sum(axis=1)
    marginals = (
        Marginal.from_counts(at, each, max(each.sum(), 1), 0) for at, each in zip(first, looks, strict=True)
    )
    # Probabilities thin out towards 1, where the Brier score still needs knots.
    # Each knot adds noise, and so they follow the rarer class's size.
    n_knots = int(np.clip(0.75 * math.sqrt(signal * min(rates.mean(), 1 - rates.mean())), 5, 25)) | 1
    levels = np.sin(np.pi / 2 * np.linspace(0.04, 0.96, n_knots))
    knots: Floats = np.pad([each.quantiles(levels) for each in marginals], **ends)
    return knots


def _is_baseline(model: Model) -> bool:
    return any(model.members[0] is baseline for baseline in model.baselines.values())


def _compared(
    model: Model, count: float, own: Scores, baseline: Scores, losses: Floats, variance: float
) -> Scores:
    """`variance` is that of the difference between the two total losses."""
    model_gain = gain(losses[0], losses[1], Z_95 * math.sqrt(variance))
    return compared(count, own, dict.fromkeys(model.baselines, baseline | {"model_gain": model_gain}))
