"""Settings of FedResPrompt."""

from typing import Annotated, Literal

from pydantic import Field

from esnfed_core.tasks import Task
from esnfed_protocols.strategy.base import StrategySettings

# Keeping labels at the sites takes one backward pass for each class.
MAX_CLASSES = 62
MAX_TOKENS = 64
MAX_BOTTLENECK = 256
MAX_BATCH = 1024


class FedResPrompt(StrategySettings):
    """`l2` is the penalty of the ridge readout that it starts from."""

    name: Literal["fedresprompt"] = "fedresprompt"
    model: Annotated[str, Field(min_length=1)] = "Qwen/Qwen2.5-0.5B"
    class_words: tuple[str, ...] | None = None  # None: letters
    loss: Literal["classes", "vocabulary"] = "classes"
    send_labels: bool = False
    tokens: Annotated[int, Field(ge=1, le=MAX_TOKENS)] = 1
    bottleneck: Annotated[int, Field(ge=2, le=MAX_BOTTLENECK)] | None = None  # None: one per class
    rounds: Annotated[int, Field(ge=1, le=10_000)] = 15
    local_steps: Annotated[int, Field(ge=1, le=100)] = 2
    batch: Annotated[int, Field(ge=1, le=MAX_BATCH)] = 32
    step_size: Annotated[float, Field(gt=0, le=1)] = 0.015
    patience: Annotated[float, Field(gt=0)] = 30  # seconds, after which a round goes on without a site

    def check_fits(self, task: Task) -> None:
        n_classes = task.n_targets
        if not task.per_entity:
            raise ValueError(f"fedresprompt only classifies, but task.kind is {task.kind!r}. Use ridge.")
        if n_classes > MAX_CLASSES:
            raise ValueError(f"fedresprompt takes up to {MAX_CLASSES} classes, not {n_classes}. Use ridge.")
        if self.class_words is not None and len(self.class_words) != n_classes:
            raise ValueError(f"strategy.class_words must hold one word for each of the {n_classes} classes.")
        if (self.bottleneck or n_classes) < n_classes:
            raise ValueError(f"strategy.bottleneck must be at least {n_classes}, the number of classes.")

    def discloses(self) -> list[str]:
        return [
            "A soft prompt for each training example used and each held-out example, unmasked. It shows the "
            "hub that example's scores, and a hub that misuses the exchange can read its reservoir state.",
            "The label of each training example used, unmasked."
            if self.send_labels
            else "Labels are not sent, but a hub that tries can work them out from how the controller moves.",
        ]

    def unsummed_queries(self) -> tuple[str, ...]:
        return ("labelled-prompts",) if self.send_labels else ("prompts",)
