"""Forecasts as corrections to a baseline, so that a readout of zeros is already a sound model.

level, change:  y[t] = (v[t+h] − v[t] − anchor[t]) / unit[t]    an anchor of zero is "no change"
volatility:     y[t] = log(realised[t+1..t+h] / ewma[t])        zero is the EWMA forecast
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.forecast import signals, smoothing
from esnfed_core.forecast.signals import CHANGE, EWMA, LEVEL, SIGNALS, YEAR, trace_signals
from esnfed_core.preparation.scaling import Scaling

NO_CHANGE, SEASONAL_NAIVE = "No change", "Seasonal naive"
# In a series' own units, signals stop here.
FARTHEST = 10.0
# A series that has never been negative is forecast to keep this share of its lowest value.
_LOWEST_SHARE = 0.1
# Until a series has moved, it is taken to move by this share of its level.
_UNKNOWN_MOVE = 0.05
# Errors follow a series' latest ones, and fall slowly with its age. Chosen by the coverage that
# benchmarks/forecasts.py prints.
_LEAST_ERROR, _USUAL_AGE, _YOUTH_POWER = 0.15, 30, 0.09

# Quoted series stand still for days. Floors, as shares of the year's volatility, keep logarithms finite.
_INPUT_FLOOR = 0.1
TARGET_FLOOR = 0.02
# A volatility forecast sees log EWMA, then the log of each of these over the EWMA, then the scaled change.
_RATIOS = ("week", "quarter", "day", "month", "fast mean size", "slow mean size")
LOG_EWMA = 0
HAR_RATIOS = [1 + _RATIOS.index(name) for name in ("day", "week", "month")]
# Log EWMA, week and quarter: few enough to fit from little data, and by themselves a match for HAR.
N_CORE_INPUTS = 3


class Series(NamedTuple):
    """Histories one after another, with their wild cells blank."""

    values: Floats
    restarts: Floats
    mean_move: Floats
    offsets: Integers
    skipped: Integers | None = None  # periods of a season that have no row, before each row


@dataclass(frozen=True)
class Outlook:
    """A series as a forecaster sees it on each row, in units that all series share.

    Anchors, units, corrections and targets have a column for each horizon.
    """

    horizons: tuple[int, ...]
    values: Floats
    offsets: Integers
    level: Floats  # the latest value
    change: Floats
    inputs: Floats
    anchors: Floats
    units: Floats
    error_scale: Floats  # how large an error is to be expected in a correction, up to one factor
    mase_scale: Floats
    rivals: dict[str, Floats] = field(default_factory=dict)  # the changes that other baselines expect

    @staticmethod
    def signal_names(horizons: tuple[int, ...], season: int) -> list[str]:
        return ["level", "change"]

    @staticmethod
    def blank_memory(n_entities: int, season: int) -> Floats:
        return signals.blank_memory(n_entities)

    @classmethod
    def of(cls, series: Series, horizons: tuple[int, ...], memory: Floats) -> Self:
        traced = trace_signals(series.values, series.restarts, series.offsets, memory)
        level, change = traced[:, LEVEL].copy(), traced[:, CHANGE].copy()
        units = np.broadcast_to(np.sqrt(np.divide(horizons, horizons[0])), (len(level), len(horizons)))
        known = series.values, series.offsets, level, change, traced[:, [LEVEL, CHANGE]]
        return cls(horizons, *known, 0 * units, units, _ewma(traced), series.mean_move)

    @property
    def correctable(self) -> Flags:
        """The rows whose forecast the readout has a say in. The others teach it zero, and are not scored."""
        return np.ones(len(self.level), np.bool_)

    def changes_ahead(self) -> Floats:
        """NaN where the future is unknown or belongs to another entity."""
        ahead = np.full(self.anchors.shape, np.nan)
        rows_left = np.repeat(self.offsets[1:], np.diff(self.offsets)) - np.arange(len(ahead))
        for at, horizon in enumerate(self.horizons):
            ahead[:-horizon, at] = self.values[horizon:] - self.values[:-horizon]
        return np.where(rows_left[:, None] > self.horizons, ahead, np.nan)

    def targets(self) -> Floats:
        return self.as_corrections(self.changes_ahead())

    def as_corrections(self, changes: Floats) -> Floats:
        return (changes - self.anchors) / np.where(self.units > 0, self.units, np.nan)

    def running_sum(self) -> tuple[Floats, Floats]:
        """The steps whose sum over a horizon is what is forecast and, for a volatility, its EWMA."""
        return self.change, np.zeros(0)

    def or_typical(self, scaling: Scaling) -> Self:
        """Until a series has moved, take it to be as volatile as the training data."""
        return replace(
            self, error_scale=np.where(self.error_scale > 0, self.error_scale, scaling.scale[CHANGE])
        )

    def plausible(self, corrections: Floats) -> Floats:
        return corrections

    def forecasts(self, corrections: Floats, *, from_level: bool) -> Floats:
        """In the user's units."""
        changes = self.anchors + self.units * corrections
        return changes + self.level[:, None] if from_level else changes


