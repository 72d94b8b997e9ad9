import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from esnfed_cli.audit import audit
from esnfed_client.guards.audit import AuditLog
from esnfed_core.errors import EsnfedError
from esnfed_protocols.signatures import Seal
from support.fallible_sites import MOMENTS, Consortium


@pytest.fixture
def consortium(tmp_path):
    consortium = Consortium(tmp_path)
    consortium.sum_once()
    return consortium


def test_every_reply_is_in_the_log_with_its_hash(consortium):
    entries = consortium.audited("a")
    sent = [Seal.of(reply).sha256.hex() for name, _, reply in consortium.recording if name == "a"]
    assert [entry.reply_sha256 for entry in entries] == sent
    upload = next(entry for entry in entries if entry.what == "uploaded")
    assert (upload.run, upload.detail, upload.cohort) == ("run", "moments", ("a", "b", "c"))


def test_a_release_waits_for_the_disk(consortium, tmp_path, monkeypatch):
    synced, path = [], tmp_path / "a" / "audit.jsonl"

    def note_sync(descriptor):
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            synced.append(consortium.audited("a")[-1].what)

    monkeypatch.setattr(os, "fsync", note_sync)
    consortium.sum_once()
    assert synced == ["opened", "uploaded", "done"]


def test_a_site_that_cannot_write_its_log_does_not_answer(consortium, tmp_path):
    with consortium.federation() as federation:
        federation.sum(MOMENTS)
        consortium.recording.clear()
        (tmp_path / "b" / "audit.jsonl").unlink()
        (tmp_path / "b" / "audit.jsonl").mkdir()
        with pytest.raises(EsnfedError, match="b refused: it cannot write its audit log"):
            federation.sum(MOMENTS)
    assert list(dict(consortium.replies("uploaded"))) == ["a", "c"]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda lines: [line.replace(b"moments", b"nothing") for line in lines], "Line 3 .* was altered"),
        (lambda lines: lines[:2] + lines[3:], "before line 3 .* removed"),
        (lambda lines: lines[1:], "before line 1 .* removed"),
        (lambda lines: [lines[0], lines[2], lines[1]], "before line 2"),
    ],
)
def test_tampering_is_found(consortium, tmp_path, edit, words):
    path = tmp_path / "a" / "audit.jsonl"
    path.write_bytes(b"".join(edit(path.read_bytes().splitlines(keepends=True))))
    with pytest.raises(EsnfedError, match=words):
        audit(path)


def test_the_chain_goes_on_after_a_crash_mid_line(consortium, tmp_path):
    path, before = tmp_path / "a" / "audit.jsonl", len(consortium.audited("a"))
    path.write_bytes(path.read_bytes() + b'{"version":1,"ti')
    assert len(consortium.audited("a")) == before
    consortium.sum_once()
    assert len(consortium.audited("a")) == 2 * before


def test_writers_at_once_keep_one_chain(tmp_path):
    def append(number):
        log = AuditLog(tmp_path / "audit.jsonl")
        log.append(run=str(number), what="done")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(append, range(80)))
    assert len(list(AuditLog(tmp_path / "audit.jsonl").entries())) == 80


def test_the_command_lists_and_verifies(consortium, tmp_path, capsys):
    audit(tmp_path / "a")
    listing = capsys.readouterr().out
    assert "sent masked: moments  cohort a, b, c" in listing
    assert f"4 entries is intact. Its latest hash is {consortium.audited('a')[-1].hash}" in listing
    with pytest.raises(EsnfedError, match="no run named 'another'"):
        audit(tmp_path / "a", run="another")
    assert "sent masked" not in capsys.readouterr().out
    with pytest.raises(EsnfedError, match="Cannot read"):
        audit(tmp_path)
