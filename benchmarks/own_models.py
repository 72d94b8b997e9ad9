"""Each bank alone, with the shared model, and with that tuned: `python benchmarks/own_models.py [PANEL]`.

Each is scored on the bank's own held-out records. PANEL is the one that benchmarks/hazard.py reads.
"""

import sys

import numpy as np
import polars as pl

from esnfed_simulations import demo, simulate
from hazard import LAST_YEAR, N_SITES, job_for


def compare(title, runs):
    sites = [own for run in runs for own in run.own_scores.values()]
    models = [(own["baselines"]["This site alone"], own, own["tuned"]) for own in sites]
    areas, briers = (
        np.mean([[each[key] for each in three] for three in models], 0) for key in ("auc", "brier")
    )
    worse = sum(own["tuned"]["verdict"]["result"] == "worse" for own in sites)
    print(
        f"| {title} |",
        *(f"{each:.4f} |" for each in areas),
        *(f"{each / briers[0]:.3f} |" for each in briers[1:]),
        f"{worse} of {len(sites)} |",
    )


def resplit(banks):
    """Three splits, which hold every account out once."""
    third = (pl.col("account").cast(pl.Int64) + pl.col("account").cast(pl.Int64) // 200) % 3
    return [{name: table.with_columns(test=third == at) for name, table in banks.items()} for at in range(3)]


def by_size(panel):
    size = pl.col("assets").first().over("firm", order_by="year")
    return panel.with_columns(bank=(size.rank("min") - 1) * N_SITES // pl.len()).partition_by("bank")


if __name__ == "__main__":
    print("| Banks | AUC alone | shared | tuned | Brier over alone's, shared | tuned | Tuned clearly worse |")
    compare("Cards, by limit", [simulate(demo.JOB, each) for each in resplit(demo.banks())])
    compare("Cards, the demo", [simulate(demo.PRIVATE_JOB, each) for each in resplit(demo.consortium())])
    for panel in map(pl.read_parquet, sys.argv[1:]):
        job = job_for(panel, panel["year"].max(), validation={"from": LAST_YEAR + 1})
        compare("Companies, by size", [simulate(job, by_size(panel))])
