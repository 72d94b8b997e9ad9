"""A bank's own version of a shared model: tuned to its rows, or shifted to its long-run default rate."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.data.dataset import Dataset
from esnfed_core.errors import EsnfedError
from esnfed_core.models.readouts import Member, Readouts
from esnfed_core.solvers.tuning import Sample, tune
from esnfed_core.tasks.examples import Examples
from esnfed_core.tasks.probability import ProbabilityTask, pd_task

AnyModel = TypeVar("AnyModel", bound=Readouts)

# Tuning reads every event and a sample of the rest: so many for each event, and so many values of Z at most.
_OTHERS_FOR_AN_EVENT, _FEWEST_OTHERS, _MOST_VALUES = 30, 4000, 1 << 24
_FOLDS = 4
# As a share of the periods: how a bank differs from the rest drifts. Chosen on US companies up to 2011.
_HALF_LIFE = 0.2
_WIDEST_SHIFT = 40.0


def can_be_tuned(model: Readouts) -> bool:
    return pd_task(model.task) is not None and len(model.members) == 1 and not model.needs_link


def before_held_out(model: Readouts, dataset: Dataset) -> Flags:
    """What tuning may read. It needs only the first horizon's outcomes, which are known soonest."""
    examples, first = dataset.examples, model.about.get("held_out_from")
    if first is None or examples.periods is None:
        return dataset.training
    return np.asarray(examples.usable & (examples.periods + _task(model).repeats(model.data) <= first))


def tuned(model: AnyModel, dataset: Dataset, rows: Flags) -> AnyModel:
    """To these examples. The weights of a monotone input only scale."""
    task, (member,) = _task(model), model.members
    features, events = member.features, task.events(dataset.examples)
    rates = _sampling_rates(events, rows, _MOST_VALUES // features.n_features)
    examples = np.flatnonzero(np.random.default_rng(0).random(len(rates)) < rates)
    matrix = dataset.rows_of_z(features, examples)
    shared, free = _log_odds(task, member), task.signs(model.data, features)[:, 0] == 0
    folds, recency = _folds_and_recency(dataset.examples, examples)
    weights = recency / rates[examples] / task.repeats(model.data)
    found = tune(
        Sample(matrix, matrix @ shared[:, 0], events[examples].astype(np.float64), weights, folds), free
    )
    found.change[0] /= features.constant
    found = found if free.all() else found._replace(slope=max(found.slope, 0))
    return replace(
        model,
        members=(_with_log_odds(task, member, found.applied_to(shared)),),
        about={**model.about, "tuned": {"slope": found.slope, "l2": found.penalty}},
    )


def shifted(model: AnyModel, dataset: Dataset, rate: float) -> AnyModel:
    """One number is added to all log-odds, so that the mean PD of the data set's examples is `rate`."""
    from scipy.optimize import brentq

    task = _task(model)
    if not 0 < rate < 1:
        raise EsnfedError(f"The rate must lie between 0 and 1, but is {rate:g}. Write 2% as 0.02.")
    chosen = task.is_scored(dataset.examples)
    if not chosen.any():
        raise EsnfedError("Every row is in default, so there is no PD to shift. Give the performing names.")
    pairs = [(member, _log_odds(task, member)) for member in model.members]
    scores = [dataset.scores(member.features, each, chosen)[chosen] for member, each in pairs]

    def excess(shift: float) -> float:
        answers = [task.answer(task.from_log_odds(each + shift), None, model.scaling) for each in scores]
        return float(task.pds(np.tensordot([each.share for each in model.members], answers, 1)).mean()) - rate

    shift = brentq(excess, -_WIDEST_SHIFT, _WIDEST_SHIFT, xtol=1e-12)
    members = (
        _with_log_odds(task, member, each + np.eye(len(each), 1) * shift / member.features.constant)
        for member, each in pairs
    )
    about = {**model.about, "long_run": {"rate": rate, "before": excess(0) + rate, "shift": shift}}
    return replace(model, members=tuple(members), about=about)


def _task(model: Readouts) -> ProbabilityTask:
    task = pd_task(model.task)
    if task is None or model.needs_link:
        raise EsnfedError("This model has no PD to shift. Give a hazard model, or one of two classes.")
    return task


def _log_odds(task: ProbabilityTask, member: Member) -> Floats:
    return task.log_odds(member.weights, member.calibration, member.features.constant)


def _with_log_odds(task: ProbabilityTask, member: Member, weights: Floats) -> Member:
    return replace(member, weights=task.from_log_odds(weights), calibration=None)


def _folds_and_recency(examples: Examples, chosen: Integers) -> tuple[Integers, Floats]:
    """On a calendar, folds are blocks of time: the defaults of one period go together."""
    if examples.periods is None or not np.ptp(examples.periods[chosen]):
        return np.searchsorted(examples.example_offsets, chosen, "right") % _FOLDS, np.ones(len(chosen))
    # In ranks, so that a stray date changes nothing.
    distinct, places = np.unique(examples.periods[chosen], return_inverse=True)
    ends = np.quantile(places, np.arange(1, _FOLDS) / _FOLDS)
    return np.searchsorted(ends, places), 0.5 ** ((places.max() - places) / len(distinct) / _HALF_LIFE)


def _sampling_rates(events: Flags, training: Flags, most: int) -> Floats:
    """Each example's chance of being read."""
    n_events, n_others = max((events & training).sum(), 1), max((~events & training).sum(), 1)
    read = min(n_events, most // 2)
    others = min(max(_OTHERS_FOR_AN_EVENT * read, _FEWEST_OTHERS), most - read, n_others)
    return np.where(training, np.where(events, read / n_events, others / n_others), 0)
