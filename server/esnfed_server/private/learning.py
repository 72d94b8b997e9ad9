"""The steps of a private run: survey, fit, check against the baseline, score on held-out units."""

import math
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from esnfed_core.arrays import Arrays
from esnfed_core.learning.examples import input_names, washouts
from esnfed_core.learning.scaling import Scaling
from esnfed_core.models.model import Member, Model
from esnfed_core.models.warm_up import rows_to_settle
from esnfed_core.reservoir import Reservoir
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_protocols.job import Job
from esnfed_protocols.privacy.mechanism import sharers
from esnfed_protocols.queries.private import check_bounded
from esnfed_protocols.strategy.readouts import FedAvg
from esnfed_server.continual import EarlierRun, totals_file
from esnfed_server.federation.federation import Federation, Progress
from esnfed_server.private.asking import CHECK_SHARE, GRAM_SHARE, TUNING_SHARE, Asker
from esnfed_server.private.checking import calibrated, error_ratio
from esnfed_server.private.fitting import ROUNDS, descend, fit_gram
from esnfed_server.private.penalties import full_gram, penalised_readout
from esnfed_server.private.scores import held_out_scores
from esnfed_server.private.subspace import affordable_directions, constant_readout, find_subspace
from esnfed_server.private.survey import Survey, choose_scaling, take_survey
from esnfed_server.problem import Outcome
from esnfed_server.tuning import searched_settings

# Nothing is searched by default, because a search costs budget. To classify, each node bends one input:
# that packs what matters into fewer directions.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "classify": {
        "size": 100,
        "inputs_per_node": 1,
        "spectral_radius": 0.2,
        "leaking_rate": 0.8,
        "input_scaling": 1.8,
        "bias_scaling": 1.5,
    },
    "regress": {"size": 200, "leaking_rate": 1.0, "input_scaling": 0.02},
    "forecast": {"size": 100, "spectral_radius": 0.7, "leaking_rate": 1.0, "input_scaling": 0.1},
    "short histories": {"size": 100, "spectral_radius": 0.6, "leaking_rate": 1.0, "input_scaling": 0.3},
}
_LONGEST_WARM_UP = 200


@dataclass(frozen=True)
class _Learnt:
    member: Member | None = None  # None if nothing stood out from the noise
    facts: dict[str, Any] = field(default_factory=lambda: {"rounds": 0, "directions": 0})
    totals: Arrays = field(default_factory=dict)
    error_ratio: float = 1.0


def learn(federation: Federation, progress: Progress) -> Outcome:
    job, asker = federation.job, Asker(federation)
    earlier = EarlierRun.of(job)
    past = earlier if earlier and earlier.totals else None
    # The first answer costs a site the whole budget, so a reservoir that will not do must fail before it.
    n_inputs = len(input_names(job.data, job.task))
    for option in job.reservoir.candidates(_DEFAULTS[job.task.kind]):
        check_bounded(option.build(n_inputs), n_inputs)
    progress("Surveying the columns within their ranges")
    survey = take_survey(asker)
    trials: list[dict[str, Any]] = []
    if past:
        scaling, reservoir = past.model.scaling, past.model.members[0].reservoir
        chosen = past.model.about["reservoir"]
    else:
        scaling = choose_scaling(survey, job)
        settings, trials = _tune(asker, survey, scaling, progress)
        reservoir, chosen = settings.build(len(scaling.center)), settings.chosen()

    progress(f"Training with {job.strategy.name} at ε = {job.privacy.epsilon:g}")
    learnt = _fit(asker, survey, scaling, reservoir, past)
    name, baseline = _baseline(job, survey, reservoir)
    member, notes = learnt.member or (past.model.members[0] if past else baseline), []
    if learnt.member is None:
        notes.append(
            f"At ε = {job.privacy.epsilon:g} nothing that was learnt stood out from the noise, so this model "
            f"is {'the resumed one' if past else f'the baseline, “{name}”'}. Bring more data, or raise ε."
        )
    if earlier:
        notes.append("This run resumes another. For a unit that was in both, their two budgets add up.")
    model = Model(job.data, job.task, scaling, (member,), {name: baseline})
    if job.task.kind != "classify":
        model = _for_rows(model, survey, learnt.error_ratio)

    metrics = None
    if job.holds_out:
        progress("Scoring on held-out data")
        metrics = held_out_scores(asker, survey, model, learnt.error_ratio)
        notes.append(_on_scores(job, metrics))
    facts = {
        "training_examples": round(survey.n_units * (1 if job.task.kind == "classify" else survey.n_rows)),
        "reservoir": chosen,
        "trials": trials,
        "fit": learnt.facts | {"fell_back": learnt.member is None},
        "metrics": metrics,
        "notes": notes,
        "privacy": _guarantee(asker),
    }
    totals = past.totals if past and learnt.member is None else learnt.totals
    return Outcome(model, model, None, facts, totals_file(job, model, totals, model.warm_up))


