"""The gRPC service that carries a run's rounds: one two-way call, which each site dials.

The hub sends a request and the site one reply, in turn. Each travels as frames of raw bytes, so that neither
end buffers more than it chooses to. A frame's first byte says whether more of the message follows.
"""

from collections.abc import Iterator
from typing import IO

from esnfed_core.errors import EsnfedError
from esnfed_protocols.codec import MAX_MESSAGE_BYTES

SERVICE = "esnfed.Rounds"
METHOD = "Join"

FRAME_BYTES = 1 << 18
MORE, LAST = b"\x01", b"\x00"

# Pings find a peer that vanished without closing its connection: within 20 s, TCP must have delivered one.
# Its answer may take far longer, because a slow proxy queues it behind megabytes of an upload.
CHANNEL_OPTIONS = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 600_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]


def frames(message: bytes) -> Iterator[bytes]:
    for start in range(0, max(len(message), 1), FRAME_BYTES):
        end = start + FRAME_BYTES
        yield (MORE if end < len(message) else LAST) + message[start:end]


def read_message(incoming: Iterator[bytes], into: IO[bytes]) -> bool:
    """Copy the next message into a file. False when the stream ends first."""
    for frame in incoming:
        into.write(frame[1:])
        if into.tell() > MAX_MESSAGE_BYTES:
            raise EsnfedError(f"A message is over {MAX_MESSAGE_BYTES >> 20:,} MB. Lower reservoir.size.")
        if not frame.startswith(MORE):
            return True
    return False
