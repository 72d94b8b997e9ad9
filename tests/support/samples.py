"""Small jobs and tables, and a way to run the command."""

import subprocess
import sys

import numpy as np
import polars as pl

from esnfed_core.datasets import narma10

SMALL = {"size": 30, "leaking_rate": 0.5, "input_scaling": 0.5}
CREDIT_COLUMNS = {
    "time": "month",
    "entity": "account",
    "inputs": ["status", "bill", "paid", "limit"],
    "target": "default",
}
CREDIT_JOB = {"data": CREDIT_COLUMNS, "task": {"kind": "classify"}, "reservoir": SMALL}
NARMA_JOB = {
    "data": {"time": "t", "inputs": ["u"], "target": "y"},
    "task": {"kind": "regress"},
    "reservoir": SMALL | {"leaking_rate": 1.0},
}


def forecast_job(**task):
    return {"data": {"time": "t", "target": "v"}, "task": {"kind": "forecast", **task}}


def narma_frame(n, seed=0):
    u, y = narma10(n, rng=seed)
    return pl.DataFrame({"t": np.arange(len(u)), "u": u.ravel(), "y": y.ravel()})


def series_frame(values):
    return pl.DataFrame({"t": np.arange(len(values)), "v": values})


def autoregressive(n, persistence, seed=0):
    values = np.random.default_rng(seed).normal(size=n)
    for at in range(1, n):
        values[at] += persistence * values[at - 1]
    return values


def esnfed(*arguments, cwd=None):
    command = [sys.executable, "-m", "esnfed_cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)