def _tune(
    asker: Asker, survey: Survey, scaling: Scaling, progress: Progress
) -> tuple[ReservoirSettings, list[dict[str, Any]]]:
    task = asker.job.task
    kind = "short histories" if survey.is_short and task.kind != "classify" else task.kind
    options = asker.job.reservoir.candidates(_DEFAULTS[kind])
    share = TUNING_SHARE / len(options)
    # A Gram alone resolves fewer directions than it does with gradients.
    n_directions = affordable_directions(task, survey, asker.deviation(share)) // 2
    if len(options) == 1 or not n_directions:
        return options[0], []
    searched = searched_settings(options)
    trials: list[dict[str, Any]] = []
    for at, option in enumerate(options):
        progress(f"Trying reservoir {at + 1} of {len(options)}")
        subspace = find_subspace(task, survey, scaling, option.build(len(scaling.center)), n_directions)
        error = fit_gram(asker, survey, subspace, share).error
        trials.append(searched[at] | {"error": error})
    return options[int(np.argmin([trial["error"] for trial in trials]))], trials


def _fit(
    asker: Asker, survey: Survey, scaling: Scaling, reservoir: Reservoir, past: EarlierRun | None
) -> _Learnt:
    job = asker.job
    n_directions = affordable_directions(job.task, survey, asker.deviation(GRAM_SHARE))
    if not n_directions:
        return _Learnt()
    subspace = find_subspace(job.task, survey, scaling, reservoir, n_directions)
    rounds = getattr(job.strategy, "rounds", ROUNDS)
    rounds = rounds if isinstance(job.strategy, FedAvg) else min(rounds, ROUNDS)
    estimate = fit_gram(asker, survey, subspace, GRAM_SHARE)
    estimate = descend(asker, survey, estimate, asker.left - CHECK_SHARE, rounds)
    gram = full_gram(estimate) + (past.totals["gram"] if past else 0)
    weights, penalties = penalised_readout(job, estimate, gram, resumed=past is not None)
    facts = {"rounds": rounds, "directions": len(estimate.weights) - 1, **penalties}
    if "l1" in penalties:
        facts["weights_in_use"] = int(np.count_nonzero(weights))

    member, ratio = Member(reservoir, weights), None
    if job.task.kind == "classify":
        checked = calibrated(asker, survey, estimate, member)
    else:
        ratio = error_ratio(asker, survey, estimate, member)
        checked = None if ratio is None else member
    return _Learnt(checked, facts, {"gram": gram} if checked else {}, ratio or 1.0)


def _baseline(job: Job, survey: Survey, reservoir: Reservoir) -> tuple[str, Member]:
    task, constant = job.task, constant_readout(job.task, reservoir)
    if task.kind != "classify":
        name = "Mean" if task.kind == "regress" else "EWMA" if task.predict == "volatility" else "No change"
        return name, Member(reservoir, 0 * constant)
    # A class that the noise hid is rare, not impossible.
    rates = survey.target.shares + survey.target.trim / 4 * (survey.target.shares == 0)
    rates /= rates.sum()
    as_they_are = np.array([np.ones(len(rates)), np.zeros(len(rates))])
    return "Base rate", Member(reservoir, constant * np.log(rates / (1 - rates)), as_they_are)


def _for_rows(model: Model, survey: Survey, error_ratio: float) -> Model:
    """A forecast's interval starts as that of Gaussian errors. It adapts as outcomes come in."""
    task = model.task
    lengths = np.array([round(survey.n_rows)])
    washout = _LONGEST_WARM_UP if survey.blocks else int(washouts(task, lengths)[0])
    model = replace(model, warm_up=rows_to_settle(model.members, washout))
    if task.kind != "forecast":
        return model
    spread = survey.target.spread() if task.predict == "volatility" else math.sqrt(task.horizon)
    reach = NormalDist().inv_cdf((1 + task.coverage) / 2) * spread * math.sqrt(error_ratio)
    return replace(model, interval=np.array([-reach, reach]))


def _on_scores(job: Job, metrics: dict[str, Any] | None) -> str:
    if metrics is None:
        return "Too few units were held out for their scores to stand out from the noise."
    noisy = "Counts and scores carry privacy noise, which their intervals allow for."
    if job.task.kind == "classify":
        return noisy
    return f"{noisy} Each unit's error is capped, so rare large errors are understated."


def _guarantee(asker: Asker) -> dict[str, Any]:
    job, privacy, n_sites = asker.job, asker.job.privacy, len(asker.federation.sites)
    n_sharers = sharers(n_sites, masked=privacy.secure_aggregation)
    unit = "one observation of a site's series"
    if job.data.entity is not None:
        unit = f"one entity's whole history at one site (one value of “{job.data.entity}”)"
    trust = "Each site added all the noise that it needs."
    if n_sharers > 1:
        trust = (
            f"Sites shared the noise. The guarantee holds while each total includes {n_sharers} sites "
            "that keep their noise from the hub."
        )
    return {
        "secure_aggregation": privacy.secure_aggregation,
        "epsilon": privacy.epsilon,
        "delta": privacy.delta,
        "unit": unit,
        "rho": privacy.rho,
        "shares": {name: round(share, 4) for name, share in asker.shares.items()},
        "disclosed": [trust],
    }
