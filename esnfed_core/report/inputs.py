"""What the report says of each input: its effect, its stability, and what preparation did to it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from esnfed_core.models.effects import Curve, curves
from esnfed_core.models.readouts import Readouts
from esnfed_core.report.charts import Axis, Chart, Dot
from esnfed_core.tables.panel import level_names
from esnfed_core.tasks.probability import pd_task

_MOST_CHARTS, _MOST_LEVEL_NAMES = 24, 10
_SUFFIXES = ((1e12, "T"), (1e9, "bn"), (1e6, "m"), (1e3, "k"))


def inputs_of(model: Readouts, record: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """By name, with the strongest first."""
    names, task = model.study.input_names, pd_task(model.task)
    found: dict[str, dict[str, Any]] = {}
    # Curves are drawn from steady histories, of which oscillators say nothing.
    if task is not None and not model.needs_link and model.members[0].features.node_sources() is None:
        ranked = curves(model)
        heights = np.concatenate([curve.effects for curve in ranked[:_MOST_CHARTS]])
        y = Axis.even("Log-odds", min(heights.min(), -0.1), max(heights.max(), 0.1))
        for rank, curve in enumerate(ranked):
            name = names[curve.at]
            found[name] = {"curve": curve, "direction": (task.monotone or {}).get(name)}
            if rank < _MOST_CHARTS and curve.spread:
                found[name]["chart"] = _chart(model, name, curve, y)
    for name, counts in record.get("preparation", {}).get("columns", {}).items():
        found.setdefault(name, {}).update(counts)
    for name, index in (record["metrics"] or {}).get("psi", {}).get("inputs", {}).items():
        found.setdefault(name, {})["psi"] = index
    return found


def _chart(model: Readouts, name: str, curve: Curve, y: Axis) -> Chart:
    points, scaling = np.column_stack([curve.levels, curve.effects]).tolist(), model.scaling
    if curve.at >= scaling.n_numbers:
        order, levels = np.argsort(curve.effects), level_names(model.data, name)
        dots = [Dot(at, height, height, height) for at, height in enumerate(curve.effects[order])]
        named = [levels[at] for at in order]
        if len(named) > _MOST_LEVEL_NAMES:
            named[_MOST_LEVEL_NAMES // 2 : -_MOST_LEVEL_NAMES // 2] = ["…"]
        return Chart(name, Axis(name, -0.5, len(dots) - 0.5, ()), y, dots=dots, caption=", ".join(named))
    low, high = curve.levels[0], max(curve.levels[-1], curve.levels[0] + 1e-9)
    places = np.linspace(low, high, 4)
    if scaling.knots is not None and scaling.levels is not None:
        values = np.interp(places, scaling.levels[curve.at], scaling.knots[curve.at])
    else:
        values = scaling.expanded(scaling.center + places[:, None] * scaling.scale)[:, curve.at]
    return Chart(
        name, Axis(name, low, high, list(zip(places, map(_short, values), strict=True))), y, {name: points}
    )


def _short(value: float) -> str:
    value = float(f"{value:.2g}")
    size, suffix = next((each for each in _SUFFIXES if abs(value) >= each[0]), (1, ""))
    return f"{value / size:g}{suffix}" if abs(value) > 1e-9 else "0"
