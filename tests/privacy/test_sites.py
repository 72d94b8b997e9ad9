"""Real sites in a private job: the noise that they add, the ledger that they keep, and what they refuse."""

import json
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from multiprocessing import get_context

import numpy as np
import polars as pl
import pytest
from scipy import stats
from typer.testing import CliRunner

from esnfed_cli.main import app
from esnfed_client import release, workspace
from esnfed_client.guards import ledger
from esnfed_client.guards.ledger import LEDGER_FILE, Ledger
from esnfed_client.guards.policy import Policy
from esnfed_core.data.units import Blocks
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_core.models.results import OWN_SCORES_FILE
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.statistics.base import Features
from esnfed_core.statistics.noisy.gram import NoisyGram
from esnfed_core.statistics.noisy.magnitudes import Magnitudes
from esnfed_core.statistics.noisy.spacing import Spacing
from esnfed_protocols import messages as m
from esnfed_protocols.privacy import rho_of
from esnfed_server.run import train
from support.fallible_sites import MOMENTS, Consortium, StandInHub, make_job, pieces_of
from support.private import private_job, table_for

QUICK = {"timeout": 0.05, "wait": 0.05, "min_sites": 3}
JOB = private_job(entities=True, federation=QUICK)


def consortium_of(folder, n_sites=3, job=JOB, **policy):
    consortium = Consortium(folder, n_sites, Policy(**policy), absences=True)
    for seed, name in enumerate(consortium.names):
        consortium.replace(name, table_for(job, 200, seed))
    return consortium


def blank_gram(share=1.0, activation="tanh", **terms):
    """Some 45,000 values whose true total is zero, but for a few of no account."""
    scaling = Scaling(np.zeros(2), np.ones(2), np.zeros(1), np.ones(1))
    features = Features.of(
        private_job().task.features(scaling, ReservoirSettings(size=3, activation=activation))
    )
    projection = np.zeros((6, terms.pop("width", 300)))
    return NoisyGram(
        share=share, features=features, projection=projection, clip=1e9, probe=0, target_weight=1, **terms
    )


def small(share, **terms):
    return blank_gram(share, width=1, **terms)


def assert_variance(noise, times_promised, share=1.0):
    """Within 4%, which is six standard errors."""
    promised = 2 / (2 * share * rho_of(1, 1e-5))
    assert noise.var() / promised == pytest.approx(times_promised, rel=0.042)
    assert stats.normaltest(noise).pvalue > 1e-9


@pytest.mark.parametrize(
    ("n_sites", "lost", "min_cohort", "colluders"),
    [(3, "", 3, 1), (4, "", 3, 1), (6, "ef", 3, 1), (6, "", 5, 2), (2, "", 2, 0)],
)
def test_the_noise_is_enough_without_that_of_the_colluders(tmp_path, n_sites, lost, min_cohort, colluders):
    consortium = consortium_of(tmp_path, n_sites, min_cohort=2)
    consortium.replace("b", policy=Policy(min_cohort=min_cohort))
    consortium.lose(lost, at="upload")
    job, n = private_job(entities=True, federation=QUICK | {"min_sites": 2}), n_sites - len(lost)
    with consortium.federation(job) as federation:
        total = federation.sum(blank_gram(0.5))["total"]
        assert federation.sharers == n - colluders
    assert_variance(total * np.sqrt((n - colluders) / n), 1, share=0.5)


def test_a_repeated_sum_has_fresh_noise_and_a_fresh_charge(tmp_path):
    consortium = consortium_of(tmp_path, 6)
    consortium.lose("def", at="upload")
    with pytest.raises(EsnfedError, match="past the job's ε"):
        consortium.sum_once(JOB, small(0.6))


def test_without_masks_each_site_adds_all_the_noise(tmp_path):
    consortium = consortium_of(tmp_path, allow_unmasked=True)
    job = private_job(entities=True, federation=QUICK, privacy={"secure_aggregation": False})
    consortium.sum_once(job, blank_gram())
    for _, answer in consortium.replies("answered"):
        assert_variance(answer.values, 1)
    assert len(consortium.replies("answered")) == 3


