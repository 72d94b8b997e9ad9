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
make_counterparties(6000, 32, seed=0).drop("^true_pd.*$").write_csv(folder / "counterparties.csv")
crude_oil_frame().write_csv(folder / "crude.csv")
