"""Small private jobs of every kind, with data that has something to learn."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from esnfed_protocols.job import Job

RANGES = {"a": (-4, 4), "b": (-4, 4), "y": (-10, 10)}
TASKS = {
    "classify": {"kind": "classify"},
    "three classes": {"kind": "classify", "classes": [0, 1, 2]},
    "hazard": {"kind": "hazard", "horizons": [1, 2], "until": 6},
    "regress": {"kind": "regress"},
    "level": {"kind": "forecast"},
    "seasonal": {
        "kind": "forecast",
        "horizons": [1, 2],
        "season": 2,
        "scale": "own",
        "baseline": "smoothing",
    },
    "volatility": {"kind": "forecast", "predict": "volatility", "horizon": 3},
}


def private_job(task="regress", entities=False, flagged=False, epsilon=1.0, **tables):
    data = {"time": "t", "inputs": ["a", "b"], "target": "y"}
    data |= {"entity": "id"} if entities or TASKS[task]["kind"] in ("classify", "hazard") else {}
    data |= {"held_out": "test"} if flagged else {}
    privacy = {"epsilon": epsilon, "ranges": RANGES} | tables.pop("privacy", {})
    privacy = {} if privacy["epsilon"] is None else privacy
    return Job.of({"data": data, "task": TASKS[task], "privacy": privacy, "reservoir": {"size": 20}} | tables)


def table_for(job, rows, seed=0, length=5):
    """y follows a, a little noisily. A single series runs on weekdays."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, rows))
    y = np.roll(a, 1) if job.task.kind == "forecast" else a + 0.5 * np.roll(b, 1)
    y = y + 0.3 * noise
    if job.task.kind == "classify":
        y = np.digitize(y, [0.5] if job.task.n_targets == 2 else [-0.5, 0.5]).astype(float)
    if job.task.kind == "hazard":
        y = (np.roll(a, 1) + noise > 1.5).astype(float)
    columns = {"a": a, "b": b, "y": y}
    if job.data.entity is None:
        days = [date(1900, 1, 1) + timedelta(7 * (row // 5) + row % 5) for row in range(rows)]
        return pl.DataFrame(columns | {"t": days, "test": np.arange(rows) > 0.7 * rows})
    ids, times = np.divmod(np.arange(rows), length)
    test = ids % 3 == 0 if job.task.kind == "classify" else times >= length - 2
    return pl.DataFrame(columns | {"id": ids + seed * rows, "t": times, "test": test})
