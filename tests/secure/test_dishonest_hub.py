"""What sites do when the hub breaks the protocol."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_protocols import codec
from esnfed_protocols import messages as m
from esnfed_protocols.queries.statistics import Moments
from esnfed_protocols.roster import make_identities
from esnfed_protocols.secure_sum import masks, ring, shamir
from esnfed_protocols.secure_sum.member import Member, Secrets
from support.fallible_sites import MOMENTS, Consortium, StandInHub, assert_refused, make_job

QUERY = codec.encode(MOMENTS)


@pytest.fixture
def hub(tmp_path):
    return StandInHub(Consortium(tmp_path, 6))


def forged_advert(hub, name):
    return Member(make_identities([name])[0], hub.context, Secrets()).advertise(3)


@pytest.mark.parametrize("field", ["mask_key", "channel_key", "min_cohort", "signature"])
def test_a_swapped_key_is_refused(hub, field):
    value = 1 if field == "min_cohort" else getattr(hub.adverts["c"], field)
    adverts = hub.adverts | {"b": hub.adverts["b"].model_copy(update={field: value})}
    assert_refused(hub.send("a", m.Share, adverts=adverts), "not signed by b")
    assert_refused(hub.send("b", m.Share, adverts=adverts), "own keys")


def test_an_impersonated_site_is_refused(hub):
    adverts = hub.adverts | {"b": forged_advert(hub, "b")}
    assert_refused(hub.send("a", m.Share, adverts=adverts), "not signed by b")


def test_an_invented_site_is_refused(hub):
    adverts = hub.adverts | {"ghost": forged_advert(hub, "ghost")}
    assert_refused(hub.send("a", m.Share, adverts=adverts), "ghost is not on its roster")


@pytest.mark.parametrize("other", [{"run": "other"}, {"job": make_job(reservoir={"size": 7})}])
def test_keys_from_another_run_or_job_are_refused(hub, other):
    second = StandInHub(hub.consortium, **other)
    adverts = second.adverts | {"b": hub.adverts["b"]}
    assert_refused(second.send("a", m.Share, adverts=adverts), "not signed by b")


def test_keys_and_shares_replayed_from_an_earlier_sum_are_refused(hub):
    hub.share()
    old = hub.sealed_for("a")
    hub.adverts["a"] = hub.send("a", m.Advertise).advert
    own = hub.send("a", m.Share, adverts=hub.adverts).sealed["a"]
    assert_refused(hub.send("a", m.Upload, query=QUERY, sealed=old | {"a": own}), "not made for this sum")


def test_a_repeated_request_gets_the_same_reply_and_an_older_one_is_refused(hub):
    hub.share()
    site, upload = hub.consortium.sites["a"], hub.pack(m.Upload, query=QUERY, sealed=hub.sealed_for("a"))
    assert site.handle(upload) == site.handle(upload)
    hub.send("a", m.Advertise)
    assert_refused(m.unpack_reply(site.handle(upload)).outcome, "already served")
    assert [entry.what for entry in hub.consortium.audited("a")].count("uploaded") == 1


def test_masks_never_serve_twice(hub):
    hub.upload(QUERY)
    assert_refused(hub.send("a", m.Upload, query=QUERY, sealed=hub.sealed_for("a")), "no unused masks")


def test_keys_are_shared_once(hub):
    hub.share()
    assert_refused(hub.send("a", m.Share, adverts=hub.adverts), "no unused keys")


def test_an_upload_for_a_cohort_below_the_minimum_is_refused(hub):
    hub.names, hub.adverts = "ab", {name: hub.adverts[name] for name in "ab"}
    hub.share()
    assert_refused(hub.send("a", m.Upload, query=QUERY, sealed=hub.sealed_for("a")), "minimum cohort of 3")


def test_survivors_below_the_minimum_or_the_threshold_are_refused(hub):
    hub.upload(QUERY)
    assert_refused(hub.send("a", m.Confirm, survivors=("a", "b", "b")), "minimum cohort of 3")
    assert_refused(hub.send("a", m.Confirm, survivors=("a", "b", "c")), "under two thirds")
    assert_refused(hub.send("a", m.Confirm, survivors=("a", "b", "c", "ghost")), "took no part")
    assert_refused(hub.send("a", m.Confirm, survivors=("b", "c", "d", "e")), "leaves it out")


def test_peers_enforce_the_minimum_of_a_site_that_the_hub_goes_around(tmp_path):
    consortium = Consortium(tmp_path, 6)
    consortium.replace("a", policy=Policy(min_cohort=6))
    hub = StandInHub(consortium)
    hub.upload(QUERY)
    assert_refused(hub.send("b", m.Confirm, survivors=tuple("abcde")), "6 (min_cohort in a's policy)")


def test_differing_survivor_lists_release_nothing(hub):
    hub.upload(QUERY)
    with_f, without_f = hub.confirm("abcdef", signers="abf"), hub.confirm("abcde", signers="cde")
    for name in "abcde":
        assert_refused(hub.unmask(name, with_f | without_f), "did not sign the same survivors")
    assert_refused(hub.unmask("a", with_f), "3 sites signed the survivors, and 4 must")


def test_a_site_never_releases_both_of_a_peers_shares(hub):
    hub.upload(QUERY)
    signatures = hub.confirm("abcde")
    assert_refused(hub.send("a", m.Confirm, survivors=tuple("abcdef")), "one list of survivors")
    released = {name: hub.unmask(name, signatures).shares for name in "abcd"}
    assert_refused(hub.send("a", m.Confirm, survivors=tuple("abcdef")), "one list of survivors")
    assert_refused(hub.unmask("a", signatures), "releases shares once")

    # The hub holds f's upload and has called f lost. It gets f's pairwise masks, but not its self mask.
    key = shamir.combine([shares["f"] for shares in released.values()], shamir.weights(range(4)))
    assert (
        X25519PrivateKey.from_private_bytes(key).public_key().public_bytes_raw() == hub.adverts["f"].mask_key
    )
    setup = masks.setup_context(hub.context, hub.adverts)
    context = masks.sum_context(setup, hub.names, codec.digest(QUERY))
    pairwise = [(mask, -sign) for mask, sign in masks.pair_masks("f", key, hub.adverts, context)]
    with pytest.raises(EsnfedError, match="did not cancel"):
        ring.ring_for(True).unmask(hub.uploads["f"].masked.copy(), pairwise)


def test_fewer_sites_than_the_minimum_cohort_cannot_unmask_a_total(tmp_path):
    """Else one dishonest site could have each pair of three others summed, each time with one's help."""
    hub = StandInHub(Consortium(tmp_path, 3))
    hub.upload(QUERY)
    signatures = hub.confirm("abc")
    assert_refused(hub.unmask("a", {name: signatures[name] for name in "ab"}), "2 sites signed the survivors")
    shares = [hub.unmask(name, signatures).shares["c"] for name in "abc"]
    assert shamir.combine(shares[:2], shamir.weights(range(2))) != shamir.combine(
        shares, shamir.weights(range(3))
    )


