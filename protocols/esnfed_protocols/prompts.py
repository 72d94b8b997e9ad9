"""FedResPrompt's queries: the split exchange, which is not summed, and the two sums around it."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from esnfed_core.data.study import Study
from esnfed_core.errors import Refusal
from esnfed_core.prompts import Controller
from esnfed_core.reservoir import Reservoir
from esnfed_core.scores.classes import ClassMetric
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Features, ModelQuery, Query
from esnfed_core.wire import Wire, WireArray, WireFloats
from esnfed_protocols.job import Job
from esnfed_protocols.strategy.prompt import FedResPrompt

MAX_WIDTH = 1 << 15
MAX_CONTROLLER_VALUES = 1 << 24
# Of the prompts in one message, or of their Jacobians.
MAX_EXCHANGED_VALUES = 1 << 26

Count = Annotated[int, Field(ge=0, lt=1 << 40)]


def settings_of(study: Study) -> FedResPrompt:
    if not isinstance(study, Job) or not isinstance(study.strategy, FedResPrompt):
        raise Refusal("prompts are only for jobs whose strategy is fedresprompt")
    return study.strategy


class Prompter(Wire):
    """All that turns a history into a prompt. The controller reads (z − center) / spread."""

    features: Features
    center: WireFloats
    spread: WireFloats
    readout: WireFloats
    projection: WireFloats
    mean_prompt: WireFloats

    @property
    def controller(self) -> Controller:
        return Controller(self.readout, self.projection, self.mean_prompt)

    def prompt_shape(self, study: Study) -> tuple[int, int]:
        """The job fixes every size but the width, so a hub cannot widen the bottleneck unseen."""
        settings, n_features = settings_of(study), self.features.width(study)
        bottleneck = settings.bottleneck or study.task.n_targets
        shape = (settings.tokens, self.mean_prompt.size // settings.tokens)
        found = [array.shape for array in (self.center, self.spread, *self.controller)]
        if found != [(n_features,), (n_features,), (n_features, bottleneck), (bottleneck, *shape), shape]:
            raise Refusal("the controller does not have the job's shape")
        too_large = shape[1] > MAX_WIDTH or sum(part.size for part in self.controller) > MAX_CONTROLLER_VALUES
        if too_large or not self.spread.min() > 0:
            raise Refusal("the controller is too large, or a feature has no spread")
        return shape


class Begin(Wire):
    """Start a round from the shared controller. Answered with the first batch's prompts."""

    name: Literal["begin"] = "begin"
    round: Count
    prompter: Prompter
    readout_step: Annotated[float, Field(ge=0)]
    prompt_step: Annotated[float, Field(ge=0)]


class Feedback(Wire):
    """The language model's answer to a batch. Answered with the next batch's prompts, if there is one."""

    name: Literal["feedback"] = "feedback"
    round: Count
    step: Count
    margins: WireArray  # (batch, outcomes − 1)
    gradients: WireArray  # (batch, outcomes − 1, tokens, width); if labels were sent, dL/dp itself


class HeldOut(Wire):
    """Answered with the prompts of some held-out examples, and how many there are in all."""

    name: Literal["held-out"] = "held-out"
    prompter: Prompter
    first: Count
    count: Count


class Verdicts(Wire):
    """The class logits of every held-out example, for the site to keep until they are tallied."""

    name: Literal["verdicts"] = "verdicts"
    trained: WireFloats
    warm_start: WireFloats


Turn = Annotated[Begin | Feedback | HeldOut | Verdicts, Field(discriminator="name")]


class SplitQuery(Query):
    summed: ClassVar[bool] = False
    with_labels: ClassVar[bool]
    turn: Turn

    def shapes(self, study: Study) -> Shapes:
        settings = settings_of(study)
        if settings.send_labels != self.with_labels:
            raise Refusal("the query and the job disagree on whether labels are sent")
        labels: Shapes = {"labels": (settings.batch,)} if self.with_labels else {}
        match self.turn:
            case Begin(prompter=prompter):
                return _prompts(settings.batch, prompter.prompt_shape(study)) | labels
            case Feedback(step=step, gradients=gradients) if step + 1 < settings.local_steps:
                return _prompts(settings.batch, gradients.shape[-2:]) | labels
            case HeldOut(prompter=prompter, count=count):
                return _prompts(count, prompter.prompt_shape(study)) | {"total": (1,)}
        return {}

    def reservoirs(self) -> list[Reservoir]:
        return self.turn.prompter.features.map.reservoirs if isinstance(self.turn, Begin | HeldOut) else []


class Prompts(SplitQuery):
    kind: Literal["prompts"] = "prompts"
    with_labels: ClassVar[bool] = False


class LabelledPrompts(SplitQuery):
    """A kind of its own, so that a policy can permit prompts and still forbid labels."""

    kind: Literal["labelled-prompts"] = "labelled-prompts"
    with_labels: ClassVar[bool] = True


class PromptAverage(Query):
    """How far a site's controller moved in a round, times its examples. All zero if it took no step."""

    kind: Literal["prompt-average"] = "prompt-average"
    round: Count
    size: Annotated[int, Field(ge=1, le=MAX_CONTROLLER_VALUES)]

    def shapes(self, study: Study) -> Shapes:
        return {"change": (self.size,), "examples": (1,), "rows": (1,), "loss": (1,), "steps": (1,)}


class PromptScores(ModelQuery):
    """Held-out tallies from the verdicts: against the baselines, and against the warm start."""

    kind: Literal["prompt-scores"] = "prompt-scores"

    def shapes(self, study: Study) -> Shapes:
        against_start = ClassMetric(study.task.n_targets).shapes(2)
        comparisons = {"baselines": self.model.tally_shapes, "warm_start": against_start}
        return {
            f"{comparison}.{name}": shape
            for comparison, shapes in comparisons.items()
            for name, shape in shapes.items()
        }


def _prompts(count: int, shape: tuple[int, ...]) -> Shapes:
    if len(shape) != 2 or count * shape[0] * shape[1] > MAX_EXCHANGED_VALUES:
        raise Refusal("the prompts asked for are too large, or not (tokens, width)")
    return {"prompts": (count, *shape)}


PromptQuery = Prompts | LabelledPrompts | PromptAverage | PromptScores