@dataclass(frozen=True, kw_only=True)
class OwnOutlook(Outlook):
    """Each series in units of its own recent movement, so that series of any size can share one readout."""

    places: Integers | None  # each row's among all periods, if some have no row
    has_moved: Flags
    lowest: Floats
    smoothed: Floats  # the changes that exponential smoothing expects

    @staticmethod
    def signal_names(horizons: tuple[int, ...], season: int) -> list[str]:
        paths = [f"{path} {ahead} ahead" for path in ("season", "last season") for ahead in horizons]
        return [*smoothing.CONTEXTS, *smoothing.MOVEMENTS, *paths * (season > 1)]

    @staticmethod
    def blank_memory(n_entities: int, season: int) -> Floats:
        return np.zeros((n_entities, smoothing.memory_width(season)))

    @classmethod
    def of(cls, series: Series, horizons: tuple[int, ...], memory: Floats) -> Self:
        traced, places = _smoothed(series, horizons, memory)
        level, change, unit, mase_scale, lowest, latest_error = traced[:, : smoothing.FIRST_CONTEXT].T.copy()
        smoothed, seasonal, naive = np.hsplit(traced[:, smoothing.FIRST_PATH :], 3)
        has_season = memory.shape[1] > smoothing.memory_width(1)
        own = traced[:, smoothing.FIRST_CONTEXT : smoothing.FIRST_PATH]
        inputs = np.hstack([own, *[seasonal, naive] * has_season])
        divisor = np.where(unit > 0, unit, np.inf)
        inputs[:, len(smoothing.CONTEXTS) :] /= divisor[:, None]
        youth = _USUAL_AGE / np.exp(own[:, smoothing.CONTEXTS.index("log age")])
        error_scale = (np.where(unit > 0, latest_error / divisor, 1) + _LEAST_ERROR) * youth**_YOUTH_POWER
        return cls(
            horizons,
            series.values,
            series.offsets,
            level,
            np.nan_to_num(change),
            np.nan_to_num(inputs, copy=False).clip(-FARTHEST, FARTHEST, out=inputs),
            np.broadcast_to(0.0, smoothed.shape),
            np.where(unit > 0, unit, _UNKNOWN_MOVE * np.abs(level))[:, None] * np.sqrt(horizons),
            np.nan_to_num(error_scale, nan=1),
            mase_scale,
            {NO_CHANGE: np.broadcast_to(0.0, smoothed.shape), SEASONAL_NAIVE: naive.copy()},
            places=places,
            has_moved=unit > 0,
            lowest=lowest,
            smoothed=smoothed.copy(),
        )

    @property
    def correctable(self) -> Flags:
        return self.has_moved

    def changes_ahead(self) -> Floats:
        """A horizon counts periods, so a forecast across a missing one is not judged by the wrong row."""
        ahead = super().changes_ahead()
        if self.places is not None:
            for at, horizon in enumerate(self.horizons):
                ahead[:-horizon, at][self.places[horizon:] - self.places[:-horizon] != horizon] = np.nan
        return ahead

    def from_smoothing(self) -> Self:
        return replace(self, anchors=np.maximum(self.smoothed, self._floor(_LOWEST_SHARE)))

    def or_typical(self, scaling: Scaling) -> Self:
        return self

    def plausible(self, corrections: Floats) -> Floats:
        """Nothing is added to a series that has yet to move."""
        floor = self.as_corrections(self._floor(_LOWEST_SHARE))
        return np.where(self.has_moved[:, None], np.maximum(corrections, floor), 0)

    def forecasts(self, corrections: Floats, *, from_level: bool) -> Floats:
        changes = np.maximum(super().forecasts(corrections, from_level=False), self._floor(0))
        return changes + self.level[:, None] if from_level else changes

    def _floor(self, share: float) -> Floats:
        return np.where(self.lowest >= 0, share * self.lowest - self.level, -np.inf)[:, None]