def test_a_job_without_masks_does_not_share_its_noise_if_the_hub_asks_for_masks(tmp_path):
    job = private_job(entities=True, privacy={"secure_aggregation": False})
    hub = StandInHub(consortium_of(tmp_path, allow_unmasked=True), job)
    assert "no secure aggregation" in hub.send("a", m.Upload, query=pieces_of(small(1))).reason


def test_two_runs_never_share_noise(tmp_path):
    first, second = (consortium_of(tmp_path / name).sum_once(JOB, blank_gram())["total"] for name in "12")
    assert stats.pearsonr(first, second).pvalue > 1e-9
    assert (first == second).mean() < 1e-3


def test_a_run_goes_on_when_a_site_leaves(tmp_path):
    consortium = consortium_of(tmp_path, 6)
    with consortium.federation(JOB) as federation:
        federation.sum(small(0.3))
        consortium.lose("f", at="upload")
        federation.sum(small(0.3))
        federation.sum(small(0.1))
        assert federation.sites == tuple("abcde")


def test_a_run_cannot_exceed_its_epsilon_even_by_restarting(tmp_path):
    consortium = consortium_of(tmp_path)
    consortium.sum_once(JOB, small(0.6))
    consortium.restart(*consortium.names)
    consortium.sum_once(JOB, small(0.4))
    uploads = len(consortium.replies("uploaded"))
    with pytest.raises(EsnfedError, match="past the job's ε of 1"):
        consortium.sum_once(JOB, small(1e-6))
    assert len(consortium.replies("uploaded")) == uploads


def test_held_out_units_have_a_budget_of_their_own_only_within_one_cut(tmp_path):
    job = private_job(federation=QUICK)
    with consortium_of(tmp_path, job=job).federation(job) as federation:
        federation.sum(small(0.9, blocks=Blocks(span=5, washout=0)))
        federation.sum(small(0.9, blocks=Blocks(span=5, washout=0), held_out=True))
        with pytest.raises(EsnfedError, match="past the job's ε"):
            federation.sum(small(0.2, blocks=Blocks(span=6, washout=0), held_out=True))


