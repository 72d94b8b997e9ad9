"""A series' level, change or volatility some rows ahead, as a correction to the obvious forecast."""

import math
import warnings
from collections.abc import Sequence
from operator import not_
from statistics import NormalDist
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import polars as pl
from pydantic import AfterValidator, Field, model_validator

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.errors import EsnfedWarning
from esnfed_core.features.base import Column, FeatureMap
from esnfed_core.forecast.har import har_weights
from esnfed_core.forecast.intervals import bounds, pending_width
from esnfed_core.forecast.outlook import (
    FARTHEST,
    N_CORE_INPUTS,
    NO_CHANGE,
    SEASONAL_NAIVE,
    Outlook,
    OwnOutlook,
    VolatilityOutlook,
)
from esnfed_core.forecast.signals import MONTH
from esnfed_core.preparation.recipe import Recipe
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.scores.calibration import ERROR_EDGES, fit_interval, histogram
from esnfed_core.scores.forecasts import ForecastMetric, Outcomes
from esnfed_core.scores.metric import Tallies
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tasks.base import Ranges, Readout, Trained, Wording
from esnfed_core.tasks.examples import Examples, Memory
from esnfed_core.tasks.forecast_examples import Forecasts, Viewpoint, split_forward
from esnfed_core.tasks.numeric import SHORT_HISTORIES, NumericTask, as_series, central_level, overwrite_cold
from esnfed_core.tasks.splits import ValidationSettings, count_parts, smallest_part

MAX_HORIZONS, MAX_SEASON = 100, 2000
Horizon = Annotated[int, Field(ge=1, le=100_000)]
Horizons = Annotated[
    tuple[Horizon, ...],
    Field(min_length=1, max_length=MAX_HORIZONS),
    AfterValidator(lambda horizons: tuple(sorted(set(horizons)))),
]


