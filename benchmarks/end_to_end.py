"""Whole jobs, through the command and through Python: `python benchmarks/end_to_end.py [SECTION...]`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
import tomli_w
from scipy.signal import lfilter

from esnfed_core import datasets
from esnfed_simulations import simulate

SIZES = (1_000, 50_000, 500_000)
N_SITES = 3
# In a small process of its own, because a child's peak memory starts from its parent's.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def table(rows, history=None, n_inputs=4, n_classes=None):
    """Made-up histories of `history` rows each, or of the lengths listed, or one series."""
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, n_inputs))
    signal = lfilter([1], [1, -0.6], np.tanh(inputs[:, 0] * inputs[:, -1]) + inputs[:, 0])
    target = signal + 0.3 * rng.normal(size=rows)
    if n_classes:
        target = np.searchsorted(np.quantile(target, np.arange(1, n_classes) / n_classes), target)
    frame = pl.DataFrame(inputs).with_columns(t=np.arange(rows), y=target)
    if history is None:
        return frame
    return frame.with_columns(id=_owners(rows, history))


def _owners(rows, history):
    return (
        np.arange(rows) // history
        if isinstance(history, int)
        else np.repeat(np.arange(len(history)), history)
    )


def job_for(frame, kind, **tables):
    data = {
        "time": "t",
        "inputs": [name for name in frame.columns if name.startswith("column")],
        "target": "y",
    }
    task = {"kind": kind, **tables.pop("task", {})}
    if "id" in frame.columns:
        data["entity"] = "id"
    if kind == "classify":
        task["classes"] = list(range(frame["y"].max() + 1))
    if "privacy" in tables:
        tables["privacy"] = tables["privacy"] | {"ranges": {name: [-5, 5] for name in (*data["inputs"], "y")}}
        if kind == "classify":
            del tables["privacy"]["ranges"]["y"]
    return {"data": data, "task": task, **tables}


def command(*arguments):
    """Seconds and peak megabytes of one `esnfed` command."""
    program = [sys.executable, "-c", MEASURE, sys.executable, "-m", "esnfed_cli", *map(str, arguments)]
    done = subprocess.run(program, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    took, peak = done.stdout.split()[-2:]
    return float(took), int(peak) / 1024


def seconds(work, *arguments, **options):
    began = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - began


def train(job, frame, *options):
    Path("job.toml").write_text(tomli_w.dumps(job))
    frame.write_parquet("data.parquet")
    return command("simulate", "job.toml", "data.parquet", "--sites", N_SITES, "--out", "run", *options)


def header(*names):
    print(f"\n| {' | '.join(names)} |\n|---|{'--:|' * (len(names) - 1)}")


def row(*cells):
    print(
        "|",
        " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


JOBS = {
    "classify": ("classify", {}),
    "forecast, level": ("forecast", {}),
    "forecast, volatility": ("forecast", {"task": {"predict": "volatility", "horizon": 10}}),
    "logistic": ("classify", {"strategy": {"name": "logistic"}}),
    "private classify": ("classify", {"privacy": {"epsilon": 1.0}}),
} | {
    f"regress, {name}": ("regress", {"strategy": {"name": name}})
    for name in ("ridge", "lasso", "elastic-net", "huber", "quantile", "fedavg", "ensemble")
}


def job_and_table(name, rows):
    kind, tables = JOBS[name]
    frame = table(rows, 10, n_classes=2) if kind == "classify" else table(rows)
    return job_for(frame, kind, **tables), frame


def features():
    """Seconds through the command / through Python, with default settings."""
    header("Job", *(f"{rows:,} rows" for rows in SIZES), "Last step, Python")
    for name in JOBS:
        cells, took = [], []
        for rows in SIZES:
            job, frame = job_and_table(name, rows)
            took.append(seconds(simulate, job, frame, sites=N_SITES))
            cells.append(f"{train(job, frame)[0]:.1f} / {took[-1]:.1f}")
        row(name, *cells, f"{took[-1] / took[-2]:.1f}×")


def engines():
    """Seconds through the command, on the network engine / on Flower's."""
    header("Job", *(f"{rows:,} rows" for rows in SIZES))
    for name in JOBS:
        took = [
            [train(*job_and_table(name, rows), "--engine", engine)[0] for engine in ("network", "flower")]
            for rows in SIZES
        ]
        row(name, *(f"{network:.1f} / {flower:.1f}" for network, flower in took))


