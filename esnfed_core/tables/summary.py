"""What was read, in figures that a file's owner can compare with the file."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.tables.panel import Panel
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tables.table import NO_ROWS

_BLOCK_ROWS = 1 << 15
_SHRINK = 2.0**-40  # exact, and keeps a sum of huge values finite


def summarise(panel: Panel, data: DataSettings, classes: Sequence[int | str] | None = None) -> dict[str, Any]:
    """Ready for JSON. A column's figures leave out values that were carried forward."""
    columns = {}
    for position, name in enumerate(data.inputs):
        carried = panel.counts.carried.get(position, NO_ROWS)
        values = np.delete(panel.inputs[:, position], carried) if len(carried) else panel.inputs[:, position]
        columns[name] = _describe(values) | {"carried_forward": len(carried)}
    missing = np.isnan(panel.target)
    labelled = panel.target[~missing] if missing.any() else panel.target
    summary = {
        "rows": panel.n_rows,
        "entities": panel.n_entities,
        "first": _as_json(panel.times.min()),
        "last": _as_json(panel.times.max()),
        "skipped_rows": panel.counts.skipped_rows,
        "incomplete_rows": panel.counts.incomplete_rows,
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
    return summary | {"columns": columns}


def _describe(values: Floats) -> dict[str, Any]:
    n = len(values)
    if not n:
        return {"count": 0, "mean": None, "min": None, "max": None}
    blocks = (values[start : start + _BLOCK_ROWS].copy() for start in range(0, n, _BLOCK_ROWS))
    sums, lows, highs = np.array([((block * _SHRINK).sum(), block.min(), block.max()) for block in blocks]).T
    mean = sums.sum() / n / _SHRINK
    return {"count": n, "mean": float(mean), "min": float(lows.min()), "max": float(highs.max())}


def _as_json(time: object) -> object:
    return time.isoformat() if isinstance(time, date) else time
