"""A series' level, change or volatility some rows ahead, as a correction to the obvious forecast."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field

from esnfed_core.arrays import Floats, Integers
from esnfed_core.features.base import Column, FeatureMap
from esnfed_core.forecast.intervals import bounds
from esnfed_core.forecast.outlook import HAR_RATIOS, LOG_EWMA, N_CORE_INPUTS, Outlook, signal_names
from esnfed_core.forecast.signals import MONTH, blank_memory
from esnfed_core.preparation.recipe import Recipe
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.scores.calibration import ERROR_EDGES, fit_interval, histogram
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tasks.base import Ranges, Readout, Trained, Wording
from esnfed_core.tasks.examples import Examples, Memory
from esnfed_core.tasks.numeric import SHORT_HISTORIES, NumericTask, as_series, named_levels, overwrite_cold
from esnfed_core.tasks.splits import UNUSED, ValidationSettings, split_by_rank


@dataclass(frozen=True, kw_only=True)
class _Forecasts(Examples):
    outlook: Outlook


class Forecast(NumericTask):
    kind: Literal["forecast"]
    horizon: Annotated[int, Field(ge=1, le=100_000)] = 1
    predict: Literal["level", "change", "volatility"] = "level"
    coverage: Annotated[float, Field(gt=0, lt=1)] = 0.9

    forward: ClassVar[bool] = True
    reads_target: ClassVar[bool] = True

    @property
    def _of_volatility(self) -> bool:
        return self.predict == "volatility"

    @property
    def target_rows(self) -> tuple[int, int]:
        return 1, self.horizon

    @property
    def least_warm_up(self) -> int:
        return MONTH * self._of_volatility

    @property
    def wording(self) -> Wording:
        title = f"Forecast of the {self.predict}, horizon {self.horizon}"
        if self._of_volatility:
            loss = "mean squared error in log volatility"
            return Wording(title, loss, "rows", "EWMA", "a regression on recent volatility")
        return Wording(title, "mean squared error", "rows", "No change", '"no change"')

    def check_fits(self, data: DataSettings) -> None:
        """The target's own past is input enough."""

    def input_names(self, data: DataSettings) -> list[str]:
        own = [f"{data.target}: {name}" for name in signal_names(self.predict)]
        return own + [name for name in data.columns if name != data.target]

    def bounds(self, data: DataSettings, ranges: Ranges) -> list[tuple[float, float]]:
        low, high = ranges[data.target]
        others = [ranges[name] for name in data.columns if name != data.target]
        if not self._of_volatility:
            return [(low, high), (low - high, high - low), *others, (low - high, high - low)]
        log_width, n_ratios = math.log(high - low), len(signal_names(self.predict)) - 1
        return [(log_width - 14, log_width), *[(-4.0, 4.0)] * n_ratios, *others, (-4, 4)]

    def reservoir_defaults(self, *, private: bool, short: bool = False) -> dict[str, Any]:
        if not private:
            return {"size": 100, "leaking_rate": [0.3, 1.0]}
        return SHORT_HISTORIES | ({} if short else {"spectral_radius": 0.7, "input_scaling": 0.1})

    def recipe(self, data: DataSettings) -> Recipe:
        return Recipe(may_compress=False)

    def examples(self, panel: Panel, data: DataSettings, memory: Memory | None) -> Examples:
        signals = blank_memory(panel.n_entities) if memory is None else memory.signals
        outlook = Outlook.of(self.predict, self.horizon, panel.target, panel.offsets, signals)
        targets = self.after_washout(outlook.targets(panel.target, panel.offsets), panel.offsets, memory)
        others = [at for at, name in enumerate(data.columns) if name != data.target]
        inputs = np.hstack([outlook.inputs, panel.inputs[:, others]])
        return _Forecasts(inputs, panel.offsets, targets, outlook=outlook)

    def split(
        self, panel: Panel, examples: Examples, validation: ValidationSettings, min_rows: int
    ) -> Integers:
        """Blocks of time. A forecast counts only if all that it predicts lies within one block."""
        origins, predicted = np.flatnonzero(examples.usable), np.zeros(panel.n_rows, np.bool_)
        predicted[origins + 1] = predicted[origins + self.horizon] = True
        blocks = split_by_rank(panel.ticks(), predicted, panel.held_out, validation)
        parts = np.full(panel.n_rows, UNUSED)
        first, last = blocks[origins + 1], blocks[origins + self.horizon]
        parts[origins] = np.where(first == last, last, UNUSED)
        return parts

    def target_scaling(self, mean: float, spread: float) -> tuple[float, float]:
        """Zero must stay the baseline."""
        return 0.0, 1.0 if self._of_volatility else spread

    def penalised(self, features: FeatureMap) -> Floats:
        core = [Column("constant"), *(Column("input", at) for at in range(N_CORE_INPUTS))]
        free = core if self._of_volatility else []
        return np.array([column not in free for column in features.columns], np.float64)

    def baselines(self, features: FeatureMap, folds: Floats) -> dict[str, Readout]:
        nothing = np.zeros((features.n_features, 1))
        constant = {self.wording.constant: Readout(nothing, nothing[None])}
        if not self._of_volatility:
            return constant | super().baselines(features, folds)
        har = _har(features, folds.sum(axis=0))
        return constant | {"HAR": Readout(har, har[None])}

    @property
    def histogram_shape(self) -> tuple[int, ...]:
        return (len(ERROR_EDGES) - 1,)

    def histogram(self, scores: Floats, examples: Examples, chosen: Integers, scaling: Scaling) -> Floats:
        errors = examples.targets[chosen] - scaling.unscaled(scores)[:, 0]
        scale = _outlook(examples).error_scale()[chosen]
        return histogram(errors[scale > 0] / scale[scale > 0], ERROR_EDGES)

    def interval(self, counts: Floats) -> Floats:
        return fit_interval(counts, self.coverage)

    def gaussian_interval(self, spread: float, error_ratio: float) -> Floats:
        spread = spread if self._of_volatility else math.sqrt(self.horizon)
        reach = NormalDist().inv_cdf((1 + self.coverage) / 2) * spread * math.sqrt(error_ratio)
        return np.array([-reach, reach])

    def promised(self, model: Trained) -> float | None:
        return super().promised(model) if model.interval is None else self.coverage

    def limits(self, model: Trained, examples: Examples, answers: Floats, memory: Memory | None) -> Floats:
        if model.interval is None:
            return answers
        outlook, pending = _outlook(examples).or_typical(model.scaling), memory.pending if memory else None
        return bounds(outlook, examples.offsets, answers[:, 0], model.interval, self.coverage, pending)

    def outputs(
        self, model: Trained, examples: Examples, answers: Floats, memory: Memory | None
    ) -> dict[str, pl.Series]:
        overwrite_cold(model, examples, answers, memory, 0)
        columns = named_levels(model, answers)
        if model.interval is not None:
            columns["lower"], columns["upper"] = self.limits(model, examples, answers, memory).T
        outlook = _outlook(examples).or_typical(model.scaling)
        return as_series({name: outlook.in_user_units(column) for name, column in columns.items()})


def _outlook(examples: Examples) -> Outlook:
    assert isinstance(examples, _Forecasts)
    return examples.outlook


def _har(features: FeatureMap, gram: Floats) -> Floats:
    """Corsi's HAR in logs: realised volatility regressed on that of the last day, week and month.

    Inputs and target are all relative to the EWMA, so each gets its logarithm added back first.
    """
    scaling, columns = features.scaling, np.eye(len(gram))

    def unscaled(at: int) -> Floats:
        scaled = columns[features.columns.index(Column("input", at))]
        column: Floats = scaled * scaling.scale[at] + columns[0] * scaling.center[at]
        return column

    log_ewma = unscaled(LOG_EWMA) - columns[0] * scaling.center[LOG_EWMA]
    regressors = np.array([columns[0], *(unscaled(at) + log_ewma for at in HAR_RATIOS)])
    moments = regressors @ gram
    coefficients = np.linalg.lstsq(moments @ regressors.T, moments @ (columns[-1] + log_ewma))[0]
    weights: Floats = (coefficients @ regressors - log_ewma)[:-1, None]
    return weights
