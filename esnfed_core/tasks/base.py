"""What every task has."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol

import numpy as np
import polars as pl
from pydantic import Field

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.features.base import FeatureMap
from esnfed_core.features.echo_state import EchoState
from esnfed_core.features.scorecard_echo_state import ScorecardEchoState
from esnfed_core.forecast.intervals import pending_width
from esnfed_core.forecast.signals import blank_memory
from esnfed_core.preparation.recipe import Recipe
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.scores.metric import Metric, Tallies
from esnfed_core.settings import Settings
from esnfed_core.solvers.ridge import solve_ridge, validate_ridge
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tasks.examples import Examples, Memory
from esnfed_core.tasks.splits import ValidationSettings

Ranges = Mapping[str, tuple[float, float]]


class Trained(Protocol):
    """What a task needs to know of a model, to read its answers."""

    @property
    def data(self) -> DataSettings: ...
    @property
    def scaling(self) -> Scaling: ...
    @property
    def baselines(self) -> Mapping[str, object]: ...
    @property
    def levels(self) -> tuple[float, ...]: ...
    @property
    def interval(self) -> Floats | None: ...
    @property
    def warm_up(self) -> int: ...


class Readout(NamedTuple):
    weights: Floats
    fold_weights: Floats  # for the last folds, each fitted without its fold


class Wording(NamedTuple):
    title: str
    loss: str
    examples: str
    constant: str  # the name of a model that reads no input
    shrunk: str  # what is left of a model when validation finds nothing to learn


class Task(Settings):
    """A job's [task] table, and all that follows from it: what is predicted, from what, and how it is judged.

    On its way in, a panel becomes `examples`, which are `split` into parts, and whose targets are `encode`d
    as the matrix Y that Z · weights should match. On its way out, that product becomes an `answer`, which
    is `tally`-ed against the truth or written as `outputs`. No other code asks which kind of task it has.
    """

    kind: str
    washout: Annotated[int, Field(ge=0)] | None = None

    # Keys that the hub may fill in from the sites' data, where the job leaves them out.
    open_keys: ClassVar[tuple[str, ...]] = ()
    # Whether the target's own past is an input, so that scoring needs its column.
    reads_target: ClassVar[bool] = False
    # Whether scoring looks at that column if it is there.
    heeds_target: ClassVar[bool] = False
    gives_probabilities: ClassVar[bool] = False
    # The only strategies that can serve it, of which the first is its default. Empty: any that say they can.
    strategies: ClassVar[tuple[str, ...]] = ()

    @property
    def forward(self) -> bool:
        """Validate each fold from earlier ones only, and shrink to zero unless clearly better."""
        return False

    @property
    def sizes_may_differ(self) -> bool:
        """Whether it is meant for histories of any size, whose inputs may be as small as they are."""
        return False

    @property
    def labels(self) -> tuple[int | str, ...] | None:
        """What the target's column may hold, if not any number."""
        return None

    @property
    def pooling(self) -> str | None:
        """How a history becomes one example. None if each of its rows is one."""
        return None

    @property
    def per_entity(self) -> bool:
        return self.pooling is not None

    @property
    def n_targets(self) -> int:
        return 1

    @property
    def target_rows(self) -> tuple[int, int]:
        """The first and the last row that an example's target is made from, counted from its own."""
        return 0, 0

    @property
    def least_warm_up(self) -> int:
        """The rows that its own signals need before they can be trusted."""
        return 0

    @property
    @abstractmethod
    def wording(self) -> Wording: ...

    def check_fits(self, data: DataSettings) -> None:
        """Raise ValueError if the columns do not suit the task."""
        if not data.columns:
            raise ValueError("data.inputs is missing. List the columns to predict from.")
        if data.target in data.columns:
            raise ValueError(
                f"the target {data.target!r} is among data.inputs, so the model would be told the answer. "
                'Remove it, or set task.kind = "forecast" to predict its later values.'
            )

    def check_validation(self, data: DataSettings, validation: ValidationSettings, *, private: bool) -> None:
        """Likewise for the way in which the job is judged."""
        if validation.first is not None:
            raise ValueError(
                f"validation.from is for hazard jobs, but kind is {self.kind!r}. Use data.held_out."
            )

    def settled(self, data: DataSettings, panel: Panel, *, private: bool) -> DataSettings:
        """With what a job may leave to a site's rows. In a private run, only the table's form may count."""
        return data

    def for_units(self) -> "Task":
        """The same, but such that no entity's rows bear on another's examples."""
        return self

    def for_new_data(self, warm_up: int) -> "Task":
        """Only the rows that warm a model up go unscored."""
        return self.model_copy(update={"washout": warm_up})

    def input_names(self, data: DataSettings) -> list[str]:
        """What a feature map is given, in order."""
        return list(data.columns)

    def bounds(self, data: DataSettings, ranges: Ranges) -> list[tuple[float, float]]:
        """Of each of those and then of the target, from public ranges of the table's columns."""
        return [*(ranges[name] for name in data.columns), (0, 1) if self.labels else ranges[data.target]]

    @abstractmethod
    def reservoir_defaults(self, *, private: bool, short: bool = False) -> dict[str, Any]:
        """For the [reservoir] keys that a job leaves out. Lists are searched, which costs a private run."""

    def recipe(self, data: DataSettings) -> Recipe:
        return Recipe()

    def features(
        self, scaling: Scaling, reservoir: ReservoirSettings, unheard: tuple[int, ...] = ()
    ) -> FeatureMap:
        """No node hears the inputs in `unheard`."""
        if scaling.cuts is not None:
            return ScorecardEchoState.of(scaling, self.pooling, reservoir, unheard)
        heard = np.array([column.source not in unheard for column in scaling.columns], np.float64)
        return EchoState(scaling, self.pooling, reservoir.build(scaling.width, heard if unheard else None))

    def challenger(self, features: FeatureMap) -> FeatureMap:
        """What the baselines see."""
        return features.without_nodes()

    @abstractmethod
    def examples(self, panel: Panel, data: DataSettings, memory: Memory | None) -> Examples: ...

    def blank_signals(self, data: DataSettings, n_entities: int) -> Floats:
        """`Memory.signals` of entities that have had no rows."""
        return blank_memory(n_entities)

    @property
    def n_pending(self) -> int:
        """The width of `Memory.pending`."""
        return pending_width([1])

    def washouts(self, lengths: Integers) -> Integers:
        """How many of each history's first rows only warm the reservoir up."""
        return np.minimum(lengths // 10, 100) if self.washout is None else np.full_like(lengths, self.washout)

    @abstractmethod
    def split(
        self, panel: Panel, examples: Examples, validation: ValidationSettings, min_rows: int
    ) -> Integers:
        """Each example's part."""

    def split_at(self, examples: Examples, parts: Integers, first: int, n_folds: int) -> Integers:
        """The parts if periods from `first` on are held out instead, and no training target reaches them."""
        raise NotImplementedError

    def target_scaling(self, mean: float, spread: float) -> tuple[float, float]:
        return 0.0, 1.0

    @abstractmethod
    def encode(self, targets: Floats, scaling: Scaling) -> Floats: ...

    def penalised(self, features: FeatureMap) -> Floats:
        """1 where the penalty acts. What it leaves free is what a model with no signal shrinks to."""
        return np.array([column.role != "constant" for column in features.columns], np.float64)

    def signs(self, data: DataSettings, features: FeatureMap) -> Floats:
        """A column with 1 where a weight may only raise the score, −1 where it may only lower it, or 0."""
        return np.zeros((features.n_features, 1))

    def baselines(self, features: FeatureMap, folds: Floats) -> dict[str, Readout]:
        """The obvious alternatives, from the folds' Grams under a map that has no nodes."""
        return {"Linear model": self.ridge(features, folds)}

    def ridge(self, features: FeatureMap, folds: Floats, l2: float | None = None) -> Readout:
        penalised = self.penalised(features)
        choice = validate_ridge(folds, penalised, self.forward, l2)
        return Readout(solve_ridge(folds.sum(axis=0), penalised, choice.penalty), choice.fold_weights)

    @property
    def histogram_shape(self) -> tuple[int, ...] | None:
        """Of the out-of-fold scores from which it is calibrated. None if it needs no calibration."""
        return None

    def histogram(self, scores: Floats, examples: Examples, chosen: Integers, scaling: Scaling) -> Floats:
        raise NotImplementedError

    def calibration(self, counts: Floats) -> Floats | None:
        """A readout's, from its histogram."""
        return None

    def interval(self, counts: Floats) -> Floats | None:
        """A model's, from the mean of its readouts' histograms."""
        return None

    def gaussian_interval(self, spread: float, error_ratio: float) -> Floats | None:
        """For want of a histogram: from the target's spread, and the share of its square that is left."""
        return None

    @abstractmethod
    def answer(self, scores: Floats, calibration: Floats | None, scaling: Scaling) -> Floats:
        """One readout's, in a form that an ensemble can average."""

    @abstractmethod
    def metric(self, model: Trained) -> Metric: ...

    @abstractmethod
    def tally(self, model: Trained, examples: Examples, chosen: Flags, answers: Sequence[Floats]) -> Tallies:
        """`answers` are the model's and then each baseline's, for every example, or at least the chosen."""

    def is_scored(self, examples: Examples) -> Flags:
        """The examples that `predict` writes."""
        return np.ones(len(examples.targets), np.bool_)

    @abstractmethod
    def outputs(
        self, model: Trained, examples: Examples, answers: Floats, memory: Memory | None
    ) -> dict[str, pl.Series]:
        """The columns that `predict` writes."""