def test_shares_are_not_released_before_the_survivors_are_signed(hub):
    hub.upload(QUERY)
    assert_refused(hub.unmask("a", hub.confirm("abcdef", signers="bcdef")), "after it has signed")


@pytest.mark.parametrize("difference", ["query", "peers"])
def test_sites_that_were_told_different_things_do_not_agree(hub, difference):
    hub.share()
    odd_query = codec.encode(Moments(center=np.ones(3))) if difference == "query" else QUERY
    odd_peers = hub.sealed_for("a", "abcde" if difference == "peers" else None)
    uploads = {name: hub.send(name, m.Upload, query=QUERY, sealed=hub.sealed_for(name)) for name in "bcde"}
    uploads["a"] = hub.send("a", m.Upload, query=odd_query, sealed=odd_peers)
    hub.next_adverts = {name: upload.next_advert for name, upload in uploads.items()}
    assert_refused(hub.unmask("b", hub.confirm("abcde")), "a did not sign the same")


def test_a_summed_query_is_not_answered_without_masks(tmp_path):
    hub = StandInHub(Consortium(tmp_path, policy=Policy(allow_unmasked=True)))
    assert_refused(hub.send("a", m.Ask, query=QUERY), "only under masks")


@pytest.mark.parametrize("name", ["../outside", "/outside", "..", "a/b", "a\n", ""])
def test_run_ids_and_file_names_are_never_paths(hub, tmp_path, name):
    for request in (
        m.Advertise.model_construct(run=name, step=99),
        m.Deliver.model_construct(run="run", step=99, files={name: b"x"}),
    ):
        assert_refused(m.unpack_reply(hub.consortium.sites["a"].handle(m.pack(request))).outcome, "malformed")
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["audit.jsonl"]
