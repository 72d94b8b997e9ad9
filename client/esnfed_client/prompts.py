"""A site's side of FedResPrompt. Whatever outlives a message is in `memory`."""

from dataclasses import dataclass

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Arrays, Floats, Integers
from esnfed_core.data.dataset import Dataset
from esnfed_core.errors import Refusal
from esnfed_core.prompts import Controller, adam_step, cross_entropy
from esnfed_core.scores.calibration import probabilities
from esnfed_core.scores.classes import ClassMetric
from esnfed_core.statistics.base import Answer, Query
from esnfed_protocols.prompts import (
    Begin,
    Feedback,
    HeldOut,
    PromptAverage,
    Prompter,
    PromptScores,
    SplitQuery,
    Verdicts,
    settings_of,
)


@dataclass
class _Round:
    """Views of arrays in memory, so changing one in place changes the memory."""

    number: Integers  # (1,), like the other counters
    step: Integers
    adam_steps: Integers  # this and `moments` carry over from round to round
    moments: Floats
    start: Floats
    step_sizes: Floats
    readout: Floats
    projection: Floats
    mean_prompt: Floats
    features: Floats  # (steps, batch, features)
    labels: Integers
    loss: Floats

    @classmethod
    def recall(cls, memory: Arrays) -> "_Round | None":
        arrays = stored.within("round", memory)
        return cls(**arrays) if arrays else None

    @property
    def controller(self) -> Controller:
        return Controller(self.readout, self.projection, self.mean_prompt)


def answer(query: Query, dataset: Dataset, memory: Arrays) -> Answer:
    if isinstance(query, SplitQuery):
        return _split(query, dataset, memory)
    if isinstance(query, PromptAverage):
        return _average(query, dataset, memory)
    assert isinstance(query, PromptScores)
    return _scores(query, dataset, memory)


def _split(query: SplitQuery, dataset: Dataset, memory: Arrays) -> Answer:
    match query.turn:
        case Begin() as turn:
            return _next_batch(_begin(turn, dataset, memory), query.with_labels)
        case Feedback() as turn:
            return _next_batch(_learn(turn, dataset, memory, query.with_labels), query.with_labels)
        case HeldOut() as turn:
            return _held_out_prompts(turn, dataset)
        case Verdicts() as turn:
            shape = (dataset.held_out.sum(), dataset.study.task.n_targets)
            if not turn.trained.shape == turn.warm_start.shape == shape:
                raise Refusal("the verdicts are not one row of logits for each held-out example")
            memory["verdicts"] = np.array([turn.trained, turn.warm_start])
            return {}


def _average(query: PromptAverage, dataset: Dataset, memory: Arrays) -> Answer:
    state = _Round.recall(memory)
    if state is None or state.number[0] != query.round or state.step[0] == 0:
        return query.zeros(dataset.study)
    if state.start.size != query.size:
        raise Refusal("the controller to average is not the one that was trained")
    training = dataset.training
    return {
        "change": training.sum() * (state.controller.flat() - state.start),
        "examples": np.array([training.sum()], np.float64),
        "rows": np.array([np.diff(dataset.examples.offsets)[training].sum()], np.float64),
        "loss": state.loss,
        "steps": state.step.astype(np.float64),
    }


def _scores(query: PromptScores, dataset: Dataset, memory: Arrays) -> Answer:
    study, model, held_out = dataset.study, query.model, dataset.held_out
    if model.task != study.task or not model.needs_link:
        raise Refusal("the model to evaluate does not fit the job")
    if "verdicts" not in memory:
        return query.zeros(study)
    verdicts = [probabilities(logits, None) for logits in memory["verdicts"]]
    own = np.zeros((len(held_out), study.task.n_targets))
    own[held_out] = verdicts[0]
    against_start = ClassMetric(study.task.n_targets).tally(verdicts, dataset.examples.targets[held_out])
    against_baselines = model.tally(dataset, held_out, model.contenders(dataset, held_out, lambda _: own))
    return stored.nested("baselines", against_baselines) | stored.nested("warm_start", against_start)


