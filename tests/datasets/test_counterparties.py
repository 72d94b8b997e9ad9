"""The made-up panel, against what happens in it."""

import polars as pl
import pytest

from esnfed_core.datasets import SECTORS, make_counterparties
from esnfed_core.errors import EsnfedError

PERIODS = 24


@pytest.fixture(scope="module")
def panel():
    frame = make_counterparties(20_000, PERIODS, seed=0, horizons=(1, 4, 8))
    return frame.with_columns(t=pl.col("date").rank("dense").cast(pl.Int64) - 1)


@pytest.mark.parametrize("horizon", [1, 4, 8])
def test_realised_rates_match_the_true_pds(panel, horizon):
    next_default = pl.when(pl.col("default") == 1).then("t").backward_fill().over("name")
    rows = (
        panel.with_columns(happened=(next_default - pl.col("t") <= horizon).fill_null(False))
        # Windows that do not overlap, so that the usual standard error holds.
        .filter(pl.col("default") == 0, pl.col("t") % horizon == 0, pl.col("t") + horizon < PERIODS)
        .rename({f"true_pd_{horizon}": "pd"})
    )
    pd, decile = pl.col("pd"), pl.col("pd").rank() * 10 // (pl.len() + 1)
    for split in (pl.col("t") < 0, decile, pl.col("sector"), pl.col("t") > 10, pl.col("cash").is_null()):
        errors = rows.group_by(split.alias("part")).agg(
            z=(pl.col("happened") - pd).sum() / (pd * (1 - pd)).sum().sqrt()
        )
        assert errors["z"].abs().max() < 3.5


def test_the_true_pd_follows_from_a_row_and_the_one_before(panel):
    band = (((pl.col("debt") / pl.col("assets")).log() + 2.3) / 0.16).floor()
    follows = (pl.col("t").diff() == 1) & (pl.col("default").shift() == 0)
    move = pl.when(follows).then(band.diff()).otherwise(0).over("name")
    known = panel.with_columns(band=band, move=move, loss=pl.col("income") < 0).filter(default=0)
    pds = known.group_by("sector", "band", "move", "loss").agg(pl.col("true_pd_4").n_unique())
    assert pds["true_pd_4"].max() == 1


def test_it_has_what_real_panels_have(panel):
    time, default = pl.col("t"), pl.col("default")
    shares = (
        panel.group_by("name")
        .agg(
            late=time.first() > 0,
            gap=(time.diff() > 1).any(),
            left=(time.last() < PERIODS - 3) & (default.sum() == 0),
            defaulted=default.sum() > 0,
            cured=(default.diff() < 0).any(),
            missing=pl.col("cash").is_null().any(),
        )
        .drop("name")
        .mean()
    )
    assert all(0.02 < share < 0.9 for share in shares.row(0))
    assert set(panel["sector"]) == set(SECTORS)
    assert panel["assets"].max() > 500 * panel["assets"].median()
    assert panel["true_pd_1"].is_null().equals(panel["default"] == 1)
    assert (panel["true_pd_1"] < panel["true_pd_4"]).all()


def test_a_seed_fixes_it_and_the_options_shape_it():
    first, second = (make_counterparties(30, 3, seed=1, period="month", n_inputs=30) for _ in range(2))
    assert first.equals(second)
    assert first["date"].unique().sort().cast(pl.String).to_list() == [
        "2000-01-31",
        "2000-02-29",
        "2000-03-31",
    ]
    assert first["x30"].is_finite().all()
    with pytest.raises(EsnfedError, match="horizon"):
        make_counterparties(30, 3, horizons=[0])
