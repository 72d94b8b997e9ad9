"""The hub's end of the gRPC stream: a transport whose round trip costs about a millisecond."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import grpc
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from esnfed_core.errors import EsnfedError
from esnfed_core.files import read_file
from esnfed_protocols.consortium import Consortium, join_address
from esnfed_protocols.stream import CHANNEL_OPTIONS, FRAME_BYTES, METHOD, SERVICE, frames, read_message
from esnfed_server.kit import HubKit
from esnfed_server.transport.certificates import Authority

# A site that is off the stream for this long is reported without waiting for the job's timeout.
RECONNECT_SECONDS = 10.0
ABSENCE_CHECK_SECONDS = 0.25
# Shared by all sites. It is also the most that the hub can receive in one round trip.
READ_AHEAD_BYTES = 12 << 20


@dataclass(frozen=True, eq=False)
class _Request:
    frames: list[bytes]
    replies: SimpleQueue[tuple[str, IO[bytes] | EsnfedError]]


class StreamTransport:
    """Serves one run. Only a certificate from `invitation` passes the handshake, and it names the caller.

    A request stays due until it is answered or its exchange ends. A site that reconnects is therefore sent
    the same bytes again, to which `Site.handle` gives the same reply.
    """

    def __init__(self, kit: HubKit, consortium: Consortium) -> None:
        self._folder = kit.folder
        self._cards = consortium.sites
        self._authority = Authority.fresh("esnfed run")
        self._changed = threading.Condition()
        self._admitted: Collection[str] = ()
        self._calls: dict[str, Any] = {}
        self._due: dict[str, _Request] = {}

        handler = grpc.method_handlers_generic_handler(
            SERVICE, {METHOD: grpc.stream_stream_rpc_method_handler(self._serve)}
        )
        self._server = grpc.server(
            ThreadPoolExecutor(2 * len(self._cards) + 1),
            handlers=[handler],
            # Without the probe, a connection reads ahead by a fixed window instead of by a whole Gram.
            options=[
                *CHANNEL_OPTIONS,
                ("grpc.so_reuseport", 0),
                ("grpc.http2.bdp_probe", 0),
                ("grpc.http2.lookahead_bytes", max(READ_AHEAD_BYTES // len(self._cards), FRAME_BYTES)),
            ],
        )
        credentials = grpc.ssl_server_credentials(
            [(read_file(kit.key_file), read_file(kit.certificate_file))],
            root_certificates=self._authority.certify_itself(),
            require_client_auth=True,
        )
        address = join_address(kit.listen(), consortium.stream_port)
        try:
            self._server.add_secure_port(address, credentials)
        except RuntimeError:
            raise EsnfedError(f"Cannot listen on {address} for the stream. Stop what holds it.") from None
        self._server.start()

    def invitation(self, name: str) -> bytes:
        """A certificate for this run only, of no use without the site's own node key."""
        position = [card.name for card in self._cards].index(name)
        key = load_pem_public_key(self._cards[position].node_key.encode())
        assert isinstance(key, ec.EllipticCurvePublicKey)
        return self._authority.certify_client(str(position), key)

    def admit_only(self, names: Collection[str]) -> None:
        with self._changed:
            self._admitted = names
            unwelcome = [call for name, call in self._calls.items() if name not in names]
        for call in unwelcome:
            call.cancel()

    def connected(self) -> list[str]:
        with self._changed:
            return sorted(self._calls)

    def exchange(self, requests: Mapping[str, bytes], timeout: float) -> Iterator[tuple[str, bytes]]:
        deadline = time.monotonic() + timeout
        replies: SimpleQueue[tuple[str, IO[bytes] | EsnfedError]] = SimpleQueue()
        # Sites' requests differ only in a small part, so the frames that they share are held once.
        shared: dict[bytes, bytes] = {}
        due = {
            name: _Request([shared.setdefault(frame, frame) for frame in frames(requests[name])], replies)
            for name in requests
        }
        last_seen = dict.fromkeys(requests, time.monotonic())
        with self._changed:
            self._due = due
            self._changed.notify_all()
        try:
            while last_seen:
                try:
                    name, reply = replies.get(timeout=ABSENCE_CHECK_SECONDS)
                except Empty:
                    now = time.monotonic()
                    last_seen.update((name, now) for name in self.connected() if name in last_seen)
                    if now > min(deadline, max(last_seen.values()) + RECONNECT_SECONDS):
                        return
                    continue
                del last_seen[name]
                if isinstance(reply, EsnfedError):
                    raise reply
                with reply:
                    reply.seek(0)
                    yield name, reply.read()
        finally:
            with self._changed:
                due.clear()

    def close(self) -> None:
        with self._changed:
            self._admitted = ()
            self._calls.clear()
            self._changed.notify_all()
        self._server.stop(grace=1).wait()

    def _serve(self, incoming: Iterator[bytes], call: Any) -> Iterator[bytes]:
        name = self._cards[int(call.auth_context()["x509_common_name"][0])].name
        with self._changed:
            if name not in self._admitted:
                call.abort(grpc.StatusCode.PERMISSION_DENIED, "This site's node is not logged in.")
            earlier = self._calls.get(name)
            self._calls[name] = call
        if earlier:
            earlier.cancel()
        if not call.add_callback(lambda: self._forget(name, call)):
            self._forget(name, call)

        while request := self._next_request(name, call):
            yield from request.frames
            # Large replies wait on disk, so that memory does not grow by a Gram per site.
            spool = SpooledTemporaryFile(FRAME_BYTES, dir=str(self._folder))  # noqa: SIM115
            try:
                if not read_message(incoming, spool):
                    return
                spool.flush()
                self._settle(name, request, spool)
            except OSError as error:
                full = EsnfedError(f"Cannot write in {self._folder}: {error.strerror}. Free some space.")
                return self._settle(name, request, full)
            except EsnfedError as error:
                return self._settle(name, request, EsnfedError(f"{name} sent too much. {error}"))

    def _next_request(self, name: str, call: Any) -> _Request | None:
        with self._changed:
            self._changed.wait_for(lambda: self._calls.get(name) is not call or name in self._due)
            return self._due[name] if self._calls.get(name) is call else None

    def _settle(self, name: str, request: _Request, reply: IO[bytes] | EsnfedError) -> None:
        with self._changed:
            if self._due.get(name) is request:
                del self._due[name]
                request.replies.put((name, reply))

    def _forget(self, name: str, call: Any) -> None:
        with self._changed:
            if self._calls.get(name) is call:
                del self._calls[name]
            self._changed.notify_all()
