"""A hazard model's report from sums, against the same figures worked out from its scores, row by row."""

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from esnfed_core import EsnfedError, evaluate, load_model
from esnfed_core.datasets import make_counterparties
from esnfed_core.models.back_tests import BackTests
from esnfed_simulations import simulate

FIRST, LAST, HORIZONS = 14, 23, (2, 4)
JOB = {
    "data": {"entity": "name", "time": "t", "inputs": ["assets", "debt", "income"], "target": "default"},
    "task": {"kind": "hazard", "horizons": HORIZONS, "monotone": {"income": "decreasing"}},
    "validation": {"from": FIRST, "refit": False},
    "reservoir": {"size": 20},
}


@pytest.fixture(scope="module")
def panel():
    return make_counterparties(3000, LAST + 1, seed=1).with_columns(
        t=pl.col("date").rank("dense").cast(int) - 1
    )


@pytest.fixture(scope="module")
def trained(panel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hazard")
    return simulate(JOB, panel, folder, sites=3), folder


@pytest.fixture(scope="module")
def rows(panel, trained):
    """Each score, with the periods until that name's next default."""
    marks = panel.select(pl.col("name").cast(pl.String), "t", "default").sort("name", "t")
    wait = pl.when(pl.col("default") == 1).then("t").backward_fill().over("name") - pl.col("t")
    return trained[0].model.predict(panel).join(marks.with_columns(wait=wait.fill_null(99)), on=["name", "t"])


def test_the_sample_and_each_period(trained, rows, panel):
    metrics, held_out = trained[0].metrics, rows.filter(pl.col("t").is_between(FIRST, LAST - 2))
    assert metrics["sample"] == {
        "periods": f"{FIRST} to {LAST - 2}",
        "names": held_out["name"].n_unique(),
        "defaults": held_out.filter(pl.col("wait") <= 2)
        .select("name", pl.col("t") + pl.col("wait"))
        .n_unique(),
        "rows_in_default": panel["default"].sum(),
        "rows_without_outcome": len(rows.filter(pl.col("t") > LAST - 2)),
    }
    assert len(metrics["by_period"]) == LAST - 1 - FIRST
    for found in metrics["by_period"]:
        own = held_out.filter(t=int(found["period"]))
        pds, failed = own["pd_2"], own["wait"] <= 2
        assert (found["names"], found["defaults"]) == (len(own), failed.sum())
        assert found["pd"] == pytest.approx(pds.mean())
        assert found["auc"] == pytest.approx(roc_auc_score(failed, pds), abs=0.002)
        assert found["ks"] == pytest.approx(
            stats.ks_2samp(pds.filter(failed), pds.filter(~failed))[0], abs=0.02
        )
        assert found["average_precision"] == pytest.approx(average_precision_score(failed, pds), abs=0.015)


def test_grades_and_horizons_use_windows_that_do_not_overlap(trained, rows):
    metrics = trained[0].metrics
    for found, horizon in zip(metrics["term_structure"], HORIZONS, strict=True):
        own = rows.filter(pl.col("t").is_in(range(FIRST, LAST - horizon + 1, horizon)))
        assert (found["names"], found["defaults"]) == (len(own), (own["wait"] <= horizon).sum())
        assert found["pd"] == pytest.approx(own[f"pd_{horizon}"].mean())
    cohorts = rows.filter(pl.col("t").is_in(range(FIRST, LAST - 1, 2)))
    for found in metrics["grades"]:
        own = cohorts.filter(grade=found["grade"])
        assert (found["names"], found["defaults"]) == (len(own), (own["wait"] <= 2).sum())


def test_the_migration_matrix(trained, rows):
    later = rows.select("name", pl.col("t") - 2, end="grade")
    moves = rows.filter(pl.col("t").is_in(range(FIRST, LAST - 1, 2))).join(
        later, on=["name", "t"], how="left"
    )
    expected = np.zeros((13, 15), int)
    for grade, end, wait in moves.select("grade", "end", "wait").iter_rows():
        expected[grade - 1, 13 if wait <= 2 else 14 if end is None else end - 1] += 1
    assert trained[0].metrics["migration"]["counts"] == expected.tolist()
    assert expected[:, 13:].any(axis=0).all()


def test_evaluate_and_each_site_give_the_same_tests(trained, panel):
    run, folder = trained
    again = evaluate(run.model, panel)["metrics"]
    assert (again["migration"], again["sample"]) == (run.metrics["migration"], run.metrics["sample"])
    assert again["psi"]["inputs"] == pytest.approx(run.metrics["psi"]["inputs"])
    assert sum(own["sample"]["defaults"] for own in run.own_scores.values()) == again["sample"]["defaults"]
    for page in ("report.html", "sites/site-1/report.html", "sites/site-1/tuned/report.html"):
        text = (folder / page).read_text()
        assert all(words in text for words in ("Out of time", "Jeffreys", "By period", "Migration", "PSI"))


def test_a_period_that_too_few_sites_cover_is_not_summed_by_itself():
    found = BackTests.over(np.arange(10, 20), covered=np.array([11, 12, 13, 15, 16, 17]))
    assert found.spans == ((10, 11), (12, 12), (13, 14), (15, 15), (16, 16), (17, 19))
    assert found.starts == (12, 15, 16)


def test_the_hub_applies_that_rule(panel):
    banks = [
        panel.filter(pl.col("name").rank("dense") % 3 == at, pl.col("t") <= LAST - 3 * (at > 0))
        for at in range(3)
    ]
    metrics = simulate(JOB | {"federation": {"deliver": False}}, banks).metrics
    assert metrics["by_period"][-1]["period"] == f"{LAST - 5} to {LAST - 2}"
    assert sum(each["names"] for each in metrics["by_period"]) == metrics["examples"]


def test_a_site_that_is_all_history_or_all_new_still_gets_its_report(panel, tmp_path):
    banks = [panel.filter(pl.col("name").rank("dense") % 5 == at) for at in range(5)]
    banks[3:] = banks[3].filter(pl.col("t") < FIRST), banks[4].filter(pl.col("t") >= FIRST)
    simulate(JOB, banks, tmp_path)
    assert len(list(tmp_path.glob("sites/*/report.html"))) == 5


def test_reasons_shift_and_monotone_effects(trained, panel):
    model, sample = trained[0].model, panel[:3000]
    plain, richer = (
        model.predict(sample),
        sample.with_columns(pl.col("income") + 50.0 * (pl.col("t") % 3 == 0)),
    )
    for each in (model, load_model(trained[1] / "sites/site-2/tuned")):
        assert (each.predict(richer)["pd_4"] <= each.predict(sample)["pd_4"] + 1e-15).all()
    with pytest.raises(EsnfedError, match="Every row is in default"):
        model.shifted_to(0.05, sample.with_columns(pl.lit(1).alias(model.data.target)))
    shifted = model.shifted_to(0.05, sample).predict(sample)
    assert shifted["pd_2"].mean() == pytest.approx(0.05)
    assert stats.spearmanr(shifted["pd_2"], plain["pd_2"])[0] == pytest.approx(1)
    indebted = sample.with_columns(pl.col("debt") * pl.when(pl.col("t") >= 12).then(6).otherwise(1))
    # A small name's assets count against it too, so these are of at least the usual size.
    sizeable = sample.filter(t=12).filter(pl.col("assets") > pl.col("assets").median())["name"]
    scores = model.predict(indebted.filter(pl.col("name").is_in(sizeable.to_list())), reasons=1)
    assert (scores.filter(t=12)["reason_1"] == "debt").mean() > 0.9