def shapes():
    """Default jobs through the command."""
    header("Data", "Train, s", "Peak, MB", "Predict, s", "Peak, MB")
    uneven = [500_000] + [5] * 100_000
    cases = {
        "50 inputs, 200,000 rows": ("regress", lambda: table(200_000, n_inputs=50)),
        "20 classes, 20,000 histories of 10": ("classify", lambda: table(200_000, 10, n_classes=20)),
        "1,000,000 histories of 3, classify": ("classify", lambda: table(3_000_000, 3, n_classes=2)),
        "1,000,000 histories of 3, regress": ("regress", lambda: table(3_000_000, 3)),
        "One of 500,000 among 100,000 of 5, classify": (
            "classify",
            lambda: table(10**6, uneven, n_classes=2),
        ),
        "One of 500,000 among 100,000 of 5, forecast": ("forecast", lambda: table(10**6, uneven)),
        "One series of 500,000 rows, 200 nodes": ("regress", lambda: table(500_000)),
        "One series of 5,000,000 rows, 200 nodes": ("regress", lambda: table(5_000_000)),
    }
    for name, (kind, make) in cases.items():
        frame = make()
        runs = train(job_for(frame, kind), frame), command("predict", "run", "data.parquet", "--out", "p.csv")
        row(name, *(cell for took, peak in runs for cell in (took, f"{peak:,.0f}")))


def scoring():
    """Seconds through the command, on a CSV file; then one new row from Python."""
    header("Command", *(f"{rows:,} rows" for rows in SIZES))
    frame = table(SIZES[1])
    train(job_for(frame, "regress"), frame)
    for rows in SIZES:
        table(rows).write_csv(f"{rows}.csv")
    for name, first, *rest in (
        ("check", "job.toml"),
        ("predict", "run", "--out", "p.csv"),
        ("evaluate", "run", "--out", "evaluation"),
    ):
        row(name, *(command(name, first, f"{rows}.csv", *rest)[0] for rows in SIZES))

    header("Small things", "ms")
    row("`esnfed --help`", 1000 * min(command("--help")[0] for _ in range(5)))
    for kind in ("regress", "forecast"):
        scorer = simulate(job_for(frame, kind), frame[:5000]).model.scorer()
        scorer.score(frame[:1000])
        took = [seconds(scorer.score, frame[at : at + 1]) for at in range(1000, 2000)]
        row(f"One new row, {kind}", 1000 * float(np.median(took)))
    frame = table(5000, 10, n_classes=2)
    model = simulate(job_for(frame, "classify"), frame).model
    took = [seconds(model.predict, frame[at : at + 10]) for at in range(0, 5000, 10)]
    row("One new history, classify", 1000 * float(np.median(took)))


def counterparties(n_names, n_periods=40, n_levels=None, **options):
    """A made-up panel of months, and a job for it."""
    frame = datasets.make_counterparties(n_names, n_periods, seed=0, period="month", **options).drop(
        "^true_pd.*$"
    )
    levels = list(datasets.SECTORS)
    if n_levels:
        levels = [f"sector {at}" for at in range(n_levels)]
        frame = frame.with_columns(sector=pl.format("sector {}", pl.col("name").hash() % n_levels))
    inputs = frame.drop("name", "date", "sector", "default").columns
    data = {
        "entity": "name",
        "time": "date",
        "inputs": inputs,
        "categories": {"sector": levels},
        "target": "default",
    }
    return {"data": data, "task": {"kind": "hazard"}}, frame


def hazard():
    """Hazard jobs through the command."""
    header("Panel", "Rows", "Train, s", "Peak, MB", "Predict, s")
    for name, shape, task in (
        ("500 names", {"n_names": 500}, {}),
        ("5,000 names", {"n_names": 5_000}, {}),
        ("50,000 names", {"n_names": 50_000}, {}),
        ("200 inputs", {"n_names": 5_000, "n_inputs": 200}, {}),
        ("500 levels", {"n_names": 5_000, "n_levels": 500}, {}),
        ("60 horizons", {"n_names": 2_000, "n_periods": 160}, {"horizons": list(range(1, 61))}),
    ):
        job, frame = counterparties(**shape)
        took, peak = train(job | {"task": job["task"] | task}, frame)
        row(
            name,
            f"{len(frame):,}",
            took,
            f"{peak:,.0f}",
            command("predict", "run", "data.parquet", "--out", "p.csv")[0],
        )


def latest():
    """A million counterparties' months, each scored from the state that the month before left."""
    train(*counterparties(5_000))
    header("Names", "Seconds", "Peak, MB")
    for month in counterparties(1_080_000, 3)[1].sort("date").partition_by("date"):
        month.write_parquet("month.parquet")
        took, peak = command("predict", "run", "month.parquet", "--state", "state", "--out", "p.csv")
        row(f"{len(month):,}", took, f"{peak:,.0f}")


if __name__ == "__main__":
    sections = {section.__name__: section for section in (features, engines, shapes, scoring, hazard, latest)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or sections:
            sections[name]()
