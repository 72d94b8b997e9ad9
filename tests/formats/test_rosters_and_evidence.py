"""Version 2 of the roster says whether absences are allowed. Never regenerate the file."""

from pathlib import Path

from esnfed_protocols.consortium import Consortium

FINGERPRINT = (
    "9f39d19da3f1c58e65c369d248c7047ad4d398b847bf33f77ba8dbb524546582/4057d8cc7ffeaeda6de69d019f3e00ad"
)


def test_a_roster_that_allows_absences_keeps_its_fingerprint():
    consortium = Consortium.load(Path(__file__).parent / "v2/roster/roster.toml")
    assert (consortium.roster.allows_absences, consortium.fingerprint) == (True, FINGERPRINT)
    assert consortium.model_copy(update={"allow_absences": False}).fingerprint != FINGERPRINT