def test_what_a_run_left_unspent_cannot_be_saved_for_a_later_export(tmp_path, monkeypatch):
    job = private_job("classify", flagged=True, federation=QUICK)
    consortium, query = consortium_of(tmp_path, job=job), Spacing(share=0.1)
    consortium.sum_once(job, query)

    class Tomorrow(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(hours=13)

    monkeypatch.setattr(ledger, "datetime", Tomorrow)
    with pytest.raises(EsnfedError, match=r"12 hours.*Start a new run"):
        consortium.sum_once(job, query)
    with consortium.federation(job, "another") as federation:
        federation.sum(query)


def test_a_unit_stays_in_its_part_when_an_export_changes_its_mark(tmp_path, monkeypatch):
    """Or it would pay for both parts' answers, and the run is charged for one."""
    monkeypatch.setattr(release, "with_noise", lambda values, deviation: values)
    job = private_job("classify", flagged=True, federation=QUICK)
    consortium, query = consortium_of(tmp_path, job=job), Magnitudes(share=0.4, columns=("a",))

    def n_units(run, held_out):
        with consortium.federation(job, run) as federation:
            counts = federation.sum(query.model_copy(update={"held_out": held_out}))["counts"]
        return round(counts.sum())

    marked = n_units("run", held_out=True)
    for name, table in consortium.tables.items():
        consortium.replace(name, table.with_columns(test=~pl.col("test")))
    assert (n_units("run", held_out=False), n_units("run", held_out=True)) == (120 - marked, marked)
    assert n_units("next", held_out=False) == marked == 42


@pytest.mark.parametrize("part", ["training", "held-out"])
def test_a_site_fits_no_model_of_its_own_for_the_sake_of_one_unit(tmp_path, part):
    """The hub can choose that unit, and could see the fit slow a later reply."""
    job = private_job(entities=True, flagged=True, federation=QUICK)
    consortium = consortium_of(tmp_path, job=job)
    marks = (pl.col("id") == 7) ^ (part == "training")
    consortium.replace("a", consortium.tables["a"].with_columns(test=marks))
    train(job, consortium, consortium.roster, tmp_path / "out", run_id="run")
    consortium.write_reports()
    scores = [json.loads((tmp_path / name / "runs/run" / OWN_SCORES_FILE).read_text()) for name in "ab"]
    assert [each is None for each in scores] == [True, False]


@pytest.mark.parametrize("job", [JOB, make_job()], ids=["private", "exact"])
def test_no_reply_waits_for_the_own_report_and_its_failure_stays_at_the_site(
    tmp_path, monkeypatch, caplog, job
):
    begun = []

    def fail(folder, *_, **__):
        begun.append(folder)
        raise ValueError("a cell")

    monkeypatch.setattr(workspace, "write_own_report", fail)
    consortium = Consortium(tmp_path) if job.privacy.epsilon is None else consortium_of(tmp_path)
    train(job, consortium, consortium.roster, tmp_path / "out", run_id="run")
    assert (begun, len(consortium.replies("done"))) == ([], 6)
    consortium.write_reports()
    assert len(begun) == caplog.text.count("could not finish its own report") == 3
    assert "a cell" in (tmp_path / "a/runs/run/error.txt").read_text()
    assert "a cell" not in caplog.text


def test_rows_held_out_of_units_that_also_train_share_the_budget(tmp_path):
    job = private_job(entities=True, flagged=True, federation=QUICK)
    with consortium_of(tmp_path, job=job).federation(job) as federation:
        federation.sum(small(0.9))
        with pytest.raises(EsnfedError, match="past the job's ε"):
            federation.sum(small(0.2, held_out=True))


def test_an_exhausted_budget_refuses_the_job_at_its_opening(tmp_path):
    consortium = consortium_of(tmp_path, total_epsilon=1.5)
    for run in ("first", "second"):
        with consortium.federation(JOB, run) as federation:
            federation.sum(small(0.01))
    consortium.restart(*consortium.names)
    with (
        pytest.raises(EsnfedError, match=r"budget has room for ε = 0\.289"),
        consortium.federation(JOB, "third"),
    ):
        pass
    # An old run's name with another job is a new run.
    with pytest.raises(EsnfedError, match="budget has room"), consortium.federation(private_job(), "first"):
        pass


def test_the_charge_is_on_the_disk_before_the_answer_leaves(tmp_path):
    consortium, seen = consortium_of(tmp_path), []

    def look(name, request, reply):
        if request.kind == "upload":
            seen.append(Ledger(tmp_path / name, 10, 1e-5).charges()[0].share_used)
        return reply

    consortium.tamper = look
    consortium.sum_once(JOB, small(0.25))
    assert seen == [0.25] * 3


def test_a_site_that_cannot_write_its_ledger_sends_nothing(tmp_path):
    consortium = consortium_of(tmp_path)
    (tmp_path / "a" / "ledger.lock").mkdir(parents=True)
    with pytest.raises(EsnfedError, match="a refused"):
        consortium.sum_once(JOB, small(0.25))
    assert "a" not in dict(consortium.replies("uploaded"))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: "", "damaged"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"rho": 0.0', '"rho": 0.00'), "damaged"),
        (lambda text: json.dumps(json.loads(text) | {"charges": []}), "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: json.dumps({"version": 99}), "newer format"),
    ],
)
def test_a_damaged_ledger_refuses_the_job(tmp_path, damage, words):
    consortium = consortium_of(tmp_path)
    consortium.sum_once(JOB, small(0.1))
    path = tmp_path / "b" / LEDGER_FILE
    path.write_text(damaged := damage(path.read_text()))
    with pytest.raises(EsnfedError, match=f"b refused.*{words}"), consortium.federation(JOB, "next"):
        pass
    assert path.read_text() == damaged


