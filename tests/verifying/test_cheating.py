"""Each way in which a hub or a site can cheat is caught, and laid at the right door."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from esnfed_client.guards.audit import AUDIT_FILE, AuditLog
from esnfed_core.errors import EsnfedError
from esnfed_protocols import messages as m
from esnfed_protocols.answer import packing_of
from esnfed_protocols.pieces import CutQuery
from esnfed_server import run as hub_run
from esnfed_server.federation.federation import Federation
from esnfed_server.federation.records import framed
from esnfed_server.federation.transcript import Received, Sent, read_transcript
from support.fallible_sites import MOMENTS, assert_refused
from support.witnessed import consortium_for, job_of

JOB = job_of(strategy="huber")


def caught(consortium, words, job=JOB, **options):
    with pytest.raises(EsnfedError, match=words):
        consortium.verify(job, **options)


def nudged(array):
    changed = array.copy()
    changed.flat[-1] += 1e-3 * np.abs(array).max()
    return changed


def cheat_at(monkeypatch, kind, nth, cheat):
    """`cheat(honest_sum, query)` stands in for the hub's nth sum of this kind."""
    honest, seen = Federation.sum, []

    def sum_(federation, query, **options):
        seen.append(query.kind)
        if query.kind == kind and seen.count(kind) == nth:
            return cheat(partial(honest, federation), query)
        return honest(federation, query, **options)

    monkeypatch.setattr(Federation, "sum", sum_)


def with_other_reservoir(ask, query):
    arrays = query.features.arrays
    name = next(name for name in arrays if name.endswith("values"))
    features = type(query.features)(
        **query.features.model_dump() | {"arrays": arrays | {name: nudged(arrays[name])}}
    )
    return ask(query.model_copy(update={"features": features}))


@pytest.mark.parametrize(
    ("kind", "nth", "cheat", "words"),
    [
        ("grams", 2, with_other_reservoir, r"Step \d+: the query is not .*values is off by"),
        (
            "gradients",
            5,
            lambda ask, query: ask(query.model_copy(update={"weights": nudged(query.weights)})),
            r"Step \d+: the query is not .*gradients.weights is off by",
        ),
        (
            "gradients",
            3,
            lambda ask, query: (total := ask(query)) | {"gradients": 1.1 * total["gradients"]},
            "the query is not the one that the job calls for",
        ),
        (
            "evaluation",
            1,
            lambda ask, query: (total := ask(query)) | {"loss": total["loss"] / 2},
            "not the job's result: metrics",
        ),
        ("grams", 1, lambda ask, query: (ask(query), ask(query))[0], "the query is not"),
        (
            "gradients",
            1,
            lambda ask, query: (ask(query.model_copy(update={"parts": 0 * query.parts})), ask(query))[1],
            "parts differs",
        ),
    ],
    ids=["reservoir", "iterate", "forged total", "forged scores", "asked twice", "extra query"],
)
def test_a_crafted_query_or_a_forged_total_is_caught(tmp_path, monkeypatch, kind, nth, cheat, words):
    consortium = consortium_for(tmp_path, JOB)
    with monkeypatch.context() as patch:
        cheat_at(patch, kind, nth, cheat)
        consortium.train(JOB)
    caught(consortium, words)


def train_with(consortium, monkeypatch, change, job=JOB):
    """`change(federation, learnt)` runs at the hub once it has learnt."""
    honest = hub_run.learn

    with monkeypatch.context() as patch:
        patch.setattr(hub_run, "learn", lambda federation, say: change(federation, honest(federation, say)))
        consortium.train(job)


@pytest.mark.parametrize("recorded", [True, False])
def test_a_question_after_the_last_is_caught_even_off_the_record(tmp_path, monkeypatch, recorded):
    def ask_more(federation, learnt):
        with monkeypatch.context() as patch:
            if not recorded:
                patch.setattr(federation._conversation, "_transcript", None)
            federation.sum(MOMENTS)
        return learnt

    train_with(consortium := consortium_for(tmp_path, JOB), monkeypatch, ask_more)
    caught(consortium, "does not call for" if recorded else "a was sent a request that the transcript lacks")


def test_another_model_is_caught(tmp_path, monkeypatch):
    def swap(federation, learnt):
        member = replace(learnt.model.members[0], weights=nudged(learnt.model.members[0].weights))
        return replace(learnt, model=replace(learnt.model, members=(member,)))

    train_with(consortium := consortium_for(tmp_path, JOB), monkeypatch, swap)
    caught(consortium, "not the job's result.*model.safetensors.*weights is off by")


def test_another_job_is_caught(tmp_path):
    consortium = consortium_for(tmp_path, JOB)
    consortium.train(job_of(strategy="huber", validation={"holdout": 0.2 + 2e-10}))
    caught(consortium, "The hub ran job .*, and this job is")


@pytest.mark.parametrize("difference", ["query", "cohort"])
def test_telling_sites_different_things_is_caught(tmp_path, difference):
    consortium = consortium_for(tmp_path, JOB, 6, absences=True)
    query = MOMENTS
    with consortium.federation(JOB, kit=consortium.hub) as federation:
        keys, groups = federation._keys, []
        for at, half in enumerate(("abc", "def")):
            own = query.model_copy(update={"center": query.center + at * (difference == "query")})
            cohort = {site: keys[site] for site in half} if difference == "cohort" else keys
            groups.append((half, {"query": CutQuery(own).pieces(()), "cohort": cohort}))
        size = packing_of(query, query.shapes(JOB), 6).n_bytes
        assert len(list(federation._conversation._exchange(groups, m.Upload, m.Uploaded, size, None))) == 6
    caught(consortium, "Step 2: the hub sent different queries or cohorts")


