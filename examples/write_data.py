"""Write the CSV files that the example jobs read: `python write_data.py DIR`."""

import sys
from pathlib import Path

import polars as pl

from esnfed_core.datasets import crude_oil_frame, japanese_vowels_frame, make_counterparties
from esnfed_simulations.demo import credit_panel

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for name, frame in {"credit": credit_panel(), "vowels": japanese_vowels_frame()}.items():
    frame.filter(~pl.col("test")).drop("test").write_csv(folder / f"{name}.csv")
    frame.filter("test").drop("test").write_csv(folder / f"{name}-new.csv")
crude_oil_frame().write_csv(folder / "crude.csv")

# Seven years to train on, whole and as three banks' books. Then the next quarter, and all eight years.
panel = make_counterparties(6000, 32, seed=0).drop("^true_pd.*$")
known = panel.filter(pl.col("date").dt.year() < 2007)
known.write_csv(folder / "counterparties.csv")
for at, bank in enumerate(("north", "south", "west")):
    known.filter(pl.col("name").str.slice(1).cast(pl.Int64) % 3 == at).write_csv(folder / f"{bank}.csv")
panel.filter(date=pl.date(2007, 3, 31)).write_csv(folder / "2007Q1.csv")
panel.write_csv(folder / "a-year-on.csv")
