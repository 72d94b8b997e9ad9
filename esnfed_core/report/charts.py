"""The report's charts, laid out on a unit square for its template to draw."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from esnfed_core.arrays import Floats
from esnfed_core.scores.metric import Scores

_MOST_PERIOD_LABELS = 5


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    marks: Sequence[tuple[float, str]]
    logarithmic: bool = False

    @classmethod
    def even(cls, label: str, low: float, high: float, style: str = "g") -> Self:
        """Widened to round numbers."""
        span = high - low or 1.0
        decade = 10.0 ** math.floor(math.log10(span / 5))
        step = next(decade * size for size in (1, 2, 5, 10) if 5 * decade * size >= span)
        first = math.floor(low / step + 1e-9)
        marks = [step * at for at in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
        texts = [f"{100 * mark:g}%" if style == "%" else f"{mark:{style}}" for mark in marks]
        return cls(label, marks[0], marks[-1], list(zip(marks, texts, strict=True)))

    @classmethod
    def of_rates(cls, label: str, least: float) -> Self:
        """Decades, up to 100%."""
        marks = 10.0 ** np.arange(np.clip(math.floor(math.log10(max(least, 1e-9))), -5, -1), 1)
        return cls(label, marks[0], 1, [(mark, f"{100 * mark:g}%") for mark in marks], logarithmic=True)

    def place(self, values: ArrayLike) -> Floats:
        held = np.append(np.clip(values, self.low, self.high), [self.low, self.high])
        held = np.log(held) if self.logarithmic else held
        places: Floats = (held[:-2] - held[-2]) / (held[-1] - held[-2])
        return places

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return [(float(self.place(value)[0]), text.replace("-", "−")) for value, text in self.marks]


class Dot(NamedTuple):
    """An estimate, with its interval."""

    x: float
    y: float
    low: float
    high: float
    note: str = ""


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: Mapping[str, Sequence[Sequence[float]]] = field(default_factory=dict)
    dots: Sequence[Dot] = ()
    diagonal: bool = False
    caption: str = ""

    def placed_lines(self) -> list[list[tuple[float, float]]]:
        columns = (np.reshape(points, (-1, 2)).T for points in self.lines.values())
        return [list(zip(self.x.place(xs), self.y.place(ys), strict=True)) for xs, ys in columns]

    def placed_dots(self) -> list[Dot]:
        places = ((self.x.place(dot.x)[0], *self.y.place(dot[1:4]), dot.note) for dot in self.dots)
        return list(map(Dot._make, places))


def charts_of(contenders: Mapping[str, Scores], fit: Mapping[str, Any]) -> dict[str, Chart]:
    own, charts = next(iter(contenders.values()), {}), {}
    if "roc" in own:
        lines = {name: scores["roc"] for name, scores in contenders.items() if "roc" in scores}
        axes = (Axis.even(f"{side} positive rate", 0, 1, "%") for side in ("False", "True"))
        charts["roc"] = Chart("ROC curve", next(axes), next(axes), lines, diagonal=True)
    if own.get("reliability"):
        charts["calibration"] = _calibration(own)
    if len(own.get("by_period", ())) > 1:
        charts |= _by_period(own["by_period"])
    if len(fit.get("curve", ())) > 1:
        charts["curve"] = _convergence(fit["curve"], fit.get("curve_of", "Training loss"))
    return charts


def _calibration(own: Scores) -> Chart:
    groups = zip(own["reliability"], own["reliability_intervals"], own["reliability_counts"], strict=True)
    dots = [Dot(x, y, low, high, f"{names:,}") for (x, y), (low, high), (names, _) in groups]
    least = min(min(dot.x, dot.y or 1) for dot in dots)
    axes = Axis.of_rates("Predicted probability", least), Axis.of_rates("Observed rate", least)
    caption = "With 95% intervals, and the size of each group. A rate of zero lies on the axis."
    return Chart("Calibration", *axes, dots=dots, diagonal=True, caption=caption)


def _by_period(periods: Sequence[Scores]) -> dict[str, Chart]:
    marks = [(at, each["period"]) for at, each in enumerate(periods)]
    x = Axis("Period", -0.5, len(periods) - 0.5, marks[:: math.ceil(len(marks) / _MOST_PERIOD_LABELS)])
    rates = [Dot(at, each["rate"], *each["interval"]) for at, each in enumerate(periods)]
    pds = [(at, each["pd"]) for at, each in enumerate(periods)]
    y = Axis.even("Default rate", 0, max(max(dot.high for dot in rates), max(pd for _, pd in pds)), "%")
    caption = "The line is the mean PD, and the dots are what happened."
    charts = {"rates": Chart("Default rate by period", x, y, {"Mean PD": pds}, rates, caption=caption)}
    ranked = {at: each for at, each in enumerate(periods) if each["auc"] is not None}
    if areas := [Dot(at, each["auc"], *each["auc_interval"]) for at, each in ranked.items()]:
        y = Axis.even("AUC", min(0.5, *(dot.low for dot in areas)), 1)
        charts["areas"] = Chart("AUC by period", x, y, dots=areas, caption="With 95% intervals.")
    return charts


def _convergence(curve: Sequence[float], measure: str) -> Chart:
    low, high, last = min(curve), max(curve), len(curve)
    y = Axis.even(measure, low, high, ".6g")
    if high > 20 * low > 0:
        y = Axis(measure, low, high, [(mark, f"{mark:.3g}") for mark in np.geomspace(low, high, 5)], True)
    x = Axis("Round", 1, last, [(at, str(at)) for at in np.unique(np.linspace(1, last, 5).astype(int))])
    return Chart("Convergence", x, y, {measure: list(enumerate(curve, 1))})
