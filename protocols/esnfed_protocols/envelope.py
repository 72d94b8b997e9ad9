"""How bytes ride in a Flower message."""

import secrets
from dataclasses import dataclass
from typing import Self

from flwr.app import ConfigRecord, RecordDict

from esnfed_protocols.codec import MAX_MESSAGE_BYTES
from esnfed_protocols.messages import MAX_REASON_CHARACTERS, printable

# Flower's message types. A request holds bytes for `Site.handle`. An invitation holds a certificate for the
# run's stream, and is answered when the stream ends.
REQUEST = "query.request"
INVITATION = "query.invitation"

# Each part travels by itself, which lets both ends refuse any larger HTTP body unread.
PART_BYTES = 4 << 20
MAX_BODY_BYTES = PART_BYTES + (1 << 16)
MAX_PARTS = MAX_MESSAGE_BYTES // PART_BYTES + 1


@dataclass(frozen=True)
class Envelope:
    payload: bytes = b""
    problem: str = ""  # why a site sends no payload

    def pack(self) -> RecordDict:
        # Flower stores records by their hash. With a salt, no node can guess another's and tamper with it.
        salt = secrets.token_bytes(16)
        content = RecordDict({"head": ConfigRecord({"problem": self.problem, "salt": salt})})
        for number, start in enumerate(range(0, len(self.payload), PART_BYTES)):
            part = self.payload[start : start + PART_BYTES]
            content[str(number)] = ConfigRecord({"number": number, "bytes": part, "salt": salt})
        return content

    @classmethod
    def unpack(cls, content: RecordDict) -> Self:
        records, foreign = content.config_records, cls(problem="sent a message that is not esnfed's.")
        try:
            problem = str(records["head"]["problem"])
            parts = [records[str(number)] for number in range(len(records) - 1)]
            # One record can be sent under any number of names, so each must say which part it is.
            if any(part["number"] != number for number, part in enumerate(parts)):
                return foreign
            pieces = [part["bytes"] for part in parts]
        except KeyError:
            return foreign
        payload = b"".join(piece for piece in pieces if isinstance(piece, bytes))
        return cls(payload, printable(problem[:MAX_REASON_CHARACTERS]))
