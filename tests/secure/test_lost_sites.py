"""The outcome of losing sites is the right total or a clear failure."""

import numpy as np
import pytest

from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_core.statistics.moments import Moments
from esnfed_protocols.roster import Identity, Roster
from esnfed_server.federation.federation import CohortChanged
from support.fallible_sites import MOMENTS, Consortium, make_job, make_table

UNMASKED = make_job(privacy={"secure_aggregation": False})


def pin_old_roster(consortium, name):
    identity = consortium.identities[name]
    keys = {site: key for site, key in consortium.roster.keys.items() if site != "a"}
    consortium.identities[name] = Identity(name, identity.signing_key, Roster(keys))
    consortium.restart(name)


@pytest.mark.parametrize("lost", ["a", "cfj"])
@pytest.mark.parametrize("stage", ["open", "upload"])
def test_where_absences_are_allowed_the_total_is_that_of_the_rest(tmp_path, stage, lost):
    consortium = Consortium(tmp_path, 10, absences=True)
    consortium.lose(lost, at=stage)
    rest = [name for name in consortium.names if name not in lost]
    with consortium.federation() as federation:
        consortium.assert_total_of(rest, federation.sum(MOMENTS))
        assert list(federation.sites) == rest
    consortium.restart(*lost)
    consortium.assert_total_of(consortium.names, consortium.sum_once())


@pytest.mark.parametrize("stage", ["open", "upload"])
def test_past_the_quorum_the_run_stops_and_names_the_lost(tmp_path, stage):
    consortium = Consortium(tmp_path, 10, absences=True)
    consortium.lose("bcfj", at=stage)
    with pytest.raises(EsnfedError, match=r"b, c, f, j .*6 of the 7 sites needed"):
        consortium.sum_once(make_job(federation={"timeout": 0.05}))


@pytest.mark.parametrize("stage", ["start", "open", "upload"])
def test_without_absences_the_run_names_the_site_and_both_ways_on(tmp_path, stage):
    consortium = Consortium(tmp_path, 4)
    consortium.lose("d", at=stage)
    consortium.down |= {"d"} if stage == "start" else set()
    with pytest.raises(
        EsnfedError, match=r"^d .*allows no absences. Train again.*hub revoke.*--allow-absences"
    ):
        consortium.sum_once()
    consortium.restart("d")
    consortium.assert_total_of("abcd", consortium.sum_once())


def test_a_site_on_an_old_roster_is_absent(tmp_path):
    lenient, strict = (Consortium(tmp_path / str(each), 4, absences=each) for each in (True, False))
    for consortium in (lenient, strict):
        pin_old_roster(consortium, "d")
    lenient.assert_total_of("abc", lenient.sum_once())
    assert "d must pin the hub's roster" in lenient.notes[0]
    with pytest.raises(EsnfedError, match=r"^d has pinned another roster.*esnfed site join"):
        strict.sum_once()


def test_a_sum_takes_one_exchange(tmp_path):
    consortium = Consortium(tmp_path)
    with consortium.federation() as federation:
        for _ in range(4):
            consortium.assert_total_of("abc", federation.sum(MOMENTS))
    assert consortium.requests() == {"open": 3, "upload": 12, "close": 3}
    assert federation.traffic.bytes_from_sites == sum(len(reply) for *_, reply in consortium.recording)


@pytest.mark.parametrize("stage", ["open", "upload"])
@pytest.mark.parametrize("how", ["restarts", "reconnects"])
def test_a_member_that_comes_back_is_in_every_total(tmp_path, stage, how):
    consortium = Consortium(tmp_path, 4)
    consortium.lose("b", stage, then=consortium.restart if how == "restarts" else consortium.down.remove)
    with consortium.federation(make_job(federation={"timeout": 60})) as federation:
        for _ in range(3):
            consortium.assert_total_of("abcd", federation.sum(MOMENTS))


@pytest.mark.parametrize(("job", "stage"), [(None, "upload"), (UNMASKED, "ask")])
def test_when_a_member_stays_away_the_rest_start_again(tmp_path, job, stage):
    consortium = Consortium(tmp_path, 4, Policy(allow_unmasked=True), absences=True)
    with consortium.federation(job) as federation:
        federation.sum(MOMENTS)
        consortium.lose("d", at=stage)
        with pytest.raises(CohortChanged, match="d stopped answering"):
            federation.sum(MOMENTS)
        assert federation.sites == ("a", "b", "c")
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