@dataclass(frozen=True, kw_only=True)
class VolatilityOutlook(Outlook):
    ewma: Floats

    @staticmethod
    def signal_names(horizons: tuple[int, ...], season: int) -> list[str]:
        return ["log ewma", *(f"{name} over ewma" for name in _RATIOS), "change over ewma"]

    @classmethod
    def of(cls, series: Series, horizons: tuple[int, ...], memory: Floats) -> Self:
        traced = trace_signals(series.values, series.restarts, series.offsets, memory)
        level, change, ewma = traced[:, LEVEL].copy(), traced[:, CHANGE].copy(), _ewma(traced)
        others = traced[:, [SIGNALS.index(name) for name in _RATIOS]]
        with np.errstate(all="ignore"):
            ratios = np.log(np.maximum(others, _INPUT_FLOOR * traced[:, [YEAR]]) / ewma[:, None])
            inputs = np.column_stack([np.log(ewma), ratios, change / ewma])
        inputs[ewma == 0] = np.nan
        ones = np.ones((len(level), len(horizons)))
        known = series.values, series.offsets, level, change, inputs
        return cls(horizons, *known, 0 * ones, ones, ones[:, 0], 0 * ones[:, 0], ewma=ewma)

    def targets(self) -> Floats:
        # Each window is summed afresh. A running sum would carry one entity's rounding into the next.
        squares = np.append(self.change**2, 0)
        means = [np.convolve(squares, np.ones(horizon))[horizon:] / horizon for horizon in self.horizons]
        ratios = np.sqrt(np.column_stack(means)) / np.where(self.ewma > 0, self.ewma, np.nan)[:, None]
        return np.where(np.isnan(self.changes_ahead()), np.nan, np.log(np.maximum(ratios, TARGET_FLOOR)))

    def running_sum(self) -> tuple[Floats, Floats]:
        return self.change**2, self.ewma

    def or_typical(self, scaling: Scaling) -> Self:
        return replace(self, ewma=np.where(self.ewma > 0, self.ewma, np.exp(scaling.center[LOG_EWMA])))

    def forecasts(self, corrections: Floats, *, from_level: bool) -> Floats:
        return self.ewma[:, None] * np.exp(corrections)


def _smoothed(series: Series, horizons: tuple[int, ...], memory: Floats) -> tuple[Floats, Integers | None]:
    """A period with no row is smoothed as a missing value, so that the season keeps its phase."""
    values, restarts, _, offsets, skipped = series
    if skipped is None or not skipped.any():
        return smoothing.smooth(values, restarts, offsets, np.array(horizons), memory), None
    ends = np.cumsum(skipped + 1)
    filled = np.tile([[np.nan], [0]], ends[-1])
    filled[:, ends - 1] = values, restarts
    return smoothing.smooth(*filled, np.append(0, ends)[offsets], np.array(horizons), memory)[ends - 1], ends


def _ewma(traced: Floats) -> Floats:
    return np.maximum(traced[:, EWMA], _INPUT_FLOOR * traced[:, YEAR])
