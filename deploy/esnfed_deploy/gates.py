"""What each of the hub's two HTTP sockets lets through to the SuperLink."""

import asyncio
import hmac
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from http import HTTPStatus

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from esnfed_deploy.adapter.clients import SECRET_HEADER
from esnfed_deploy.presence import PRESENCE_PATH, Presence
from esnfed_protocols.envelope import MAX_BODY_BYTES

# How long a connection may last after its handshake, and after each request that passes the gate.
STRANGER_SECONDS, MEMBER_SECONDS = 20, 300


class ExpiringConnection(H11Protocol):
    """A connection that is cut unless it keeps passing the gate. Unlike httptools, h11 limits headers."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expiry = self.loop.call_later(STRANGER_SECONDS, transport.abort)
        self.app_state = {"keep_open": self._keep_open}

    def connection_lost(self, exc: Exception | None) -> None:
        self._expiry.cancel()
        super().connection_lost(exc)

    def _keep_open(self) -> None:
        self._expiry.cancel()
        self._expiry = self.loop.call_later(MEMBER_SECONDS, self.transport.abort)


def public_gate(
    app: ASGIApp, paths: Collection[str], refusal_of: Callable[[Scope], HTTPStatus | None]
) -> ASGIApp:
    """Only these exact paths, as sent and not decoded, so that no spelling can lead elsewhere."""
    allowed = {path.encode() for path in paths}

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if scope["method"] != "POST" or scope["raw_path"] not in allowed:
            await Response(status_code=404)(scope, receive, send)
        elif b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            await Response(status_code=413)(scope, receive, send)
        elif refusal := refusal_of(scope):
            await Response(status_code=refusal)(scope, receive, send)
        else:
            scope["state"]["keep_open"]()
            # Flower picks the routes to authenticate from a URL that is built with the caller's Host header.
            headers[b"host"] = b"hub"
            await app({**scope, "headers": list(headers.items())}, receive, send)

    return gate


def with_presence(app: ASGIApp, presence: Callable[[], Mapping[str, Presence]]) -> ASGIApp:
    """One route beside Flower's, which know of a node only whether it is online."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != PRESENCE_PATH:
            return await app(scope, receive, send)
        return await JSONResponse({name: asdict(seen) for name, seen in presence().items()})(
            scope, receive, send
        )

    return route


def private_gate(app: ASGIApp, secret: str) -> ASGIApp:
    """Everything, for callers with the secret. Flower's Control API would trust any user of this machine."""

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        known = hmac.compare_digest(dict(scope["headers"]).get(SECRET_HEADER.encode(), b""), secret.encode())
        await (app if known else Response(status_code=404))(scope, receive, send)

    return gate
