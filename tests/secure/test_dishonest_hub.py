"""What sites do when the hub breaks the protocol."""

import numpy as np
import pytest

from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_core.statistics.moments import Moments
from esnfed_protocols import messages as m
from esnfed_protocols.pieces import MessagePiece
from esnfed_protocols.roster import make_identities
from esnfed_protocols.secure_sum.masks import MaskSecrets, PairwiseMasks
from support.fallible_sites import MOMENTS, Consortium, StandInHub, assert_refused, make_job, pieces_of


@pytest.fixture
def hub(tmp_path):
    return StandInHub(Consortium(tmp_path, 6, absences=True))


def forged_key(hub, name):
    return PairwiseMasks(make_identities([name])[0], hub.context, 3, MaskSecrets()).signed_key()


@pytest.mark.parametrize("field", ["public", "min_cohort", "signature"])
def test_a_swapped_key_is_refused(hub, field):
    hub.upload("a")
    value = 1 if field == "min_cohort" else getattr(hub.keys["c"], field)
    hub.keys["b"] = hub.keys["b"].model_copy(update={field: value})
    assert_refused(hub.upload("a"), "not signed by b")
    assert_refused(hub.upload("b"), "own key")


@pytest.mark.parametrize(("name", "words"), [("b", "not signed by b"), ("ghost", "does not list ghost")])
def test_an_impersonated_or_invented_site_is_refused(hub, name, words):
    hub.keys[name] = forged_key(hub, name)
    assert_refused(hub.upload("a"), words)
    assert_refused(hub.send("a", m.Upload, query=pieces_of(MOMENTS)), "not been told the cohort")


@pytest.mark.parametrize("other", [{"run": "other"}, {"job": make_job(reservoir={"size": 7})}])
def test_a_key_from_another_run_or_job_is_refused(hub, other):
    second = StandInHub(hub.consortium, **other)
    second.keys["b"] = hub.keys["b"]
    assert_refused(second.upload("a"), "not signed by b")


def test_a_repeated_request_gets_the_same_reply_and_a_step_is_served_once(hub):
    site = hub.consortium.sites["a"]
    upload = hub.pack(m.Upload, query=pieces_of(MOMENTS), cohort=hub.keys)
    assert site.handle(upload) == site.handle(upload)
    assert_refused(hub.upload("a", Moments(center=np.ones(3)), step=hub.step), "already served")
    hub.upload("a")
    assert_refused(m.unpack_reply(site.handle(upload)).outcome, "already served")
    assert [entry.what for entry in hub.consortium.audited("a")].count("uploaded") == 2


def test_no_stream_serves_twice_across_steps_reopenings_and_restarts(hub):
    """The answer is always the same, so uploads would agree wherever their masks did."""
    uploads = [hub.upload("a"), hub.upload("a")]
    assert_refused(hub.send("a", m.Open, step=1, **hub.opening), "already served")
    for forget in (lambda: hub.consortium.restart("a"), lambda: hub.send("a", m.Close)):
        forget()
        hub.step = 0
        key = hub.send("a", m.Open, **hub.opening).key
        assert_refused(hub.upload("a"), "own key")
        hub.keys["a"] = key
        uploads.append(hub.upload("a", step=3))
    masked = np.array([upload.masked for upload in uploads])
    assert (masked[:, None] == masked).mean(axis=2)[~np.eye(4, dtype=bool)].max() < 0.02


def test_there_is_no_upload_for_a_cohort_below_any_members_minimum(tmp_path):
    consortium = Consortium(tmp_path, 6, absences=True)
    consortium.replace("f", policy=Policy(min_cohort=6))
    hub = StandInHub(consortium)
    assert_refused(hub.upload("a", cohort="ab"), "minimum cohort of 3")
    assert_refused(hub.upload("a", cohort="bcd"), "own key")
    assert_refused(hub.upload("a", cohort="abcdf"), "6 (min_cohort in f's policy)")


def test_there_is_no_upload_for_less_than_a_roster_that_allows_no_absences(tmp_path):
    hub = StandInHub(Consortium(tmp_path, 6))
    assert_refused(hub.upload("a", cohort="abcde"), "leaves out f, and its roster allows no absences")


def test_a_hub_cannot_allow_absences_by_itself(tmp_path):
    consortium = Consortium(tmp_path, 4)
    consortium.roster = type(consortium.roster)(consortium.roster.keys, allows_absences=True)
    with pytest.raises(EsnfedError, match="a, b, c, d has pinned another roster"):
        consortium.sum_once()


@pytest.mark.parametrize(
    "odd", [{}, {"query": Moments(center=np.full(3, 1e-300))}, {"cohort": "abcd"}, {"step": 99}, None]
)
def test_sites_that_were_told_different_things_yield_only_garbage(hub, odd):
    told = {"cohort": "abc", "step": 50}
    uploads = [hub.upload(name, **told) for name in "bc"]
    if odd is not None:
        uploads.append(hub.upload("a", **told | odd))
    if odd == {}:
        hub.consortium.assert_total_of("abc", hub.total_of(uploads))
        return
    with pytest.raises(EsnfedError, match="did not cancel"):
        hub.total_of(uploads)
    # With the flag put right by hand, the numbers are spread over the whole ring.
    flags = sum(upload.masked[-8:].view("<u8") for upload in uploads[1:])
    fixed = np.concatenate([uploads[0].masked[:-8], (-flags).view(np.uint8)])
    total = hub.total_of([m.Uploaded(masked=fixed), *uploads[1:]])
    assert min(np.abs(values).min() for values in (total["sum"], total["squares"])) > 1e100


def test_a_summed_query_is_not_answered_without_masks(tmp_path):
    hub = StandInHub(Consortium(tmp_path, policy=Policy(allow_unmasked=True)))
    assert_refused(hub.send("a", m.Ask, query=pieces_of(MOMENTS)), "only under masks")


def test_a_piece_that_was_never_sent_is_refused(hub):
    assert_refused(
        hub.send("a", m.Upload, query=(MessagePiece(digest=bytes(32)),), cohort=hub.keys), "not sent"
    )


@pytest.mark.parametrize("name", ["../outside", "/outside", "..", "a/b", "a\n", ""])
def test_run_ids_and_file_names_are_never_paths(hub, tmp_path, name):
    before = set(tmp_path.rglob("*"))
    for request in (
        m.Close.model_construct(run=name, step=99),
        m.Deliver.model_construct(run="run", step=99, files={name: b"x"}),
    ):
        assert_refused(m.unpack_reply(hub.consortium.sites["a"].handle(m.pack(request))).outcome, "malformed")
    assert set(tmp_path.rglob("*")) == before


def test_a_colluder_who_copies_a_peers_key_cannot_make_a_sites_masks_cancel(tmp_path):
    """b subtracts its mask with a and adds its mask with c, so these must differ whatever the keys."""
    hub = StandInHub(Consortium(tmp_path))
    colluder = PairwiseMasks(hub.consortium.identities["a"], hub.context, 3, MaskSecrets())
    copied = hub.keys["c"].public
    signature = hub.consortium.identities["a"].sign(colluder._statement("a", copied, 3))
    hub.keys["a"] = m.SignedKey(public=copied, min_cohort=3, signature=signature)
    assert (hub.upload("b").masked == 0).mean() < 0.02
