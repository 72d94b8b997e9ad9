"""What was read, in figures that a file's owner can compare with the file."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import time
from typing import Any

import numpy as np
import polars as pl

from esnfed_core.arrays import Floats
from esnfed_core.tables.findings import as_json, changing_labels, longest_gap, place_of, suspicious_values
from esnfed_core.tables.panel import Panel, level_names
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tables.totals import ONLY_A_SUM, named_like

_BLOCK_ROWS = 1 << 15
_SHRINK = 2.0**-40  # exact, and keeps a sum of huge values finite


def summarise(panel: Panel, data: DataSettings, classes: Sequence[int | str] | None = None) -> dict[str, Any]:
    """Ready for JSON."""
    if isinstance(panel.times.dtype, pl.Datetime) and (panel.times.dt.time() == time()).all():
        panel = replace(panel, times=panel.times.dt.date())  # databases write a date as its midnight
    columns = {}
    for position, name in enumerate(data.inputs):
        column = panel.inputs[:, position]
        gaps = np.isnan(column)
        values = column[~gaps] if gaps.any() else column
        carried = int((panel.latest_rows(position)[gaps] >= 0).sum()) if gaps.any() else 0
        columns[name] = _describe(values) | {"missing": int(gaps.sum()), "carried_forward": carried}
    missing = np.isnan(panel.target)
    labelled = panel.target[~missing] if missing.any() else panel.target
    summary = {
        "rows": panel.n_rows,
        "entities": panel.n_entities,
        "first": as_json(panel.times.min()),
        "last": as_json(panel.times.max()),
        "skipped_rows": panel.skipped_rows,
        "missing_targets": panel.n_rows - len(labelled),
    }
    if panel.held_out is not None:
        summary["held_out_rows"] = int(panel.held_out.sum())
    if classes is None:
        columns.setdefault(data.target, _describe(labelled))
    else:
        numbers = np.array([label if isinstance(label, int) else np.nan for label in classes], np.float64)
        figures = _describe(numbers[:0] if np.isnan(numbers).any() else numbers[labelled.astype(np.int16)])
        columns[data.target] = figures | {"count": len(labelled)}
        last = panel.target[panel.offsets[1:] - 1] if panel.n_rows else labelled
        summary["classes"] = {str(label): int((last == index).sum()) for index, label in enumerate(classes)}
        summary["unlabelled_entities"] = int(np.isnan(last).sum())
        summary["changing_labels"] = changing_labels(panel)
    amounts = dict(zip(data.columns, panel.inputs.T, strict=True))
    if data.categories:
        summary["categories"] = {
            name: _count_levels(amounts.pop(name), level_names(data, name)) for name in data.categories
        }
    if panel.entities is not None:
        summary["named_as_totals"] = panel.entities.filter(named_like(ONLY_A_SUM, panel.entities)).to_list()
    summary["suspicious"] = _suspicious(panel, amounts | ({} if classes else {data.target: panel.target}))
    return summary | {"longest_gap": longest_gap(panel), "columns": columns}


def _describe(values: Floats) -> dict[str, Any]:
    n = len(values)
    if not n:
        return {"count": 0, "mean": None, "min": None, "max": None}
    blocks = (values[start : start + _BLOCK_ROWS].copy() for start in range(0, n, _BLOCK_ROWS))
    sums, lows, highs = np.array([((block * _SHRINK).sum(), block.min(), block.max()) for block in blocks]).T
    mean = sums.sum() / n / _SHRINK
    return {"count": n, "mean": float(mean), "min": float(lows.min()), "max": float(highs.max())}


def _count_levels(indices: Floats, names: list[str]) -> dict[str, Any]:
    counts = np.bincount(indices[~np.isnan(indices)].astype(np.int64), minlength=len(names)).tolist()
    return {"count": sum(counts), "levels": dict(zip(names[:-1], counts, strict=False)), "other": counts[-1]}


def _suspicious(panel: Panel, columns: dict[str, Floats]) -> list[dict[str, Any]]:
    found = []
    for name, values in columns.items():
        for value in suspicious_values(values):
            rows = np.flatnonzero(values == value)
            found.append({"column": name, "value": value, "rows": len(rows)} | place_of(panel, int(rows[0])))
    return found
