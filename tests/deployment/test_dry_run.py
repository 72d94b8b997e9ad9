"""What a dry run says of each site, and that it costs nothing."""

import time

import pytest

from esnfed_client.guards.approvals import Approvals
from esnfed_client.guards.ledger import Ledger
from esnfed_client.guards.policy import Policy
from esnfed_client.site import Site
from esnfed_protocols import messages as m
from esnfed_protocols.digest import as_sent
from esnfed_protocols.job import Job
from esnfed_protocols.roster import Identity, Roster
from esnfed_server.dry_run import dry_run
from esnfed_server.traffic import upload_estimate
from esnfed_simulations import demo, simulate
from support.fallible_sites import Consortium
from support.private import private_job, table_for
from support.samples import NARMA_JOB, autoregressive, forecast_job, narma_frame, series_frame

JOB = private_job(entities=True, federation={"timeout": 0.05, "wait": 0.05})


@pytest.fixture
def sites(tmp_path):
    consortium = Consortium(tmp_path, 4, Policy(require_entity="id"), approving=False, absences=True)
    for seed, name in enumerate(consortium.names):
        consortium.replace(name, table_for(JOB, 200, seed))
    return consortium


def ask(sites, job=JOB):
    return dry_run(job, sites, sites.roster, run_id="dry", progress=print)


def change_reply(sites, site, **fields):
    def tamper(name, request, content):
        reply = m.unpack_reply(content)
        changed = reply.model_copy(update={"outcome": reply.outcome.model_copy(update=fields)})
        return m.pack(changed) if name == site else content

    sites.tamper = tamper


def test_it_spends_and_releases_nothing(sites, tmp_path):
    found = ask(sites)
    assert not found.failure
    assert [verdict.answer for verdict in found.sites.values()] == ["accepts"] * 4
    assert [entry.what for entry in sites.audited("a")] == ["checked"]
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["audit.jsonl"]


def test_each_site_gives_all_its_reasons_with_their_fixes(sites, tmp_path):
    sites.replace("a", policy=Policy(total_epsilon=0.5))
    sites.replace("b", sites.tables["b"].rename({"b": "secret header"}))
    Ledger(tmp_path / "c", 4, 1e-5).charge("earlier", b"", private_job(epsilon=3.99).privacy, "whole", 0, 1)
    found = ask(sites)
    unit, budget = found.sites["a"].notes
    assert "require_entity" in unit
    assert "total_epsilon" in budget
    assert "no column 'b'" in found.sites["b"].notes[0]
    assert "secret" not in found.model_dump_json()
    assert "budget has room" in found.sites["c"].notes[0]
    assert (found.failure, found.try_later) == ("a, b, c would refuse the job.", False)


def test_a_job_that_is_not_approved_opens_no_table(sites):
    sites.replace("a", sites.tables["a"].drop("b"))
    (note,) = ask(sites, private_job(entities=True, epsilon=None, privacy={"ranges": {}})).sites["a"].notes
    assert "esnfed site approve" in note


def test_the_answer_to_a_private_job_does_not_depend_on_the_rows(sites):
    usual = ask(sites)
    sites.replace("a", sites.tables["a"][:1].with_columns(a=None))
    assert ask(sites) == usual


def test_absences_fail_it_only_below_the_quorum(sites):
    sites.down.add("d")
    found = ask(sites)
    assert (found.sites["d"].answer, found.failure) == ("does not answer", "")
    sites.replace("a", policy=Policy(require_entity="id", min_cohort=4))
    assert "min_cohort of a" in ask(sites).failure
    sites.down.add("c")
    found = ask(sites)
    assert "c, d did not answer" in found.failure
    assert found.try_later


def test_another_roster_a_wrong_clock_and_another_protocol_are_named(sites, tmp_path):
    own = sites.identities["a"]
    alone = Identity("a", own.signing_key, Roster({"a": own.roster.keys["a"]}))
    sites.sites["a"] = Site(alone, sites.tables["a"], sites.policies["a"], tmp_path / "a")
    change_reply(sites, "b", time=time.time() - 200)
    found = ask(sites)
    assert "site join" in found.sites["a"].notes[0]
    assert "clock is 200 s behind" in found.sites["b"].notes[0]
    sites.tamper = lambda name, request, reply: b"esnfed 0.1.0".ljust(48) if name == "c" else reply
    assert "protocol 1" in ask(sites).sites["c"].notes[0]


def test_too_few_rows_for_an_approved_job_are_foreseen(sites, tmp_path):
    exact = private_job("classify", epsilon=None, privacy={"ranges": {}})
    for name, rows in (("a", 30), ("b", 1000)):
        Approvals(tmp_path / name).grant(exact)
        sites.replace(name, table_for(exact, rows))
    found = ask(sites, exact)
    assert "Too few rows" in found.sites["a"].notes[0]
    assert found.sites["b"].answer == "accepts"


def test_a_reservoir_that_is_too_large_is_refused_beforehand(sites):
    sites.replace("a", policy=Policy(require_entity="id", max_nodes=19))
    assert "max_nodes" in ask(sites).sites["a"].notes[0]


@pytest.mark.slow
def test_the_estimate_is_near_what_a_site_then_sends(credit_sample):
    credit = demo.JOB | {"data": demo.JOB["data"] | {"held_out": None}}
    for job, table in (
        (credit, credit_sample),
        (credit | {"strategy": {"name": "logistic"}}, credit_sample),
        (NARMA_JOB | {"reservoir": {"size": 150}}, narma_frame(3000)),
        (forecast_job(), series_frame(autoregressive(3000, 0.9))),
        (demo.PRIVATE_JOB, demo.credit_panel()),
    ):
        sent = simulate(job, table, sites=3).record["bytes"]["from_sites"] / 3
        assert 1 / 3 < upload_estimate(Job.of(job)) / sent < 3, job


def test_a_job_travels_without_the_keys_that_it_does_not_use():
    assert b"folds" not in as_sent(JOB)
    large = {"data": JOB.data.model_dump(), "reservoir": {"size": 2000}}
    for job in (
        JOB,
        *(Job.of(large | {"task": {"kind": "classify", **pool}}) for pool in ({}, {"pool": "both"})),
    ):
        assert Job.model_validate_json(as_sent(job)) == job