def test_jobs_in_separate_processes_cannot_overspend(tmp_path):
    ledger = Ledger(tmp_path, 3, 1e-5)
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        tries = [pool.submit(ledger.charge, f"run{at}", b"", JOB.privacy, "whole", 0, 1) for at in range(30)]
        refusals = [each.exception() for each in tries if each.exception()]
    assert all(isinstance(each, Refusal) for each in refusals)
    assert len(ledger.charges()) == 30 - len(refusals) == int(rho_of(3, 1e-5) / rho_of(1, 1e-5))


def test_only_private_queries_are_answered_and_only_in_private_jobs(tmp_path):
    consortium = consortium_of(tmp_path)
    with pytest.raises(EsnfedError, match="with epsilon has no moments"):
        consortium.sum_once(JOB, MOMENTS)
    with pytest.raises(EsnfedError, match="without epsilon has no private"):
        Consortium(tmp_path / "plain").sum_once(make_job(), small(1))
    with pytest.raises(EsnfedError, match="tanh or sigmoid"):
        consortium.sum_once(JOB, small(0.1, activation="relu"))
    assert not consortium.replies("uploaded")


@pytest.mark.parametrize("privacy", [{"epsilon": None}, {"epsilon": 1.1}, {"delta": 1e-3}])
def test_a_policy_can_demand_privacy(tmp_path, privacy):
    consortium = consortium_of(tmp_path, require_epsilon=1)
    with pytest.raises(EsnfedError, match="requires differential privacy"):
        consortium.sum_once(private_job(entities=True, privacy=privacy), small(1))
    assert consortium.sum_once(JOB, small(1))["total"].any()


def test_a_policy_can_fix_the_unit(tmp_path):
    consortium = consortium_of(tmp_path, require_entity="id")
    consortium.approving = False
    with pytest.raises(EsnfedError, match="another unit of privacy"):
        consortium.sum_once(private_job(federation=QUICK), Spacing(share=1))
    assert consortium.sum_once(JOB, small(1))["total"].any()


def test_a_job_with_unsummed_queries_that_the_policy_lacks_is_refused_at_its_opening(tmp_path):
    consortium = Consortium(tmp_path)
    with pytest.raises(EsnfedError, match="to unsummed_queries"):
        consortium.sum_once(make_job(strategy={"name": "ensemble"}))
    assert consortium.replies("refused")
    assert not consortium.replies("opened")


def test_all_that_a_site_says_but_its_noisy_sums_is_the_same_whatever_its_data(tmp_path):
    """Under the default policy, whose row minimums would refuse a plain run."""
    job = private_job(entities=True, epsilon=0.01, federation=QUICK)
    consortium = consortium_of(tmp_path, job=job, max_operations=1e4)
    usual = consortium.tables["a"]
    tables = [
        usual,
        usual[1:],
        usual[:1],
        usual.with_columns(a=pl.lit("n/a?")),
        usual.with_columns(y=np.nan),
        pl.concat([usual, usual[:3].with_columns(b=1e300)]),
    ]
    tags = set()
    for at, table in enumerate(tables):
        consortium.replace("a", table)
        consortium.recording.clear()
        train(job, consortium, consortium.roster, tmp_path / "out", run_id=f"run{at}")
        assert not consortium.replies("refused")
        assert len(consortium.replies("done")) == 6
        tags.add(dict(consortium.replies("opened"))["a"].data_tag)
    assert len(tags) == 1


def test_the_command_shows_what_is_spent_and_left(tmp_path):
    consortium = consortium_of(tmp_path)
    (tmp_path / "a").mkdir(exist_ok=True)
    (tmp_path / "a" / "policy.toml").write_text("total_epsilon = 3")

    def shown():
        return CliRunner().invoke(app, ["budget", str(tmp_path / "a")])

    assert "Spent: ε = 0 of 3" in shown().output
    consortium.sum_once(JOB, small(0.1))
    assert "Spent: ε = 1 of 3" in shown().output
    assert "one run of ε = 2.76" in shown().output
    (tmp_path / "a" / LEDGER_FILE).write_text("{")
    assert "damaged" in str(shown().exception)
    assert "not a site's folder" in str(CliRunner().invoke(app, ["budget", str(tmp_path)]).exception)