class Forecast(NumericTask):
    """The keys that default to None are agreed from the sites' series. Left so, they mean what 0.1 did."""

    kind: Literal["forecast"]
    horizon: Horizon = 1
    horizons: Horizons | None = Field(default=None, exclude_if=not_)
    predict: Literal["level", "change", "volatility"] = "level"
    coverage: Annotated[float, Field(gt=0, lt=1)] = 0.9
    season: Annotated[int, Field(ge=1, le=MAX_SEASON)] | None = Field(default=None, exclude_if=not_)
    scale: Literal["own", "pooled"] | None = Field(default=None, exclude_if=not_)
    baseline: Literal["no change", "smoothing"] | None = Field(default=None, exclude_if=not_)
    clip: Annotated[float, Field(gt=0)] | None = Field(default=None, exclude_if=not_)

    open_keys: ClassVar[tuple[str, ...]] = ("season", "scale", "baseline", "clip")
    reads_target: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.horizons and self.horizon != 1:
            raise ValueError("horizon and horizons are both set. Remove horizon.")
        for key in ("season", "baseline", "clip") if self.of_volatility or self.scale == "pooled" else ():
            if getattr(self, key) not in (None, "no change") and (key, self.season) != ("season", 1):
                raise ValueError(f"{key} is for levels and changes, on each series' own scale. Remove it.")
        if self.of_volatility and self.scale == "pooled":
            raise ValueError("a volatility is always on its series' own scale. Remove scale.")
        return self

    @property
    def of_volatility(self) -> bool:
        return self.predict == "volatility"

    @property
    def ahead(self) -> tuple[int, ...]:
        """The horizons, whichever key gave them."""
        return self.horizons or (self.horizon,)

    @property
    def _own(self) -> bool:
        return self.scale == "own" and not self.of_volatility

    @property
    def _viewpoint(self) -> Viewpoint:
        kind = VolatilityOutlook if self.of_volatility else OwnOutlook if self._own else Outlook
        return Viewpoint(kind, self.ahead, self.season or 1, screens=self.scale is not None)

    @property
    def forward(self) -> bool:
        """Clipped corrections to smoothing are small and steady, and that rule would throw them away."""
        return self.baseline != "smoothing" or self.clip is None

    @property
    def sizes_may_differ(self) -> bool:
        return self._own or self.of_volatility

    @property
    def n_targets(self) -> int:
        return len(self.ahead)

    @property
    def target_rows(self) -> tuple[int, int]:
        return 1, self.ahead[-1]

    @property
    def least_warm_up(self) -> int:
        return MONTH * self.of_volatility

    @property
    def wording(self) -> Wording:
        title = f"Forecast of the {self.predict}, horizon{'s' * (self.n_targets > 1)} "
        title += ", ".join(map(str, self.ahead)) + f"; season {self.season}" * ((self.season or 1) > 1)
        if self.of_volatility:
            loss = "mean squared error in log volatility"
            return Wording(title, loss, "rows", "EWMA", "a regression on recent volatility")
        loss = "mean squared error" + ", in units of each series' recent movement," * self._own
        if self.baseline == "smoothing":
            return Wording(title, loss, "rows", "Exponential smoothing", "exponential smoothing")
        return Wording(title, loss, "rows", NO_CHANGE, '"no change"')

    def check_fits(self, data: DataSettings) -> None:
        """The target's own past is input enough."""

    def input_names(self, data: DataSettings) -> list[str]:
        return self._viewpoint.input_names(data)

    def bounds(self, data: DataSettings, ranges: Ranges) -> list[tuple[float, float]]:
        low, high = ranges[data.target]
        others = [ranges[name] for name in data.columns if name != data.target]
        n_signals = len(self.input_names(data)) - len(others)
        if self._own:
            return [*[(-FARTHEST, FARTHEST)] * n_signals, *others, (-FARTHEST, FARTHEST)]
        if not self.of_volatility:
            return [(low, high), (low - high, high - low), *others, (low - high, high - low)]
        log_width = math.log(high - low)
        return [(log_width - 14, log_width), *[(-4.0, 4.0)] * (n_signals - 1), *others, (-4, 4)]

    def reservoir_defaults(self, *, private: bool, short: bool = False) -> dict[str, Any]:
        if private:
            return SHORT_HISTORIES | ({} if short else {"spectral_radius": 0.7, "input_scaling": 0.1})
        if self._own:
            # The signals are running averages already, so the nodes need little memory of their own.
            return {"size": 100, "leaking_rate": 1.0, "spectral_radius": 0.5}
        return {"size": 100, "leaking_rate": [0.3, 1.0]}

    def recipe(self, data: DataSettings) -> Recipe:
        return Recipe(may_compress=False)

    def blank_signals(self, data: DataSettings, n_entities: int) -> Floats:
        return np.hstack(self._viewpoint.blank_memory(data, n_entities))

    @property
    def n_pending(self) -> int:
        return pending_width(self.ahead)

    def examples(self, panel: Panel, data: DataSettings, memory: Memory | None) -> Forecasts:
        outlook, inputs = self._viewpoint.read(panel, data, None if memory is None else memory.signals)
        if isinstance(outlook, OwnOutlook) and self.baseline == "smoothing":
            outlook = outlook.from_smoothing()
        corrections, limit = outlook.targets(), self.clip or (FARTHEST if self._own else math.inf)
        corrections += self.after_washout(np.zeros(panel.n_rows), panel.offsets, memory)[:, None]
        targets = np.where(np.isnan(corrections).any(axis=1), np.nan, corrections[:, -1].clip(-limit, limit))
        targets *= outlook.correctable
        n_wild = int(np.count_nonzero(np.isnan(outlook.values) > np.isnan(panel.target)))
        return Forecasts(
            inputs,
            panel.offsets,
            targets,
            outlook=outlook,
            corrections=corrections,
            limit=limit,
            n_wild=n_wild,
        )

    def split(
        self, panel: Panel, examples: Examples, validation: ValidationSettings, min_rows: int
    ) -> Integers:
        moved = examples.usable & _forecasts(examples).outlook.correctable
        parts = split_forward(panel, moved, self.ahead, validation)
        # A block of first rows misleads validation, but a very short panel has no other to fill it.
        if smallest_part(examples, parts, count_parts(panel, validation)) >= min_rows:
            return parts
        return split_forward(panel, examples.usable, self.ahead, validation)

    def target_scaling(self, mean: float, spread: float) -> tuple[float, float]:
        """Zero must stay the baseline."""
        return 0.0, 1.0 if self.of_volatility else spread

    def encode(self, targets: Floats, scaling: Scaling) -> Floats:
        return scaling.targets(targets)

    def penalised(self, features: FeatureMap) -> Floats:
        core = [Column("constant"), *(Column("input", at) for at in range(N_CORE_INPUTS))]
        free = core if self.of_volatility else []
        return np.array([column not in free for column in features.columns], np.float64)

    def baselines(self, features: FeatureMap, folds: Floats) -> dict[str, Readout]:
        """Those that the outlook knows by name are no readouts, and have zeros in place of one."""
        names = [
            self.wording.constant,
            *[NO_CHANGE] * self._own,
            *[SEASONAL_NAIVE] * ((self.season or 1) > 1),
        ]
        nothing = np.zeros((features.n_features, self.n_targets))
        fixed = dict.fromkeys(names, Readout(nothing, nothing[None]))
        if not self.of_volatility:
            return fixed | super().baselines(features, folds)
        har = har_weights(features.scaling, folds.sum(axis=0), self.n_targets)
        return fixed | {"HAR": Readout(har, har[None])}

    @property
    def histogram_shape(self) -> tuple[int, ...]:
        return *[self.n_targets] * (self.n_targets > 1), len(ERROR_EDGES) - 1

    def histogram(self, scores: Floats, examples: Examples, chosen: Integers, scaling: Scaling) -> Floats:
        own = _forecasts(examples)
        errors, scale = own.corrections[chosen] - scaling.unscaled(scores), own.outlook.error_scale[chosen]
        counts = [histogram(each[scale > 0] / scale[scale > 0], ERROR_EDGES) for each in errors.T]
        return np.reshape(counts, self.histogram_shape)

    def interval(self, counts: Floats) -> Floats:
        return np.apply_along_axis(fit_interval, -1, counts, self.coverage)

    def gaussian_interval(self, spread: float, error_ratio: float) -> Floats:
        spread = spread if self._own or self.of_volatility else math.sqrt(self.ahead[0])
        reach = NormalDist().inv_cdf((1 + self.coverage) / 2) * spread * math.sqrt(error_ratio)
        return np.tile([-reach, reach], (*self.histogram_shape[:-1], 1))

    def answer(self, scores: Floats, calibration: Floats | None, scaling: Scaling) -> Floats:
        """A column for each horizon or, if there is one horizon, for each quantile level."""
        return (
            scaling.unscaled(scores) if self.n_targets > 1 else super().answer(scores, calibration, scaling)
        )

    def metric(self, model: Trained) -> ForecastMetric:
        return ForecastMetric(self.ahead, self.promised(model) if model.interval is None else self.coverage)

    def tally(self, model: Trained, examples: Examples, chosen: Flags, answers: Sequence[Floats]) -> Tallies:
        outlook, rows = _forecasts(examples).outlook, _forecasts(examples).scored(chosen)
        (point, lower, upper), truth = (
            self._read(model, outlook, answers[0], None),
            _forecasts(examples).corrections[rows],
        )
        points = [point] + [
            outlook.as_corrections(outlook.rivals[name])
            if name in outlook.rivals
            else outlook.plausible(each)
            for name, each in zip(model.baselines, answers[1:], strict=True)
        ]
        given, units = np.array([each[rows] for each in points]), outlook.units[rows]
        # The verdict must not hang on the one series that stood still and then leapt.
        tamed = truth.clip(-FARTHEST, FARTHEST) if self._own else truth
        covered = (lower[rows] <= truth) & (truth <= upper[rows])
        changes = outlook.anchors[rows] / units + tamed
        return self.metric(model).tally(
            Outcomes(changes, (given - truth) * units, given - tamed, covered, outlook.mase_scale[rows])
        )

    def outputs(
        self, model: Trained, examples: Examples, answers: Floats, memory: Memory | None
    ) -> dict[str, pl.Series]:
        if n_wild := _forecasts(examples).n_wild:
            warnings.warn(wild_note(n_wild), EsnfedWarning, stacklevel=5)
        overwrite_cold(model, examples, answers, memory, 0)
        outlook = _forecasts(examples).outlook
        point, lower, upper = self._read(model, outlook, answers, memory)
        columns = {"prediction": point} | {
            f"q_{level:g}": answers[:, [at]] for at, level in enumerate(model.levels)
        }
        if model.interval is not None:
            columns |= {"lower": lower, "upper": upper}
        outlook, from_level = outlook.or_typical(model.scaling), self.predict == "level"
        columns = {name: outlook.forecasts(each, from_level=from_level) for name, each in columns.items()}
        endings = [f"_{horizon}" for horizon in self.horizons] if self.horizons else [""]
        return as_series(
            {
                name + ending: each[:, at]
                for at, ending in enumerate(endings)
                for name, each in columns.items()
            }
        )

    def _read(
        self, model: Trained, outlook: Outlook, answers: Floats, memory: Memory | None
    ) -> tuple[Floats, Floats, Floats]:
        """Each row's corrections, and their lower and upper bounds."""
        point = outlook.plausible(answers[:, [central_level(model)]] if model.levels else answers)
        if model.interval is None:
            return point, answers[:, :1], answers[:, -1:]
        pending = None if memory is None else memory.pending
        lower, upper = bounds(
            outlook.or_typical(model.scaling), point, model.interval, self.coverage, pending
        )
        return point, lower, upper


def wild_note(count: int) -> str:
    return (
        f"Values far beyond all earlier ones of their series were read as missing: {count:,}. "
        "`esnfed check` finds them."
    )


def _forecasts(examples: Examples) -> Forecasts:
    assert isinstance(examples, Forecasts)
    return examples
