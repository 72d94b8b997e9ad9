"""The outcome of losing sites is the right total or a clear failure."""

import numpy as np
import pytest

from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_protocols.queries.statistics import Moments
from esnfed_server.federation.federation import CohortChanged
from support.fallible_sites import MOMENTS, Consortium, make_job, make_table

UNMASKED = make_job(privacy={"secure_aggregation": False})


@pytest.mark.parametrize("lost", ["a", "cfj"])
@pytest.mark.parametrize("stage", ["open", "share", "upload", "confirm", "unmask"])
def test_the_first_total_is_exactly_that_of_the_sites_that_uploaded(tmp_path, stage, lost):
    consortium = Consortium(tmp_path, 10)
    consortium.lose(lost, at=stage)
    uploaded = [name for name in consortium.names if name not in lost or stage in ("confirm", "unmask")]
    with consortium.federation() as federation:
        consortium.assert_total_of(uploaded, federation.sum(MOMENTS))
        assert list(federation.sites) == uploaded
    assert consortium.requests()["advertise"] == 0, "the sum should be recovered, not redone"


@pytest.mark.parametrize("stage", ["open", "share", "upload", "confirm", "unmask"])
def test_past_the_threshold_the_run_stops_and_names_the_lost(tmp_path, stage):
    consortium = Consortium(tmp_path, 10)
    consortium.lose("bcfj", at=stage)
    with pytest.raises(EsnfedError, match=r"b, c, f, j .*6 of the 7 sites needed"):
        consortium.sum_once(make_job(federation={"timeout": 0.05}))
    assert len(consortium.replies("unmasked")) == (6 if stage == "unmask" else 0)


def test_a_low_quorum_redoes_the_first_sum_with_fresh_keys(tmp_path):
    consortium = Consortium(tmp_path, 6)
    consortium.lose("def", at="upload")
    consortium.assert_total_of("abc", consortium.sum_once())
    assert len(consortium.replies("unmasked")) == 3


def test_later_sums_take_three_exchanges(tmp_path):
    consortium = Consortium(tmp_path)
    with consortium.federation() as federation:
        federation.sum(MOMENTS)
        before = federation.traffic.exchanges
        for _ in range(4):
            consortium.assert_total_of("abc", federation.sum(MOMENTS))
        assert federation.traffic.exchanges - before == 12
    assert federation.traffic.bytes_from_sites == sum(len(reply) for *_, reply in consortium.recording)


@pytest.mark.parametrize("stage", ["upload", "confirm", "unmask"])
@pytest.mark.parametrize("how", ["restarts", "reconnects"])
@pytest.mark.parametrize("names", ["abc", "abcd"])
def test_a_member_that_comes_back_is_in_every_total(tmp_path, stage, how, names):
    consortium = Consortium(tmp_path, len(names))
    with consortium.federation(make_job(federation={"timeout": 60})) as federation:
        federation.sum(MOMENTS)
        consortium.lose("b", stage, then=consortium.restart if how == "restarts" else consortium.down.remove)
        for _ in range(3):
            consortium.assert_total_of(names, federation.sum(MOMENTS))


def test_a_member_that_uploaded_and_then_died_is_still_in_the_total(tmp_path):
    consortium = Consortium(tmp_path, 4)
    with consortium.federation() as federation:
        federation.sum(MOMENTS)
        consortium.lose("c", at="confirm")
        consortium.assert_total_of("abcd", federation.sum(MOMENTS))


def test_a_member_that_stays_away_leaves_no_total_to_subtract(tmp_path):
    consortium = Consortium(tmp_path, 4)
    with consortium.federation() as federation:
        federation.sum(MOMENTS)
        consortium.lose("d", at="upload")
        with pytest.raises(CohortChanged, match="d stopped answering"):
            federation.sum(MOMENTS)
        assert federation.sites == ("a", "b", "c")
        with pytest.raises(EsnfedError, match=r"bring back d, wait for new data.*approved_cohorts"):
            federation.sum(MOMENTS)
    assert len(consortium.replies("unmasked")) == 4

    consortium.restart("d")
    consortium.assert_total_of("abcd", consortium.sum_once())


@pytest.mark.parametrize(
    ("policy", "job", "stage"),
    [
        (Policy(approved_cohorts=[["c", "a", "b"]]), None, "upload"),
        (Policy(allow_cohort_changes=True), None, "upload"),
        (Policy(allow_unmasked=True), UNMASKED, "ask"),
    ],
)
def test_survivors_go_on_where_their_policies_allow(tmp_path, policy, job, stage):
    consortium = Consortium(tmp_path, 4, policy)
    with consortium.federation(job) as federation:
        federation.sum(MOMENTS)
        consortium.lose("d", at=stage)
        with pytest.raises(CohortChanged):
            federation.sum(MOMENTS)
        consortium.assert_total_of("abc", federation.sum(MOMENTS))


def test_a_member_that_comes_back_with_other_data_stops_the_run(tmp_path):
    consortium = Consortium(tmp_path)
    with consortium.federation(make_job(federation={"timeout": 60})) as federation:
        federation.sum(MOMENTS)
        consortium.replace("b", make_table(99))
        with pytest.raises(EsnfedError, match="b came back with different data"):
            federation.sum(MOMENTS)


def test_a_site_that_keeps_returning_but_never_uploads_does_not_hang_the_run(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.before = lambda name, request: consortium.restart("c") if request.kind == "upload" else None
    with pytest.raises(EsnfedError, match="c stopped answering"):
        consortium.sum_once(make_job(federation={"timeout": 60}))


def test_a_late_reply_to_an_earlier_request_is_ignored(tmp_path):
    consortium = Consortium(tmp_path, policy=Policy(allow_unmasked=True))
    with consortium.federation(UNMASKED) as federation:
        federation.sum(Moments(center=np.ones(3)))
        late = consortium.recording[-1][2]
        consortium.tamper = lambda name, request, reply: late if name == "c" else reply
        assert list(federation.each(dict.fromkeys("abc", MOMENTS))) == ["a", "b"]


def test_each_leaves_out_a_silent_site_and_reopens_a_restarted_one(tmp_path):
    consortium = Consortium(tmp_path, policy=Policy(allow_unmasked=True))
    queries = dict.fromkeys("abc", MOMENTS)
    with consortium.federation(UNMASKED) as federation:
        consortium.down.add("a")
        consortium.restart("b")
        assert list(federation.each(queries, timeout=0.01)) == ["c"]
        answers = federation.each(queries)
    assert list(answers) == ["b", "c"]
    consortium.assert_total_of("b", answers["b"])


def test_the_result_reaches_a_restarted_site_and_a_dead_one_is_named(tmp_path, monkeypatch):
    received = []
    monkeypatch.setattr(
        "esnfed_client.workspace.Workspace.receive",
        lambda workspace, files: received.append((workspace.folder.name, files)),
    )
    consortium, files = Consortium(tmp_path), {"run.json": bytes(2 << 20)}
    with consortium.federation() as federation:
        consortium.restart("a")
        consortium.down.add("c")
        federation.deliver(files)
    assert received == [("b", files), ("a", files)]
    assert "did not reach c" in consortium.notes[-1]
