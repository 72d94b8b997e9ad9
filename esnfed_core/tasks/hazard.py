"""The probability of default within each horizon, at every period in which an entity is not in default.

Horizons h₁ < h₂ < … cut the future into windows. The readout gives the log-odds of qₖ, a default in
(hₖ₋₁, hₖ] given none before, and

    PD(hₖ) = 1 − (1 − q₁)(1 − q₂)…(1 − qₖ)

so a longer horizon never has a lower PD. A window that ends after the last observed period is unknown, for
defaulters and survivors alike. An entity whose rows stop sooner has left without default, and a cured one is
an example again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field, StrictInt, field_validator

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.errors import Refusal
from esnfed_core.features.scorecard_echo_state import RESERVOIR_DEFAULTS
from esnfed_core.preparation.recipe import Recipe
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.scores.classes import ClassMetric
from esnfed_core.scores.metric import Tallies
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tasks.base import Task, Trained, Wording
from esnfed_core.tasks.examples import Examples, Memory
from esnfed_core.tasks.periods import (
    PER_YEAR,
    Moment,
    last_observed,
    period_shown_by,
    periods_of,
    periods_within,
    spells_a_date,
    spells_a_time,
)
from esnfed_core.tasks.probability import ProbabilityTask
from esnfed_core.tasks.splits import UNUSED, ValidationSettings, split_by_entity

MAX_HORIZONS = 120
Horizons = Annotated[
    tuple[Annotated[StrictInt, Field(ge=1, le=100_000)], ...], Field(min_length=1, max_length=MAX_HORIZONS)
]


@dataclass(frozen=True, kw_only=True)
class Exposures(Examples):
    """A target counts the known windows that were survived, and a half more if the next held a default."""

    periods: Integers = field()
    waits: Floats  # periods until the entity's next default; infinite if there is none
    in_default: Flags
    horizons: Integers
    observed_until: int  # the last period whose outcomes are known

    @property
    def default_soon(self) -> Flags:
        """Within the longest horizon, as far as is known."""
        soon: Flags = (self.waits <= self.horizons[-1]) & (self.periods + self.waits <= self.observed_until)
        return soon

    def counts(self) -> dict[str, int]:
        """A default counts once, however many examples see it coming. The "longest" know every horizon."""
        usable, entities = self.usable, np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
        defaulters = usable & self.default_soon
        defaults = pl.DataFrame([entities[defaulters], (self.periods + self.waits)[defaulters]])
        return {
            "names": pl.Series(entities[usable]).n_unique(),
            "examples": int(usable.sum()),
            "longest": int((usable & (self.periods + self.horizons[-1] <= self.observed_until)).sum()),
            "defaults": defaults.n_unique(),
            "defaulters": len(defaults),
        }

    def defaults_within(self, horizon: int) -> Floats:
        """1, 0, or NaN where that is not known."""
        return np.where(
            self.usable & (self.periods + horizon <= self.observed_until), self.waits <= horizon, np.nan
        )


class Hazard(ProbabilityTask):
    kind: Literal["hazard"]
    horizons: Horizons | None = None  # None: a year on a calendar, and otherwise one period
    event: Literal["now", "next"] = "now"
    until: Moment | None = None

    strategies: ClassVar[tuple[str, ...]] = ("logistic",)
    heeds_target: ClassVar[bool] = True
    infers_the_end: ClassVar[bool] = True

    @field_validator("horizons")
    @classmethod
    def _ascending(cls, horizons: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if horizons and any(low == high for low, high in pairwise(sorted(horizons))):
            raise ValueError(f"they must all differ, but are {list(horizons)}.")
        return horizons and tuple(sorted(horizons))

    @field_validator("washout")
    @classmethod
    def _refuse_a_washout(cls, washout: int | None) -> int | None:
        if washout:
            raise ValueError(
                "it is not for hazard jobs, which score an entity from its first row. Remove it."
            )
        return washout

    @property
    def labels(self) -> tuple[int, ...]:
        return 0, 1

    @property
    def n_targets(self) -> int:
        return len(self.horizons) if self.horizons else 1

    @property
    def wording(self) -> Wording:
        return Wording("Probability of default", "Brier score", "exposures", "Base rate", "the base rate")

    def horizons_on(self, data: DataSettings) -> tuple[int, ...]:
        return self.horizons or (PER_YEAR[data.period] if data.period else 1,)

    def check_fits(self, data: DataSettings) -> None:
        if data.entity is None or data.time is None:
            raise ValueError("a hazard job follows entities through time. Set data.entity and data.time.")
        super().check_fits(data)

    def check_validation(self, data: DataSettings, validation: ValidationSettings, *, private: bool) -> None:
        if validation.first is not None and (data.held_out is not None or not validation.holdout):
            raise ValueError(
                "validation.from says what to hold out. Remove it, or data.held_out and holdout = 0."
            )
        if not private:
            return
        if self.until is None:
            raise ValueError(
                "a private run cannot tell from the rows where they end. Set task.until to the last period."
            )
        if data.period is None and spells_a_date(self.until):
            raise ValueError(
                'a private run cannot tell the period from the rows. Set data.period, as in "month".'
            )

    def settled(self, data: DataSettings, panel: Panel, *, private: bool) -> DataSettings:
        if data.period is None and not private:
            data = data.model_copy(update={"period": period_shown_by(panel)})
        if self.until is not None and panel.times.dtype.is_temporal() and not spells_a_time(self.until):
            raise Refusal(f"its times are dates, so task.until cannot be {self.until}. Give a year or a date")
        periods_of(panel.times.clear(), data.period)
        return data

    def for_units(self) -> Task:
        return _CensoredAtUntil(**self.model_dump())

    def for_new_data(self, warm_up: int) -> Task:
        return self.model_copy(update={"until": None})

    def reservoir_defaults(self, *, private: bool, short: bool = False) -> dict[str, Any]:
        return RESERVOIR_DEFAULTS

    def recipe(self, data: DataSettings) -> Recipe:
        return Recipe(
            scorecard=True,
            lags=(1, 3),
            patience=PER_YEAR[data.period] if data.period else 3,
            steady=self.steady_inputs(data),
        )

    def examples(self, panel: Panel, data: DataSettings, memory: Memory | None) -> Exposures:
        periods, horizons = periods_of(panel.times, data.period), np.array(self.horizons_on(data))
        waits, in_default = self._waits(panel, periods, memory)
        observed_until = self._observed_until(panel, periods, data)
        known = np.searchsorted(horizons, observed_until - periods, "right")
        survived = np.searchsorted(horizons, waits)
        targets = np.where(survived < known, survived + 0.5, known)
        targets[in_default | np.isnan(panel.target) | (known == 0)] = np.nan
        return Exposures(
            panel.inputs,
            panel.offsets,
            targets,
            periods=periods,
            waits=waits,
            in_default=in_default,
            horizons=horizons,
            observed_until=observed_until,
        )

    def _waits(self, panel: Panel, periods: Integers, memory: Memory | None) -> tuple[Floats, Flags]:
        marked, ahead = panel.target == 1, self.event == "next"
        marks = np.append(np.flatnonzero(marked), panel.n_rows)
        # The first mark from each row on, which counts only within the same entity.
        following = np.repeat(marks, np.diff(marks, prepend=-1))[:-1]
        is_own = following < np.repeat(panel.offsets[1:], np.diff(panel.offsets))
        waits = np.where(is_own, periods.take(following, mode="clip") + ahead - periods, np.inf)
        if not ahead:
            return waits, marked
        # The period of default that each row announces, which the row after it may be in.
        announced = np.where(marked, periods + 1, np.nan)
        before = np.roll(announced, 1)
        before[panel.offsets[:-1]] = np.nan if memory is None else memory.signals[:, 0]
        if memory is not None:
            memory.signals[:, 0] = announced[panel.offsets[1:] - 1]
        return waits, before == periods

    def _observed_until(self, panel: Panel, periods: Integers, data: DataSettings) -> int:
        ends = [] if self.until is None else [periods_within(self.until, data.period)[1]]
        if self.infers_the_end and len(known := periods[~np.isnan(panel.target)]):
            ends.append(last_observed(known))
        return min(ends, default=np.iinfo(np.int32).min) + (self.event == "next")

    def blank_signals(self, data: DataSettings, n_entities: int) -> Floats:
        """The period of the default that an entity's last row announced."""
        return np.full((n_entities, 1), np.nan)

    @property
    def n_pending(self) -> int:
        return 0

    def washouts(self, lengths: Integers) -> Integers:
        return np.zeros_like(lengths)

    def split(
        self, panel: Panel, examples: Examples, validation: ValidationSettings, min_rows: int
    ) -> Integers:
        """By entity, for a calendar that is too short to be split in time."""
        return split_by_entity(panel, examples, validation, min_rows)

    def split_at(self, examples: Examples, parts: Integers, first: int, n_folds: int) -> Integers:
        assert isinstance(examples, Exposures)
        earlier = np.where(examples.periods + examples.horizons[-1] <= first, parts % n_folds, UNUSED)
        return np.where(parts == UNUSED, UNUSED, np.where(examples.periods >= first, n_folds, earlier))

    def encode(self, targets: Floats, scaling: Scaling) -> Floats:
        """For each window: 0 if it was survived, 1 for a default, and −1 if not at risk or not known."""
        left = targets[:, None] - np.arange(self.n_targets)
        return np.where(left > 0, left == 0.5, -1.0)

    def answer(self, scores: Floats, calibration: Floats | None, scaling: Scaling) -> Floats:
        pds: Floats = -np.expm1(-np.cumsum(np.logaddexp(0, scores), axis=1))
        return pds

    def log_odds(self, weights: Floats, calibration: Floats | None, constant: float) -> Floats:
        return weights

    def from_log_odds(self, weights: Floats) -> Floats:
        return weights

    def events(self, examples: Examples) -> Flags:
        return np.asarray(examples.targets == 0.5)

    def repeats(self, data: DataSettings) -> int:
        return self.horizons_on(data)[0]

    def pds(self, answers: Floats) -> Floats:
        return answers[:, 0]

    def metric(self, model: Trained) -> ClassMetric:
        """Of the first horizon. The others are in models/back_tests.py."""
        return ClassMetric(2, self.master_scale)

    def tally(self, model: Trained, examples: Examples, chosen: Flags, answers: Sequence[Floats]) -> Tallies:
        """An entity's examples are one draw."""
        assert isinstance(examples, Exposures)
        both = [np.column_stack([1 - pds[chosen, 0], pds[chosen, 0]]) for pds in answers]
        starts = np.unique(np.searchsorted(np.flatnonzero(chosen), examples.offsets))[:-1]
        return self.metric(model).tally(both, examples.defaults_within(examples.horizons[0])[chosen], starts)

    def is_scored(self, examples: Examples) -> Flags:
        assert isinstance(examples, Exposures)
        return ~examples.in_default

    def outputs(
        self, model: Trained, examples: Examples, answers: Floats, memory: Memory | None
    ) -> dict[str, pl.Series]:
        horizons = self.horizons_on(model.data)
        columns = {f"pd_{horizon}": pl.Series(pds) for horizon, pds in zip(horizons, answers.T, strict=True)}
        return columns | {"grade": pl.Series(self.master_scale.grade(self.pds(answers)))}


class _CensoredAtUntil(Hazard):
    """In a private run no entity's rows may decide which of another's windows are known."""

    infers_the_end: ClassVar[bool] = False
