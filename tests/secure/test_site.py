"""A site's policy, its errors, and the life of its runs."""

import logging
import stat

import numpy as np
import polars as pl
import pytest

from esnfed_client.guards.policy import Policy
from esnfed_client.workspace import Workspace
from esnfed_core.errors import EsnfedError
from esnfed_core.features.echo_state import EchoState
from esnfed_core.models.model import MODEL_FILE, Model
from esnfed_core.models.readouts import Member
from esnfed_core.models.results import VALIDATED_FILE
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.statistics.base import Features
from esnfed_core.statistics.grams import Grams
from esnfed_core.statistics.moments import Moments
from esnfed_protocols import messages as m
from esnfed_protocols.answer import count_values
from support.fallible_sites import (
    MOMENTS,
    Consortium,
    StandInHub,
    assert_refused,
    make_job,
    make_table,
    pieces_of,
)

UNMASKED = make_job(privacy={"secure_aggregation": False})


@pytest.fixture(scope="module")
def grams():
    reservoir = ReservoirSettings(size=30).candidates({})[0].build(2)
    return Grams(
        features=Features.of(
            EchoState(Scaling(np.zeros(2), np.ones(2), np.zeros(1), np.ones(1)), None, reservoir)
        )
    )


def test_a_job_cannot_turn_masks_off_by_itself(tmp_path):
    consortium = Consortium(tmp_path, policy=Policy(allow_unmasked=True))
    consortium.assert_total_of("abc", consortium.sum_once(UNMASKED))
    consortium.replace("b", policy=Policy())
    with pytest.raises(EsnfedError, match="b refused: its policy requires secure aggregation"):
        consortium.sum_once(UNMASKED)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"columns": ["a", "y"]}, "columns do not include 'b'"),
        ({"columns": ["a", "b", "y"], "file": {"columns": {"b": "secret"}}}, "columns do not include 'b'"),
        ({"summed_queries": ["moments"]}, "does not permit grams queries"),
        ({"min_cohort": 4}, "minimum cohort of 4"),
        ({"min_records": 201}, "Too few rows"),
        ({"max_nodes": 29}, "30 nodes is over its policy's max_nodes"),
        ({"max_operations": 1e4}, "max_operations"),
    ],
)
def test_each_limit_of_a_policy_refuses(tmp_path, grams, settings, words):
    consortium = Consortium(tmp_path, policy=Policy.parse(settings, "test"))
    with pytest.raises(EsnfedError, match=f"a refused: .*{words}"):
        consortium.sum_once(query=grams)
    assert not consortium.replies("uploaded")


@pytest.mark.parametrize("name", [MODEL_FILE, VALIDATED_FILE])
def test_a_delivered_model_is_held_to_the_policy(tmp_path, grams, name):
    job, features = make_job(), grams.features
    member = Member(features.map, np.zeros((features.width(job), 1)))
    model = Model(job.data, job.task, (member,))
    hub = StandInHub(Consortium(tmp_path, 1, Policy(max_nodes=29)))
    assert_refused(hub.send("a", m.Deliver, files={name: model.to_bytes()}), "max_nodes")


def test_a_wide_job_cannot_read_past_the_permitted_columns():
    data = {"time": "day", "entity": "id", "target": "y", "wide": True}
    with pytest.raises(EsnfedError, match="a wide job reads every column"):
        Policy(columns=["day", "id", "y"]).check_job(make_job(data=data, task={"kind": "forecast"}))


def test_a_run_has_a_limit_of_answers(tmp_path):
    with Consortium(tmp_path, policy=Policy(max_answers=1)).federation() as federation:
        federation.sum(MOMENTS)
        with pytest.raises(EsnfedError, match="max_answers"):
            federation.sum(MOMENTS)


def test_an_unsummed_query_must_be_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(Moments, "summed", False)
    consortium = Consortium(tmp_path)
    consortium.replace("a", policy=Policy(unsummed_queries=["moments"]))
    with consortium.federation() as federation:
        consortium.assert_total_of("a", federation.each({"a": MOMENTS})["a"])
        with pytest.raises(EsnfedError, match='add "moments" to unsummed_queries'):
            federation.each({"b": MOMENTS})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("min_cohrot = 4", "Did you mean 'min_cohort'"),
        ("summed_queries = ['gram']", "'gram' is not one of these kinds: .*grams"),
        ("version = 99", "Upgrade"),
    ],
)
def test_a_mistake_in_a_policy_file_is_an_error(tmp_path, text, words):
    (tmp_path / "policy.toml").write_text(text)
    with pytest.raises(EsnfedError, match=words):
        Policy.load(tmp_path / "policy.toml")


