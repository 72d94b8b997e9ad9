"""Forecasts as corrections to a baseline, so that a readout of zeros is already a sound model.

level, change:  y[t] = v[t+h] − v[t]                        zero is "no change"
volatility:     y[t] = log(realised[t+1..t+h] / ewma[t])    zero is the EWMA forecast
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from esnfed_core.arrays import Floats, Integers
from esnfed_core.forecast.signals import CHANGE, EWMA, LEVEL, SIGNALS, YEAR, trace_signals
from esnfed_core.preparation.scaling import Scaling

# Quoted series stand still for days. Floors, as shares of the year's volatility, keep logarithms finite.
_INPUT_FLOOR = 0.1
_TARGET_FLOOR = 0.02

# A volatility forecast sees log EWMA, then the log of each of these over the EWMA, then the scaled change.
_RATIOS = ("week", "quarter", "day", "month", "fast mean size", "slow mean size")
LOG_EWMA = 0
HAR_RATIOS = [1 + _RATIOS.index(name) for name in ("day", "week", "month")]
# Log EWMA, week and quarter: few enough to fit from little data, and by themselves a match for HAR.
N_CORE_INPUTS = 3


def signal_names(predict: str) -> list[str]:
    if predict != "volatility":
        return ["level", "change"]
    return ["log ewma", *(f"{name} over ewma" for name in _RATIOS), "change over ewma"]


@dataclass(frozen=True)
class Outlook:
    """A series as a forecaster sees it on each row."""

    predict: str
    horizon: int
    level: Floats
    change: Floats
    volatility: Floats
    inputs: Floats

    @classmethod
    def of(cls, predict: str, horizon: int, values: Floats, offsets: Integers, memory: Floats) -> "Outlook":
        signals = trace_signals(np.ascontiguousarray(values), offsets, memory)
        level, change = signals[:, LEVEL].copy(), signals[:, CHANGE].copy()
        floor = _INPUT_FLOOR * signals[:, YEAR]
        volatility = np.maximum(signals[:, EWMA], floor)
        if predict != "volatility":
            return cls(predict, horizon, level, change, volatility, signals[:, [LEVEL, CHANGE]])
        with np.errstate(all="ignore"):
            others = np.maximum(signals[:, [SIGNALS.index(name) for name in _RATIOS]], floor[:, None])
            ratios = np.log(others / volatility[:, None])
            inputs = np.column_stack([np.log(volatility), ratios, change / volatility])
        inputs[volatility == 0] = np.nan
        return cls(predict, horizon, level, change, volatility, inputs)

    def targets(self, values: Floats, offsets: Integers) -> Floats:
        """y[t], or NaN where the future is unknown or belongs to another entity."""
        horizon = self.horizon
        ahead = pl.Series(values).shift(-horizon).to_numpy()
        if self.predict == "volatility":
            # Each window is summed afresh. A running sum would carry one entity's rounding into the next.
            squares = np.convolve(np.append(self.change**2, 0), np.ones(horizon))[horizon:]
            realised = np.sqrt(squares / horizon)
            with np.errstate(all="ignore"):
                targets = np.log(np.maximum(realised / self.volatility, _TARGET_FLOOR))
            targets[self.volatility == 0] = np.nan
        else:
            targets = ahead - self.level
        ends = np.repeat(offsets[1:], np.diff(offsets))
        known = ~np.isnan(values) & ~np.isnan(ahead)
        return np.where(known & (np.arange(len(values)) + horizon < ends), targets, np.nan)

    def or_typical(self, scaling: Scaling) -> "Outlook":
        """Until a series has moved, take it to be as volatile as the training data."""
        typical = np.exp(scaling.center[LOG_EWMA]) if self.predict == "volatility" else scaling.scale[CHANGE]
        return replace(self, volatility=np.where(self.volatility > 0, self.volatility, typical))

    def error_scale(self) -> Floats:
        """How large an error is to be expected on each row, up to one factor."""
        return np.ones_like(self.level) if self.predict == "volatility" else self.volatility

    def in_user_units(self, corrections: Floats) -> Floats:
        if self.predict == "volatility":
            return self.volatility * np.exp(corrections)
        return corrections + self.level if self.predict == "level" else corrections
