"""A site's side of FedResPrompt. Whatever outlives a message is in the workspace's memory."""

from dataclasses import dataclass

import numpy as np

from esnfed_client.answers.base import Answer, answer, zeros
from esnfed_client.workspace import Workspace
from esnfed_core import stored
from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.errors import Refusal
from esnfed_core.learning.calibration import probabilities
from esnfed_core.models.evaluation import tally_classes, tally_model
from esnfed_core.prompts import Controller, adam_step, cross_entropy
from esnfed_protocols.queries.base import Features
from esnfed_protocols.queries.prompts import (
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
    def recall(cls, workspace: Workspace) -> "_Round | None":
        arrays = stored.within("round", workspace.memory)
        return cls(**arrays) if arrays else None

    @property
    def controller(self) -> Controller:
        return Controller(self.readout, self.projection, self.mean_prompt)


@answer.register
def _split(query: SplitQuery, workspace: Workspace) -> Answer:
    match query.turn:
        case Begin() as turn:
            return _next_batch(_begin(turn, workspace), query.with_labels)
        case Feedback() as turn:
            return _next_batch(_learn(turn, workspace, query.with_labels), query.with_labels)
        case HeldOut() as turn:
            return _held_out_prompts(turn, workspace)
        case Verdicts() as turn:
            shape = (workspace.held_out.sum(), workspace.job.task.n_targets)
            if not turn.trained.shape == turn.warm_start.shape == shape:
                raise Refusal("the verdicts are not one row of logits for each held-out example")
            workspace.memory["verdicts"] = np.array([turn.trained, turn.warm_start])
            return {}


@answer.register
def _average(query: PromptAverage, workspace: Workspace) -> Answer:
    state = _Round.recall(workspace)
    if state is None or state.number[0] != query.round or state.step[0] == 0:
        return zeros(query, workspace)
    if state.start.size != query.size:
        raise Refusal("the controller to average is not the one that was trained")
    training = _training(workspace)
    return {
        "change": training.sum() * (state.controller.flat() - state.start),
        "examples": np.array([training.sum()], np.float64),
        "rows": np.array([np.diff(workspace.examples.offsets)[training].sum()], np.float64),
        "loss": state.loss,
        "steps": state.step.astype(np.float64),
    }


@answer.register
def _scores(query: PromptScores, workspace: Workspace) -> Answer:
    job, model, held_out = workspace.job, query.model, workspace.held_out
    if model.task != job.task or not model.needs_link:
        raise Refusal("the model to evaluate does not fit the job")
    if "verdicts" not in workspace.memory:
        return zeros(query, workspace)
    trained, warm_start = (probabilities(logits, None) for logits in workspace.memory["verdicts"])
    against_baselines = tally_model(
        model,
        workspace.examples,
        held_out,
        lambda reservoir: workspace.design(Features.of(reservoir, model.scaling)),
        link=lambda _: trained,
    )
    against_start = tally_classes(job.task, [trained, warm_start], workspace.examples.targets[held_out])
    return stored.nested("baselines", against_baselines) | stored.nested("warm_start", against_start)


def _begin(turn: Begin, workspace: Workspace) -> _Round:
    settings, controller = settings_of(workspace.job), turn.prompter.controller
    if turn.round >= settings.rounds:
        raise Refusal("the job does not have this many rounds")
    per_round = settings.local_steps * settings.batch
    chosen = _deal(np.flatnonzero(_training(workspace)), turn.round * per_round, per_round)
    start, earlier = controller.flat(), _Round.recall(workspace)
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
        features=_features(turn.prompter, chosen, workspace).reshape(
            settings.local_steps, settings.batch, -1
        ),
        labels=workspace.examples.targets[chosen].astype(np.int64).reshape(settings.local_steps, -1),
        loss=np.zeros(1),
        **{name: part.copy() for name, part in controller._asdict().items()},
    )
    workspace.memory = stored.nested("round", vars(state))
    return state


def _learn(turn: Feedback, workspace: Workspace, labels_were_sent: bool) -> _Round:
    settings, state = settings_of(workspace.job), _Round.recall(workspace)
    in_turn = state is not None and (state.number[0], state.step[0]) == (turn.round, turn.step)
    if state is None or not in_turn or turn.step >= settings.local_steps:
        raise Refusal("the feedback is not for the prompts that it last sent")
    margins = (settings.batch, workspace.job.task.n_targets - (settings.loss == "classes"))
    slopes = (*(margins[:1] if labels_were_sent else margins), *state.mean_prompt.shape)
    if (turn.margins.shape, turn.slopes.shape) != (margins, slopes):
        raise Refusal("the feedback does not have the shape of its prompts")

    targets = np.eye(workspace.job.task.n_targets)[state.labels[turn.step]]
    losses, residuals = cross_entropy(turn.margins.astype(np.float64), targets)
    by_prompt = turn.slopes if labels_were_sent else np.einsum("nc,nctd->ntd", residuals, turn.slopes)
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


def _held_out_prompts(turn: HeldOut, workspace: Workspace) -> Answer:
    held_out = np.flatnonzero(workspace.held_out)
    if turn.first + turn.count > len(held_out):
        raise Refusal("it has fewer held-out examples than were asked for")
    features = _features(turn.prompter, held_out[turn.first : turn.first + turn.count], workspace)
    return {"prompts": turn.prompter.controller.prompts(features), "total": np.array([float(len(held_out))])}


def _deal(examples: Integers, first: int, count: int) -> Integers:
    """A stretch of an endless series of shuffles. It needs no memory, so a restart does not disturb it."""
    passes = range(first // len(examples), (first + count - 1) // len(examples) + 1)
    shuffled = np.concatenate([np.random.default_rng(number).permutation(examples) for number in passes])
    return shuffled[first % len(examples) :][:count]


def _features(prompter: Prompter, chosen: Integers, workspace: Workspace) -> Floats:
    """Runs the reservoir over the chosen entities only, so that a batch costs a large site no more."""
    design = workspace.design(prompter.features)
    if not len(chosen):
        return np.empty((0, design.n_features))
    return (design.pooled(chosen) - prompter.center) / prompter.spread


def _training(workspace: Workspace) -> Flags:
    return (workspace.parts >= 0) & ~workspace.held_out