def _begin(turn: Begin, dataset: Dataset, memory: Arrays) -> _Round:
    settings, controller = settings_of(dataset.study), turn.prompter.controller
    if turn.round >= settings.rounds:
        raise Refusal("the job does not have this many rounds")
    per_round = settings.local_steps * settings.batch
    chosen = _deal(np.flatnonzero(dataset.training), turn.round * per_round, per_round)
    start, earlier = controller.flat(), _Round.recall(memory)
    if earlier is None or earlier.number[0] >= turn.round or earlier.start.size != start.size:
        adam_steps, moments = np.zeros(1, np.int64), np.zeros((2, start.size))
    else:
        adam_steps, moments = earlier.adam_steps, earlier.moments
    state = _Round(
        number=np.array([turn.round]),
        step=np.zeros(1, np.int64),
        adam_steps=adam_steps,
        moments=moments,
        start=start,
        step_sizes=np.array([turn.readout_step, turn.prompt_step, turn.prompt_step]),
        features=_features(turn.prompter, chosen, dataset).reshape(settings.local_steps, settings.batch, -1),
        labels=dataset.examples.targets[chosen].astype(np.int64).reshape(settings.local_steps, -1),
        loss=np.zeros(1),
        **{name: part.copy() for name, part in controller._asdict().items()},
    )
    memory.clear()
    memory.update(stored.nested("round", vars(state)))
    return state


def _learn(turn: Feedback, dataset: Dataset, memory: Arrays, labels_were_sent: bool) -> _Round:
    settings, state = settings_of(dataset.study), _Round.recall(memory)
    in_turn = state is not None and (state.number[0], state.step[0]) == (turn.round, turn.step)
    if state is None or not in_turn or turn.step >= settings.local_steps:
        raise Refusal("the feedback is not for the prompts that it last sent")
    margins = (settings.batch, dataset.study.task.n_targets - (settings.loss == "classes"))
    gradients = (*(margins[:1] if labels_were_sent else margins), *state.mean_prompt.shape)
    if (turn.margins.shape, turn.gradients.shape) != (margins, gradients):
        raise Refusal("the feedback does not have the shape of its prompts")

    targets = np.eye(dataset.study.task.n_targets)[state.labels[turn.step]]
    losses, residuals = cross_entropy(turn.margins.astype(np.float64), targets)
    by_prompt = turn.gradients if labels_were_sent else np.einsum("nc,nctd->ntd", residuals, turn.gradients)
    controller = state.controller
    gradient = controller.gradient(state.features[turn.step], by_prompt.astype(np.float64))
    state.adam_steps += 1
    direction = controller.refilled(adam_step(gradient.flat(), state.moments, state.adam_steps[0]))
    for part, size, move in zip(controller, state.step_sizes, direction, strict=True):
        part += size * move
    state.loss += losses.mean()
    state.step += 1
    return state


def _next_batch(state: _Round, with_labels: bool) -> Answer:
    step = state.step[0]
    if step == len(state.features):
        return {}
    prompts = {"prompts": state.controller.prompts(state.features[step])}
    return prompts | {"labels": state.labels[step].astype(np.float64)} if with_labels else prompts


def _held_out_prompts(turn: HeldOut, dataset: Dataset) -> Answer:
    held_out = np.flatnonzero(dataset.held_out)
    if turn.first + turn.count > len(held_out):
        raise Refusal("it has fewer held-out examples than were asked for")
    features = _features(turn.prompter, held_out[turn.first : turn.first + turn.count], dataset)
    return {"prompts": turn.prompter.controller.prompts(features), "total": np.array([float(len(held_out))])}


def _deal(examples: Integers, first: int, count: int) -> Integers:
    """A stretch of an endless series of shuffles. It needs no memory, so a restart does not disturb it."""
    passes = range(first // len(examples), (first + count - 1) // len(examples) + 1)
    shuffled = np.concatenate([np.random.default_rng(number).permutation(examples) for number in passes])
    return shuffled[first % len(examples) :][:count]


def _features(prompter: Prompter, chosen: Integers, dataset: Dataset) -> Floats:
    """Runs the reservoir over the chosen entities only, so that a batch costs a large site no more."""
    features = prompter.features.map
    if not len(chosen):
        return np.empty((0, features.n_features))
    return (features.sweep(dataset.piece(features, chosen).rows) - prompter.center) / prompter.spread
