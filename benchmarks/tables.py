"""Reading 5 million rows into a panel, against polars reading the same file and doing nothing with it.

Usage: python benchmarks/tables.py [ROWS]
"""

import sys
import tempfile
import timeit
from collections.abc import Iterator
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from esnfed_core.tables import read_panel
from esnfed_core.tables.settings import DataSettings

INPUTS = ("status", "bill", "paid", "limit")
PANEL = DataSettings(time="time", entity="account", inputs=INPUTS, target="default")
SERIES = DataSettings(time="time", inputs=INPUTS, target="default")
REPEATS = 3


def accounts(n_rows: int, n_months: int) -> pl.DataFrame:
    rng, rows = np.random.default_rng(0), np.arange(n_rows)
    months = pl.date_range(date(2000, 1, 1), date(2020, 1, 1), "1mo", eager=True)
    return pl.DataFrame(
        {
            "account": rows // n_months,
            "time": months.gather(rows % n_months),
            "status": rng.integers(-2, 9, n_rows),
            "bill": rng.normal(5e4, 2e4, n_rows).round(2),
            "paid": rng.exponential(5e3, n_rows).round(2),
            "limit": rng.integers(1, 50, n_rows) * 10_000,
            "default": rng.integers(0, 2, n_rows),
        }
    )


def files(n_rows: int) -> Iterator[tuple[str, pl.DataFrame, DataSettings, dict[str, Any]]]:
    panel = accounts(n_rows, 50)
    seconds = pl.lit(datetime(2024, 1, 1)) + pl.duration(seconds=pl.int_range(n_rows))
    gaps = pl.when(pl.int_range(n_rows).hash() % 50 > 0).then("bill")
    named = panel.with_columns(account=pl.format("ACC{}", "account"))
    yield "Panel, by account", panel, PANEL, {}
    yield "Panel, by account, 5 rows each", accounts(n_rows, 5), PANEL, {}
    yield "Panel, by account, 2% NA", panel.with_columns(gaps), PANEL, {"null_value": "NA"}
    yield "Panel, by month, text ids", named.sort("time", maintain_order=True), PANEL, {}
    yield "Panel, shuffled, text ids", named.sample(fraction=1, shuffle=True, seed=0), PANEL, {}
    yield "Series, timestamps", panel.with_columns(time=seconds).drop("account"), SERIES, {}
    yield "Panel, semicolons, decimal commas", panel, PANEL, {"separator": ";", "decimal_comma": True}


def polars_in_order(path: Path, job: DataSettings, **options: Any) -> pl.DataFrame:
    keys = [key for key in (job.entity, job.time) if key]
    return pl.read_csv(path, try_parse_dates=True, **options).sort(keys)


def main(n_rows: int) -> None:
    print("| File | `read_panel` (s) | `pl.read_csv` (s) | Ratio | Ratio to polars with dates and a sort |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        for name, frame, job, written in files(n_rows):
            frame.write_csv(path, **written)
            options = {key.replace("null_value", "null_values"): value for key, value in written.items()}
            calls = (
                partial(read_panel, path, job, classes=(0, 1)),
                partial(pl.read_csv, path, **options),
                partial(polars_in_order, path, job, **options),
            )
            rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(REPEATS)]
            ours, bare, full = np.min(rounds, axis=0)
            print(f"| {name} | {ours:.2f} | {bare:.2f} | {ours / bare:.2f} | {ours / full:.2f} |", flush=True)
    row = accounts(1, 1).drop("default").with_columns(account=pl.lit("ACC1"))
    best = min(timeit.repeat(partial(read_panel, row, PANEL, need_target=False), number=200, repeat=5))
    print(f"\nA data frame of one row: {best / 200 * 1e6:.0f} µs")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000)
