"""Version 2 of the roster and the audit log, and version 1 of the transcript. Never regenerate the files."""

from pathlib import Path

from esnfed_deploy.verifying.evidence import SiteEvidence
from esnfed_protocols.consortium import Consortium
from esnfed_protocols.signatures import Seal
from esnfed_server.federation.transcript import Sent, read_transcript

V2 = Path(__file__).with_name("v2")
FINGERPRINT = (
    "9f39d19da3f1c58e65c369d248c7047ad4d398b847bf33f77ba8dbb524546582/4057d8cc7ffeaeda6de69d019f3e00ad"
)


def test_a_roster_that_allows_absences_keeps_its_fingerprint():
    consortium = Consortium.load(V2 / "roster/roster.toml")
    assert (consortium.roster.allows_absences, consortium.fingerprint) == (True, FINGERPRINT)
    assert consortium.model_copy(update={"allow_absences": False}).fingerprint != FINGERPRINT


def test_a_signed_log_and_its_transcript_still_agree():
    (entries,) = SiteEvidence([V2 / "evidence"]).entries("run").values()
    sent = [record for record in read_transcript(V2 / "evidence/transcript") if isinstance(record, Sent)]
    assert [entry.what for entry in entries] == ["opened", "uploaded", "done"]
    assert [entry.request_sha256 for entry in entries] == [
        Seal.of(each.request).sha256.hex() for each in sent
    ]
