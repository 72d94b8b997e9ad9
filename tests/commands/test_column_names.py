"""Names that polars would take for patterns."""

import polars as pl
import pytest

from esnfed_core.datasets import make_counterparties
from esnfed_core.tables import write_csv
from esnfed_simulations import simulate

PLAIN = ["name", "date", "sector", "debt", "cash", "default"]
ODD = ["^n.*$", "^d$", "^s$", "^a$", "*", "^y$"]
PANEL = make_counterparties(600, 12, seed=1).select(PLAIN)


def scores(names, folder, form):
    entity, time, sector, debt, cash, target = names
    source = PANEL.clone()
    source.columns = names
    if form != "frame":
        getattr(source, f"write_{form}")(source := folder / f"panel.{form}")
    data = {"entity": entity, "time": time, "inputs": [debt, cash], "target": target}
    job = {"data": data | {"categories": {sector: ["energy"]}}, "task": {"kind": "hazard", "horizons": [1]}}
    model = simulate(job | {"federation": {"deliver": False}}, source, sites=3).model
    write_csv(model.predict(source, latest=True), folder / "scores.csv")
    return pl.read_csv(folder / "scores.csv")


@pytest.mark.parametrize("form", ["csv", "parquet", "frame"])
def test_a_name_is_never_a_pattern(tmp_path, form):
    plain, odd = scores(PLAIN, tmp_path, form), scores(ODD, tmp_path, form)
    assert odd.columns[:2] == ODD[:2] and odd.rows() == plain.rows()
