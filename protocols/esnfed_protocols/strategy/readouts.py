"""Settings of the strategies that train a linear readout. Penalties and δ are in standardised units."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from esnfed_core.solvers.solution import MOST_ROUNDS
from esnfed_core.statistics.own_ridge import Epochs
from esnfed_core.tasks import Task
from esnfed_protocols.roster import NAME_PATTERN
from esnfed_protocols.strategy.base import StrategySettings

MAX_LEVELS = 25
Positive = Annotated[float, Field(gt=0)]
Rounds = Annotated[int, Field(strict=True, ge=1, le=100_000)]

_GRADIENTS = "In each round, sums of the loss and of its gradient."


class FromGrams(StrategySettings):
    """Strategies that need only sums of Grams, to which a later run can add."""

    resume: str | None = None  # the earlier run's folder
    forgetting: Annotated[float, Field(gt=0, le=1)] = 1.0  # the weight of all that came before
    # For each site, the run that it goes on from. The hub sets it.
    follows: dict[str, Annotated[str, Field(pattern=NAME_PATTERN)]] | None = None

    @model_validator(mode="after")
    def _refuse_without_resume(self) -> Self:
        if self.resume is None and (self.forgetting != 1 or self.follows is not None):
            raise ValueError(
                "only a resumed run has a past to forget or follow. Set resume to a run's folder."
            )
        return self


class Ridge(FromGrams):
    name: Literal["ridge"] = "ridge"


class Lasso(FromGrams):
    name: Literal["lasso"] = "lasso"
    l1: Positive | None = None

    @model_validator(mode="after")
    def _refuse_l2(self) -> Self:
        if self.l2 is not None:
            raise ValueError('lasso has no l2. Remove it, or set name = "elastic-net".')
        return self

    def unset_penalties(self) -> tuple[str, ...]:
        return ("l1",) if self.l1 is None else ()


class ElasticNet(FromGrams):
    name: Literal["elastic-net"] = "elastic-net"
    l1: Positive | None = None

    def unset_penalties(self) -> tuple[str, ...]:
        return (("l1",) if self.l1 is None else ()) + super().unset_penalties()


class _ByGradients(StrategySettings):
    rounds: Rounds = MOST_ROUNDS

    def check_fits(self, task: Task) -> None:
        if task.gives_probabilities:
            raise ValueError(f'{self.name} predicts numbers, not classes. Set strategy.name = "logistic".')
        if task.n_targets > 1:
            raise ValueError(f'{self.name} fits one horizon. Train a model for each, or use "ridge".')

    def discloses(self) -> list[str]:
        return [_GRADIENTS]


class Huber(_ByGradients):
    name: Literal["huber"] = "huber"
    l1: Annotated[float, Field(ge=0)] = 0.0
    delta: Annotated[float, Field(ge=1e-12, le=1e12)] | None = None  # None: from the residuals


class Quantile(_ByGradients):
    name: Literal["quantile"] = "quantile"
    levels: Annotated[tuple[float, ...], Field(min_length=1, max_length=MAX_LEVELS)] = (0.05, 0.5, 0.95)

    @field_validator("levels")
    @classmethod
    def _ascending(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        # Levels name the output columns, to six digits.
        if any(low >= high for low, high in pairwise([0, *sorted(float(f"{at:g}") for at in levels), 1])):
            raise ValueError(f"they must all differ and lie between 0 and 1, but are {list(levels)}.")
        return tuple(sorted(levels))

    def check_fits(self, task: Task) -> None:
        super().check_fits(task)
        if "coverage" in task.model_dump(exclude_defaults=True):
            raise ValueError("quantile takes its interval from strategy.levels. Remove task.coverage.")


class Logistic(_ByGradients):
    name: Literal["logistic"] = "logistic"
    l2: Positive | None = None  # without a penalty, classes that can be separated have no optimum

    def check_fits(self, task: Task) -> None:
        if not task.gives_probabilities:
            raise ValueError(f'logistic predicts classes, but task.kind is {task.kind!r}. Use "ridge".')


class FedAvg(StrategySettings):
    name: Literal["fedavg"] = "fedavg"
    rounds: Rounds = 30
    local_epochs: Epochs = 2
    preconditioned: bool = True
    learning_rate: Positive | None = None  # None: each site's longest safe step

    @model_validator(mode="after")
    def _refuse_idle_learning_rate(self) -> Self:
        if self.preconditioned and self.learning_rate is not None:
            raise ValueError("learning_rate is for plain FedAvg. Remove it, or set preconditioned = false.")
        return self

    def discloses(self) -> list[str]:
        return ["In each round, sums of locally trained weights, of errors and of their gradient."]


class Ensemble(StrategySettings):
    name: Literal["ensemble"] = "ensemble"

    def discloses(self) -> list[str]:
        return [
            "Each site's own readout, with one more for each validation fold, and its number of examples. "
            "These are not masked, and the model file holds every site's readout."
        ]

    def unsummed_queries(self) -> tuple[str, ...]:
        return ("member",)


READOUT_STRATEGIES: tuple[type[StrategySettings], ...] = (
    Ridge,
    Lasso,
    ElasticNet,
    Huber,
    Logistic,
    Quantile,
    FedAvg,
    Ensemble,
)
