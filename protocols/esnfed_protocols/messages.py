"""Every request that a hub can make of a site, and every reply."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from importlib import metadata
from typing import Annotated, Literal, TypeVar

from pydantic import Field, TypeAdapter

from esnfed_core.errors import Refusal
from esnfed_core.wire import Blob, Wire, WireArray, WireFloats
from esnfed_protocols import codec
from esnfed_protocols.codec import Malformed
from esnfed_protocols.pieces import MessagePiece
from esnfed_protocols.roster import NAME_PATTERN
from esnfed_protocols.signatures import SIGNATURE_BYTES, UNSIGNED

# Raise it with any change to a message, a query, what a site computes, a job's default or a delivered file.
PROTOCOL = 2
MAX_MASKED_SITES = 256
MAX_REASON_CHARACTERS = 1000
_HEADER_BYTES = 48

Value = TypeVar("Value")
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
BySite = Annotated[dict[Name, Value], Field(max_length=MAX_MASKED_SITES)]
Bytes32 = Annotated[bytes, Field(strict=True, min_length=32, max_length=32)]
Reasons = Annotated[tuple[Annotated[str, Field(max_length=MAX_REASON_CHARACTERS)], ...], Field(max_length=16)]
Signature = Annotated[bytes, Field(strict=True, min_length=64, max_length=64)]


class SignedKey(Wire):
    """A site's key for a run's masks, and the smallest cohort that it will be counted in."""

    public: Bytes32
    min_cohort: int = Field(ge=1, lt=1 << 16)
    signature: Signature


class Request(Wire):
    run: Name
    step: int = Field(ge=1, lt=1 << 63)  # rises through a run; a site serves each step once


class Proposal(Request):
    nonce: Bytes32  # tells a hub that is reconnecting from one that is starting the run again
    job: bytes  # JSON
    roster: str = Field(pattern=r"^[0-9a-f]{64}$")
    hub_key: bytes = Field(b"", max_length=133)  # so that the sites' signed replies vouch for it


class Open(Proposal):
    kind: Literal["open"] = "open"


class Check(Proposal):
    """Would the site open this run? It opens none."""

    kind: Literal["check"] = "check"


class Ask(Request):
    """For an answer without masks."""

    kind: Literal["ask"] = "ask"
    query: tuple[MessagePiece, ...]


class Upload(Request):
    """For an answer under masks."""

    kind: Literal["upload"] = "upload"
    query: tuple[MessagePiece, ...]
    cohort: BySite[SignedKey] | None = None  # None keeps the last one
    widened: bool = False  # after an answer has broken the query's bounds


class Deliver(Request):
    kind: Literal["deliver"] = "deliver"
    files: dict[Name, Blob] = Field(max_length=16)
    kept: dict[Name, Bytes32] = Field({}, max_length=16)  # the SHA-256 of those that stay at the hub


class Close(Request):
    kind: Literal["close"] = "close"


class Opened(Wire):
    kind: Literal["opened"] = "opened"
    site: Name
    data_tag: Bytes32  # says only whether the data is the same as at another opening of this job
    key: SignedKey | None


class Checked(Wire):
    kind: Literal["checked"] = "checked"
    release: str = Field(max_length=64)
    time: float = Field(ge=0, le=1e12)  # by the site's clock, in seconds since 1970
    min_cohort: int = Field(ge=1, lt=1 << 16)
    on_other_roster: bool
    refusals: Reasons


class Answered(Wire):
    kind: Literal["answered"] = "answered"
    values: WireFloats


class Uploaded(Wire):
    kind: Literal["uploaded"] = "uploaded"
    masked: WireArray


class Done(Wire):
    kind: Literal["done"] = "done"


class Forgotten(Wire):
    """The run is not open at this site: it restarted, or let the run expire."""

    kind: Literal["forgotten"] = "forgotten"


class Refused(Wire):
    kind: Literal["refused"] = "refused"
    reason: str = Field(max_length=MAX_REASON_CHARACTERS)


class OtherRoster(Wire):
    """The site has pinned another roster than the hub's, and so is absent."""

    kind: Literal["other roster"] = "other roster"


AnyRequest = Open | Check | Ask | Upload | Deliver | Close
AnyReply = Opened | Checked | Answered | Uploaded | Done | Forgotten | OtherRoster | Refused


class Reply(Wire):
    step: int  # the request's, or 0 when the site could not read it
    outcome: AnyReply = Field(discriminator="kind")


_REQUEST: TypeAdapter[AnyRequest] = TypeAdapter(Annotated[AnyRequest, Field(discriminator="kind")])
_REPLY = TypeAdapter(Reply)


class OtherVersion(Refusal):
    """The two ends speak different protocols, and so may not compute the same things."""


def pack(message: Request | Reply, sign: Callable[[bytes], bytes] = lambda sha256: UNSIGNED) -> bytes:
    parts, hasher = [_header(), *codec.encoded_parts(message)], hashlib.sha256()
    for part in parts:
        hasher.update(part)
    return b"".join([*parts, sign(hasher.digest())])


def unpack_request(content: bytes) -> AnyRequest:
    return codec.decode(_body(content), _REQUEST)


def unpack_reply(content: bytes) -> Reply:
    return codec.decode(_body(content), _REPLY)


def run_context(request: Open) -> bytes:
    """What every signature in a run is bound to."""
    return codec.digest(
        b"esnfed run",
        request.run.encode(),
        request.nonce,
        request.job,
        request.roster.encode(),
        request.hub_key,
    )


def printable(text: str) -> str:
    """The other end's words must not be able to steer a terminal or forge a line of a log."""
    return "".join(character if character.isprintable() else " " for character in text)


@cache
def release() -> str:
    return metadata.version("esnfed-flower")


def _header() -> bytes:
    """The one part of a message that every release can read."""
    return f"esnfed protocol-{PROTOCOL}".encode().ljust(_HEADER_BYTES)


def _body(content: bytes) -> memoryview:
    header = content[:_HEADER_BYTES]
    if header == _header():
        return memoryview(content)[_HEADER_BYTES:-SIGNATURE_BYTES]
    if found := re.fullmatch(rb"esnfed (?:protocol-(\d{1,9})|0\.1\.0) *", header):
        theirs = int(found[1] or 1)  # release 0.1 sent its own number
        raise OtherVersion(
            f"it speaks protocol {theirs} and this end speaks {PROTOCOL}. "
            f"Upgrade esnfed-flower {'there' if theirs < PROTOCOL else 'at this end'}"
        )
    raise Malformed("the message is malformed")
