"""The steps of a run: scale, tune, fit, calibrate, score on held-out data, refit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.baselines import fit_baselines, idle_reservoir
from esnfed_core.calibration import fit_interval, fit_probabilities
from esnfed_core.model import Member, Model
from esnfed_core.scaling import Scaling
from esnfed_core.warm_up import rows_to_settle
from esnfed_protocols.queries.base import Features
from esnfed_protocols.queries.statistics import Calibration, Evaluation, FoldReadouts
from esnfed_server.federation import Federation
from esnfed_server.moments import take_census
from esnfed_server.problem import Fit, Outcome, Problem
from esnfed_server.strategies import strategy_named
from esnfed_server.tuning import tune


def learn(federation: Federation, progress: Callable[[str], None]) -> Outcome:
    job = federation.job
    progress("Pooling moments for the scaling")
    census = take_census(federation)
    baselines = pooled_baselines(federation, census.scaling)
    problem, reservoir, trials = tune(federation, census.scaling, progress)

    progress(f"Training with {job.strategy.name}")
    strategy = strategy_named(job.strategy.name)
    fit = strategy(problem, job.validation.folds, None)
    model = validated = _calibrated(problem, fit, baselines, census.mean_washout)

    tallies = None
    if job.holds_out:
        progress("Scoring on held-out data")
        tallies = federation.sum(Evaluation(model_file=validated.to_bytes()))
    if job.refits:
        fit = strategy(problem, job.n_parts, fit)
        pairs = zip(fit.members, validated.members, strict=True)
        members = tuple(replace(new, calibration=old.calibration) for new, old in pairs)
        model = replace(validated, members=members, attachments=fit.attachments)
    facts = {
        "training_examples": census.examples,
        "reservoir": reservoir.chosen(),
        "trials": trials,
        "fit": fit.facts,
    }
    return Outcome(model, validated, tallies, facts)


def pooled_baselines(federation: Federation, scaling: Scaling) -> dict[str, Member]:
    task = federation.job.task
    idle = Problem(federation, scaling, idle_reservoir(len(scaling.center)))
    fitted = fit_baselines(task, scaling, idle.reservoir, idle.folds)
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
    return Model(
        job.data,
        job.task,
        problem.scaling,
        members,
        baselines,
        levels=fit.levels,
        interval=interval,
        warm_up=warm_up,
        attachments=fit.attachments,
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
    return problem.federation.sum(Calibration(readouts=readouts))["counts"]
