"""A site whose export is wrong is found out, and one that is merely different is not."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from esnfed_client.guards.policy import Policy
from esnfed_client.workspace import Workspace
from esnfed_core.datasets import load_credit_default
from esnfed_core.errors import EsnfedError
from esnfed_core.models.model import MODEL_FILE
from esnfed_core.models.results import RECORD_FILE, VALIDATED_FILE
from esnfed_core.preparation.sizes import far_off, size_shares
from esnfed_core.tables.settings import FileSettings
from esnfed_protocols.job import Job
from esnfed_simulations import simulate
from support.samples import CREDIT_JOB, NARMA_JOB, narma_frame

INPUTS = Path(__file__).with_name("inputs")
UNITS = [INPUTS / f"units_site_{site}.csv" for site in "abc"]
DRAWS = {
    "narrow": lambda rng, n: np.exp(0.2 * rng.normal(size=n)),
    "log-normal": lambda rng, n: np.exp(rng.normal(size=n)),
    "amounts": lambda rng, n: np.exp(2.5 * rng.normal(size=n)),
    "even": lambda rng, n: rng.uniform(0, 80, n),
    "signed": lambda rng, n: rng.normal(size=n),
}


def accused(sites):
    own = [np.array([size_shares(column) for column in np.atleast_2d(site)]) for site in sites]
    return {at: list(far) for at, each in enumerate(own) if (far := far_off(each, sum(own)))}


def banks(n_sites=4):
    frame = load_credit_default()[: 6 * 8000]
    return [frame.filter(pl.col("account") % n_sites == at) for at in range(n_sites)]


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
@pytest.mark.parametrize("factor", [1, 5, 30, 100, 1000, 1 / 30, 1 / 100, 1e-6])
def test_other_units_accuse_their_site_alone(draw, factor):
    rng = np.random.default_rng(0)
    for n_sites in (3, 8):
        sites = [draw(rng, 2000) * (factor if at == 1 else 1) for at in range(n_sites)]
        assert accused(sites) == ({} if factor in (1, 5) else {1: [0]})


@pytest.mark.parametrize("draw", [*DRAWS.values(), lambda rng, n: 10 ** rng.uniform(2, 9, n)])
@pytest.mark.parametrize("n_sites", [2, 3, 5, 10])
def test_bands_of_one_quantity_pass_with_the_amounts_that_follow_it(draw, n_sites):
    rng = np.random.default_rng(1)
    size = np.sort(draw(rng, 5000))
    table = np.array([size, size * np.exp(rng.normal(size=5000)), rng.random(5000)])
    assert accused(np.array_split(table, n_sites, axis=1)) == {}


def test_percentages_at_one_site_stop_the_run_unless_its_policy_knows():
    with pytest.raises(EsnfedError, match=r"units-site-a.*'ratio'.*differing_columns = \[\"ratio\"\]"):
        simulate(INPUTS / "panel.toml", UNITS)
    plain, knowing = Policy(min_records=1), Policy(min_records=1, differing_columns=("Ratio",))
    with pytest.raises(EsnfedError, match="units-site-a"):
        simulate(INPUTS / "panel.toml", UNITS, policy=[plain, knowing, plain])
    assert simulate(INPUTS / "panel.toml", UNITS, policy=[knowing, plain, plain]).metrics


def test_a_target_in_other_units_stops_the_run():
    frames = [narma_frame(500, seed) for seed in range(3)]
    with pytest.raises(EsnfedError, match=r"site-3.*'y'"):
        simulate(NARMA_JOB, [*frames[:2], frames[2].with_columns(pl.col("y") * 100)])


def test_a_policy_that_lists_its_queries_still_permits_preparation():
    policy = Policy(summed_queries=("moments", "grams", "calibration", "evaluation"))
    assert simulate(CREDIT_JOB, banks(), policy=policy).metrics["failing_sites"] == 0


@pytest.mark.parametrize("labels", [1 - pl.col("default"), 0 * pl.col("default")], ids=["flipped", "zeros"])
def test_wrong_labels_are_counted_at_the_hub_and_named_at_their_site(labels, tmp_path):
    *sound, wrong = banks(5)
    run = simulate(CREDIT_JOB, [*sound, wrong.with_columns(default=labels)], tmp_path)
    assert run.metrics["failing_sites"] == 1
    page = (tmp_path / "report.html").read_text()
    assert "fails badly at 1 of the 5 sites" in page
    assert "Yes." not in page
    told = ["fails badly here" in path.read_text() for path in sorted(tmp_path.glob("sites/*/report.html"))]
    assert told == [False] * 4 + [True]


def test_a_regression_counts_a_site_whose_target_is_upside_down():
    frames = [narma_frame(1500, seed) for seed in range(5)]
    job = NARMA_JOB | {"reservoir": {"size": 100}}
    assert simulate(job, frames).metrics["failing_sites"] == 0
    frames[0] = frames[0].with_columns(y=0.76 - pl.col("y"))
    metrics = simulate(job, frames).metrics
    assert metrics["failing_sites"] == 1
    assert metrics["verdict"]["result"] != "better"


def test_in_a_private_run_the_findings_stay_at_the_site(tmp_path):
    sites = banks(5)
    sites[3] = sites[3].with_columns(pl.col("limit") / 1000)
    sites[4] = sites[4].with_columns(default=1 - pl.col("default"))
    job = {key: CREDIT_JOB[key] for key in ("data", "task")} | {"privacy": {"epsilon": 8}}
    run = simulate(job, sites, tmp_path)
    assert "fail" not in json.dumps(run.record)
    pages = [path.read_text() for path in sorted(tmp_path.glob("sites/*/report.html"))]
    assert ["fails badly here" in page for page in pages] == [False] * 4 + [True]
    assert ["are far smaller than in training" in page for page in pages] == [False] * 3 + [True, False]


def test_a_site_tells_its_operator_of_an_export_that_shrank(tmp_path, caplog):
    frame, job = banks()[0], Job.of(CREDIT_JOB)
    run = simulate(job, frame)
    files = dict.fromkeys((MODEL_FILE, VALIDATED_FILE), run.model.to_bytes())
    files[RECORD_FILE] = json.dumps(run.record).encode()
    for name, rows, told in (("a", 12_000, False), ("b", 11_400, False), ("c", 3000, True)):
        site = Workspace(job, frame[:rows], FileSettings(), tmp_path, name, min_records=1, cache_bytes=0)
        site.receive(files)
        site.write_report()
        words = "has 3,000 rows, and had 11,400"
        assert (
            (words in caplog.text)
            == (words in (tmp_path / "runs" / name / "report.html").read_text())
            == told
        )
