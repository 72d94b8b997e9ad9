"""The report's line charts, laid out on a unit square for its template to draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Points = Sequence[Sequence[float]]
_QUARTERS = [(at / 4, f"{at / 4:g}") for at in range(5)]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, Points]
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    diagonal: bool = False
    dots: bool = False


def charts_of(contenders: Mapping[str, Mapping[str, Any]], fit: Mapping[str, Any]) -> dict[str, Chart]:
    charts = {}
    for key, *labels in (
        ("roc", "ROC curve", "False positive rate", "True positive rate"),
        ("reliability", "Calibration", "Predicted probability", "Observed frequency"),
    ):
        if lines := {name: scores[key] for name, scores in contenders.items() if key in scores}:
            title, x_label, y_label = labels
            charts[key] = Chart(title, x_label, y_label, lines, _QUARTERS, _QUARTERS, True, key != "roc")
    if len(fit.get("curve", ())) > 1:
        charts["curve"] = _convergence(fit["curve"], fit.get("curve_of", "Training loss"))
    return charts


def _convergence(curve: Sequence[float], measure: str) -> Chart:
    values = np.array(curve, dtype=np.float64)
    logarithmic = values.min() > 0 and values.max() > 20 * values.min()
    heights = np.log(values) if logarithmic else values
    low, span = heights.min(), np.ptp(heights) or 1
    marks = low + span * np.linspace(0, 1, 5)
    y_ticks = [(at / 4, f"{mark:.3g}") for at, mark in enumerate(np.exp(marks) if logarithmic else marks)]
    last = len(values) - 1
    x_ticks = [(at / last, str(at + 1)) for at in sorted({round(last * step / 4) for step in range(5)})]
    points = np.column_stack([np.linspace(0, 1, len(values)), (heights - low) / span]).tolist()
    return Chart("Convergence", "Round", measure, {measure: points}, x_ticks, y_ticks)
