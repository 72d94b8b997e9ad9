"""The steps of a run: scale, tune, fit, calibrate, score on held-out data, refit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Floats
from esnfed_core.forecast.signals import MONTH
from esnfed_core.learning.baselines import fit_baselines, idle_reservoir
from esnfed_core.learning.calibration import fit_interval, fit_probabilities
from esnfed_core.learning.scaling import Scaling
from esnfed_core.models.model import Member, Model
from esnfed_core.models.warm_up import rows_to_settle
from esnfed_protocols.queries.base import Features
from esnfed_protocols.queries.statistics import Evaluation, FoldReadouts
from esnfed_server.continual import EarlierRun, totals_file
from esnfed_server.federation.federation import Federation, Progress
from esnfed_server.moments import take_census
from esnfed_server.problem import Fit, Outcome, Problem
from esnfed_server.strategies import strategy_named
from esnfed_server.tuning import tune

_NO_WEIGHT = 1e-9


def learn(federation: Federation, progress: Progress) -> Outcome:
    job = federation.job
    earlier = EarlierRun.of(job)
    if earlier is None:
        progress("Pooling moments for the scaling")
        census = take_census(federation)
        idle, washout = _idle(federation, census.scaling), census.mean_washout
        baselines = _baselines(idle)
        problem, reservoir, trials = tune(federation, census.scaling, progress)
        facts: dict[str, Any] = {
            "training_examples": census.examples,
            "reservoir": reservoir.chosen(),
            "trials": trials,
        }
        about = {"rows_per_example": census.rows_per_example}
    else:
        progress("Adding each site's new rows to the earlier totals")
        idle, washout = _idle(federation, earlier.model.scaling), earlier.washout
        problem = Problem(federation, idle.scaling, earlier.model.members[0].reservoir)
        idle.earlier, problem.earlier = (
            stored.within(name, earlier.totals) for name in ("baselines", "model")
        )
        baselines = _baselines(idle)
        about = dict(earlier.model.about)
        facts = {
            "training_examples": round(problem.folds[:, 0, 0].sum()),
            "reservoir": about["reservoir"],
        }

    progress(f"Training with {job.strategy.name}")
    strategy = strategy_named(job.strategy.name)
    fit = strategy(problem, job.validation.folds, None)
    model = validated = replace(_calibrated(problem, fit, baselines, washout), about=about)

    tallies = None
    if job.holds_out:
        progress("Scoring on held-out data")
        tallies = federation.sum(Evaluation(model_file=validated.to_bytes()))
    if job.refits:
        fit = strategy(problem, job.n_parts, fit)
        pairs = zip(fit.members, validated.members, strict=True)
        members = tuple(replace(new, calibration=old.calibration) for new, old in pairs)
        model = replace(validated, members=members)
    totals = stored.nested("baselines", idle.totals) | stored.nested("model", problem.totals)
    facts |= {"fit": fit.facts, "notes": list(_notes(problem, model, earlier))}
    return Outcome(model, validated, tallies, facts, totals_file(job, model, totals, washout))


def _notes(problem: Problem, model: Model, earlier: EarlierRun | None) -> Iterator[str]:
    task = model.task
    if earlier is not None:
        new = "entities" if task.kind == "classify" else "rows"
        run = earlier.model.about["run"]
        scored = ", and is scored on those alone" if problem.job.holds_out else ""
        yield f"This run added each site's new {new} to run {run}{scored}."
    if all(np.abs(member.weights[problem.penalised > 0]).max() < _NO_WEIGHT for member in model.members):
        fallback = {
            "classify": "the same probabilities for every entity",
            "regress": "a constant",
            "forecast": "a regression on recent volatility"
            if task.predict == "volatility"
            else '"no change"',
        }
        yield f"Validation found nothing more to learn, so the model is {fallback[task.kind]}."


def pooled_baselines(federation: Federation, scaling: Scaling) -> dict[str, Member]:
    return _baselines(_idle(federation, scaling))


def _idle(federation: Federation, scaling: Scaling) -> Problem:
    return Problem(federation, scaling, idle_reservoir(len(scaling.center)))


def _baselines(idle: Problem) -> dict[str, Member]:
    task = idle.job.task
    fitted = fit_baselines(task, idle.scaling, idle.reservoir, idle.folds)
    members = [Member(idle.reservoir, weights) for weights, _ in fitted.values()]
    if task.kind == "classify":
        members = with_probabilities(idle, members, [fold_weights for _, fold_weights in fitted.values()])
    return dict(zip(fitted, members, strict=True))


def _calibrated(problem: Problem, fit: Fit, baselines: dict[str, Member], washout: int) -> Model:
    job, members, interval = problem.job, fit.members, None
    fold_weights = fit.fold_weights or [np.stack([each.weights] * job.validation.folds) for each in members]
    if job.task.kind == "classify" and not fit.gives_logits:
        members = tuple(with_probabilities(problem, members, fold_weights))
    elif job.task.kind == "forecast" and not fit.levels:
        counts = _histograms(problem, members, fold_weights)
        interval = fit_interval(np.array([each.share for each in members]) @ counts, job.task.coverage)
    warm_up = 0 if job.task.kind == "classify" else rows_to_settle(members, washout)
    if job.task.predict == "volatility":
        # Its running averages need time too.
        warm_up = max(warm_up, min(washout, MONTH))
    return Model(
        job.data,
        job.task,
        problem.scaling,
        members,
        baselines,
        levels=fit.levels,
        interval=interval,
        warm_up=warm_up,
    )


def with_probabilities(
    problem: Problem, members: Sequence[Member], fold_weights: Sequence[Floats]
) -> list[Member]:
    pairs = zip(members, _histograms(problem, members, fold_weights), strict=True)
    return [replace(member, calibration=fit_probabilities(counts)) for member, counts in pairs]


def _histograms(problem: Problem, members: Sequence[Member], fold_weights: Sequence[Floats]) -> Floats:
    readouts = tuple(
        FoldReadouts(features=Features.of(member.reservoir, problem.scaling), weights=weights)
        for member, weights in zip(members, fold_weights, strict=True)
    )
    return problem.histograms(readouts)
