"""What the hub makes of wrong rosters, wrong versions and wrong replies."""

import itertools
import re

import numpy as np
import pytest

from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_protocols import messages as m
from esnfed_protocols.roster import Identity, Roster, make_identities
from esnfed_server.federation.federation import Federation
from esnfed_simulations.local import local_transport
from support.fallible_sites import Consortium, make_job


def fails(consortium, words, job=None):
    with pytest.raises(EsnfedError, match=words) as raised:
        consortium.sum_once(job)
    assert str(raised.value).isprintable()


def altering(kind, **changes):
    def tamper(name, request, content):
        reply = m.unpack_reply(content)
        if name != "b" or reply.outcome.kind != kind:
            return content
        update = {field: change(getattr(reply.outcome, field)) for field, change in changes.items()}
        return m.pack(m.Reply(step=reply.step, outcome=reply.outcome.model_copy(update=update)))

    return tamper


def test_releases_that_share_a_protocol_work_together(tmp_path, monkeypatch):
    releases = (f"0.2.{patch}" for patch in itertools.count())
    monkeypatch.setattr(m, "release", lambda: next(releases))
    consortium = Consortium(tmp_path)
    consortium.assert_total_of("abc", consortium.sum_once())


@pytest.mark.parametrize(
    ("header", "words"),
    [(b"esnfed protocol-99", "protocol 99 .* at this end"), (b"esnfed 0.1.0", "protocol 1 .* there")],
)
def test_another_protocol_is_named_at_both_ends(tmp_path, header, words):
    consortium = Consortium(tmp_path)

    def from_another_release(content):
        return header.ljust(48) + content[48:]

    consortium.tamper = lambda name, request, reply: from_another_release(reply) if name == "b" else reply
    fails(consortium, f"b refused: it speaks {words}")
    reply = consortium.sites["a"].handle(from_another_release(m.pack(m.Close(run="run", step=1))))
    assert re.search(words, m.unpack_reply(reply).outcome.reason)


def test_another_roster_is_named(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.identities["b"] = make_identities("abc")[1]
    consortium.restart("b")
    fails(consortium, "^b has pinned another roster")
    assert f"is not the hub's ({consortium.roster.fingerprint[:16]})" in consortium.audited("b")[0].detail


def test_a_site_that_joins_twice_is_named(tmp_path):
    consortium = Consortium(tmp_path)
    with pytest.raises(EsnfedError, match="a joined 2 times"):
        local_transport([consortium.sites[name] for name in "aab"])
    consortium.sites["b"] = consortium.sites["a"]
    fails(consortium, "a also joined as b")
    consortium.connected = lambda: list("abcc")
    fails(consortium, "c joined 2 times")


def test_sites_that_never_connect_are_named(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.down.add("c")
    fails(consortium, r"c did not connect.*federation\.wait")


def test_a_roster_refuses_bad_names_and_shared_keys():
    a, b = make_identities("ab")
    key = a.roster.keys["a"]
    for keys, words in [
        ({"../a": key}, "cannot name a site"),
        ({"a": key, "b": key}, "same key"),
        ({"a": key[1:]}, "32-byte"),
        ({}, "1 to 2,000"),
    ]:
        with pytest.raises(EsnfedError, match=words):
            Roster(keys)
    with pytest.raises(EsnfedError, match="does not list a with this site's key"):
        Identity("a", b.signing_key, a.roster)
    assert Roster(dict(reversed(a.roster.keys.items()))).fingerprint == a.roster.fingerprint


def test_too_many_sites_to_mask_are_refused():
    roster = make_identities(f"site{i}" for i in range(257))[0].roster
    with pytest.raises(EsnfedError, match="up to 256 sites"):
        Federation(make_job(), local_transport([]), roster, run_id="run")


@pytest.mark.parametrize(
    ("tamper", "words"),
    [
        (altering("opened", data_tag=lambda tag: tag[::-1]), "b refused: it does not hold the key"),
        (altering("uploaded", masked=lambda a: a[:1]), "b sent a reply of the wrong shape"),
        (altering("uploaded", masked=lambda a: a.astype(float)), "b sent a reply of the wrong shape"),
        (altering("uploaded", masked=lambda a: np.zeros(1 << 18)), "b refused: its reply is larger"),
        (altering("uploaded", masked=lambda a: a[::-1]), "masks did not cancel"),
        (
            lambda name, request, reply: reply[:-1] if name == "b" else reply,
            "b refused: its reply is malformed",
        ),
        (lambda name, request, reply: m.pack(m.Reply(step=request.step, outcome=m.Done())), "out of turn"),
        (lambda *_: m.pack(m.Reply(step=0, outcome=m.Refused(reason="no\x1b[2J\nway"))), "a refused: no"),
    ],
)
def test_a_wrong_reply_fails_the_run(tmp_path, tamper, words):
    consortium = Consortium(tmp_path)
    consortium.tamper = tamper
    fails(consortium, words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a: a[:1], "^b .*shape"),
        (lambda a: a * np.nan, "^b .*malformed"),
        (lambda a: a * 1e200, "too large"),
    ],
)
def test_a_wrong_unmasked_answer_fails_the_run(tmp_path, change, words):
    consortium = Consortium(tmp_path, policy=Policy(allow_unmasked=True))
    consortium.tamper = altering("answered", values=change)
    fails(consortium, words, make_job(privacy={"secure_aggregation": False}))