@pytest.mark.parametrize("goes_on_without", [True, False])
def test_an_upload_that_was_called_lost_is_reported(tmp_path, goes_on_without):
    consortium = consortium_for(tmp_path, JOB, 4, absences=goes_on_without)
    deliver = consortium.exchange

    def hiding(requests, timeout):
        replies = deliver(requests, timeout)
        return ((name, reply) for name, reply in replies if (name, m.unpack_reply(reply).step) != ("d", 2))

    consortium.exchange = hiding
    consortium.train(JOB)
    words = "Step 2: d made an upload that the hub called lost"
    if goes_on_without:
        caught(consortium, f"{words}.*subtract")
    else:
        assert consortium.verify(JOB).notes[0].startswith(words)


@pytest.mark.parametrize("leaves", "cd")
def test_a_repeat_that_really_fails_does_not_excuse_the_upload_that_was_hidden_before(tmp_path, leaves):
    consortium = consortium_for(tmp_path, JOB, 4, absences=True)
    deliver = consortium.exchange

    def hiding(requests, timeout):
        step = m.unpack_request(next(iter(requests.values()))).step
        if step == 2:
            return [(name, reply) for name, reply in deliver(requests, timeout) if name != "d"]
        return deliver(
            {name: each for name, each in requests.items() if step == 1 or name != leaves}, timeout
        )

    consortium.exchange = hiding
    with consortium.federation(JOB, kit=consortium.hub) as federation:
        go_on = federation._regroup
        federation._regroup = lambda *_: setattr(federation, "_regroup", go_on)
        hub_run.learn_with_survivors(federation, lambda line: None)
    caught(consortium, f"Step 2: d made an upload that the hub called lost. It went on without {leaves}")


def test_a_repeat_must_be_the_same_to_the_byte(tmp_path, monkeypatch):
    def repeat_a_little_otherwise(ask, query):
        consortium.restart("c")
        with pytest.raises(EsnfedError, match="did not finish"):
            ask(query, repeat=False)
        return ask(query.model_copy(update={"weights": query.weights * (1 + 1e-12)}))

    consortium = consortium_for(tmp_path, JOB)
    with monkeypatch.context() as patch:
        cheat_at(patch, "gradients", 2, repeat_a_little_otherwise)
        consortium.train(JOB)
    caught(consortium, r"it should repeat step \d+ to the byte")


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    consortium = consortium_for(tmp_path_factory.mktemp("honest"), JOB)
    consortium.train(JOB)
    return consortium


@pytest.fixture
def files(honest, tmp_path):
    """The honest run, whose files are put back afterwards."""
    shutil.copytree(honest.folder.parent, tmp_path / "saved")
    yield honest
    shutil.copytree(tmp_path / "saved", honest.folder.parent, dirs_exist_ok=True)


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def altering(kind, field):
    def alter(records):
        at = [at for at, record in enumerate(records) if isinstance(record, kind)][7]
        changed = records[at].model_copy(update={field: flipped(getattr(records[at], field), -70)})
        return [*records[:at], changed, *records[at + 1 :]]

    return alter


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda records: records[:21], "sent a request that the transcript lacks"),
        (lambda records: records[:1], "sent a request that the transcript lacks"),
        (lambda records: records[:0], "transcript is cut"),
        (lambda records: records[1:], "beginning was cut"),
        (lambda records: records[:13] + records[17:], "the job calls for"),
        (lambda records: records[:17] + records[13:], "out of order"),
        (altering(Sent, "request"), "the hub did not sign this request"),
        (altering(Received, "reply"), "did not sign the reply"),
        (
            lambda records: [records[0].model_copy(update={"allows_absences": True}), *records[1:]],
            "its roster",
        ),
    ],
)
def test_a_transcript_that_is_rewritten_is_caught(files, edit, words):
    path = files.hub.runs / "run" / "transcript"
    records = edit(list(read_transcript(path)))
    path.write_bytes(b"esnfed transcript 1\n" + b"".join(map(framed, records)))
    caught(files, words)


@pytest.mark.parametrize(
    "edit", [lambda b: b[:-1], lambda b: b[: len(b) // 2], lambda b: flipped(b, 30), lambda b: b + b"x"]
)
def test_a_transcript_that_is_damaged_or_missing_is_caught(files, edit):
    path = files.hub.runs / "run" / "transcript"
    path.write_bytes(edit(path.read_bytes()))
    caught(files, "was cut or altered")
    path.unlink()
    caught(files, "Cannot read")


def test_a_log_that_is_missing_cut_or_forged_is_caught(files):
    caught(files, "c took part", names="ab")
    path = files.kits["b"].folder / AUDIT_FILE
    whole = path.read_bytes()
    path.write_bytes(b"".join(whole.splitlines(keepends=True)[:-3]))
    caught(files, "b signed a reply that its log lacks")

    made_up = {"run": "run", "what": "uploaded", "request_sha256": "00" * 32, "hub_signature": "01" * 64}
    for signer, words in (
        ("a", "the key on its card did not sign"),
        ("b", "the hub never signed that request"),
    ):
        path.write_bytes(whole)
        AuditLog(path, sign=files.identities[signer].sign).append(**made_up)
        caught(files, words)
    path.unlink()
    caught(files, "b took part")


def test_a_site_serves_no_request_that_its_hub_did_not_sign(files):
    _, opening, _ = files.recording[0]
    assert_refused(m.unpack_reply(files.sites["a"].handle(m.pack(opening))).outcome, "not signed by the hub")
    assert files.verify(JOB).finished
