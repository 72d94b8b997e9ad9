"""How bytes ride in a Flower message."""

from dataclasses import dataclass
from typing import Self

from flwr.app import ConfigRecord, RecordDict

from esnfed_protocols.messages import MAX_REASON_CHARACTERS, printable

# Flower's message types. A request holds bytes for `Site.handle`. An invitation holds a certificate for the
# run's stream, and is answered when the stream ends.
REQUEST = "query.request"
INVITATION = "query.invitation"

# Each part is uploaded by itself, which lets the hub refuse any larger upload unread.
PART_BYTES = 4 << 20


@dataclass(frozen=True)
class Envelope:
    payload: bytes = b""
    problem: str = ""  # why a site sends no payload

    def pack(self) -> RecordDict:
        content = RecordDict({"head": ConfigRecord({"problem": self.problem})})
        for number, start in enumerate(range(0, len(self.payload), PART_BYTES)):
            content[str(number)] = ConfigRecord({"bytes": self.payload[start : start + PART_BYTES]})
        return content

    @classmethod
    def unpack(cls, content: RecordDict) -> Self:
        records = content.config_records
        try:
            problem = str(records["head"]["problem"])
            parts = [records[str(number)]["bytes"] for number in range(len(records) - 1)]
        except KeyError:
            return cls(problem="sent a message that is not esnfed's.")
        payload = b"".join(part for part in parts if isinstance(part, bytes))
        return cls(payload, printable(problem[:MAX_REASON_CHARACTERS]))