@pytest.mark.parametrize("n_sites", [1, 2])
def test_one_or_two_sites_need_a_permitting_policy(tmp_path, n_sites):
    job = make_job(federation={})
    with pytest.raises(EsnfedError, match="minimum cohort of 3"):
        Consortium(tmp_path / "default", n_sites).sum_once(job)
    consortium = Consortium(tmp_path, n_sites, Policy.permitting(job, n_sites))
    consortium.assert_total_of(consortium.names, consortium.sum_once(job))


def test_bad_data_fails_the_run_and_its_value_stays_at_the_site(tmp_path, caplog):
    consortium = Consortium(tmp_path, 4)
    table = make_table(0).with_columns(pl.col("a").cast(str))
    consortium.replace("c", table.with_columns(table["a"].scatter(7, "8675309x")))
    with caplog.at_level(logging.DEBUG), pytest.raises(EsnfedError, match="c refused: its data could not be"):
        consortium.sum_once()
    details = tmp_path / "c" / "runs" / "run" / "error.txt"
    assert "8675309x" in details.read_text()
    assert stat.S_IMODE(details.stat().st_mode) == 0o600
    assert str(details) in caplog.text
    assert "8675309" not in caplog.text + (tmp_path / "c" / "audit.jsonl").read_text()
    assert not any(b"8675309" in reply for *_, reply in consortium.recording)


def crash(workspace, query):
    raise KeyError("8675309")


def filled_with(value):
    return lambda workspace, query: {k: np.full(s, value) for k, s in query.shapes(workspace.job).items()}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (crash, "unexpected fault"),
        (lambda workspace, query: {"count": np.zeros(3)}, "unexpected fault"),
        (filled_with(np.nan), "NaN or infinity"),
        (filled_with(8675309e200), "too large for a sum"),
    ],
)
def test_a_faulty_answer_never_leaves(tmp_path, monkeypatch, answer, words):
    monkeypatch.setattr(Workspace, "answer", answer)
    with pytest.raises(EsnfedError, match=words) as raised:
        Consortium(tmp_path).sum_once()
    assert "8675309" not in str(raised.value)


def test_a_4000_node_job_fits_a_message_and_a_larger_one_is_refused_unworked(grams):
    triangle = 4010 * 4011 // 2
    assert count_values(grams, {"triangles": (11, triangle)}) == 11 * triangle
    with pytest.raises(EsnfedError, match=r"Lower reservoir\.size or validation\.folds"):
        count_values(grams, {"triangles": (26, triangle)})


def test_a_site_can_be_rebuilt_from_a_snapshot_for_every_message(tmp_path, monkeypatch):
    consortium, seen, answer = Consortium(tmp_path), [], Workspace.answer

    def counting(workspace, query):
        workspace.memory.setdefault("calls", np.zeros(1))[0] += 1
        seen.append(workspace.memory["calls"][0])
        return answer(workspace, query)

    def new_process(name, request):
        snapshot = consortium.sites[name].snapshot()
        consortium.restart(name)
        consortium.sites[name].restore(snapshot)

    monkeypatch.setattr(Workspace, "answer", counting)
    consortium.before = new_process
    with consortium.federation() as federation:
        for _ in range(2):
            consortium.assert_total_of("abc", federation.sum(MOMENTS))
        assert seen == [1, 1, 1, 2, 2, 2]
        consortium.tables["b"] = make_table(99)
        with pytest.raises(EsnfedError, match="b refused: its data changed during the run"):
            federation.sum(MOMENTS)


def test_open_runs_are_bounded_and_idle_ones_expire(tmp_path, monkeypatch):
    consortium = Consortium(tmp_path, 1, Policy(min_cohort=1, max_open_runs=2, idle_minutes=1))
    hubs = [StandInHub(consortium, run=run) for run in ("one", "two", "three")]
    assert [hub.upload("a").kind for hub in hubs] == ["forgotten", "uploaded", "uploaded"]
    monkeypatch.setattr("time.time", lambda: 1e11)
    assert hubs[2].upload("a").kind == "forgotten"


def test_a_reply_that_will_not_be_repeated_is_not_kept(tmp_path):
    consortium = Consortium(tmp_path, 1, Policy(allow_unmasked=True))
    site, ask = (
        consortium.sites["a"],
        StandInHub(consortium, UNMASKED).pack(m.Ask, query=pieces_of(MOMENTS)),
    )
    reply = site.handle(ask, repeatable=False)
    assert m.unpack_reply(reply).outcome.values.tobytes() not in site.snapshot()
    assert_refused(m.unpack_reply(site.handle(ask)).outcome, "already served")
