"""What each of the hub's two HTTP sockets lets through to the SuperLink."""

import hmac
from collections.abc import Collection

from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from esnfed_protocols.envelope import PART_BYTES

MAX_UPLOAD_BYTES = PART_BYTES + (1 << 16)


def public_gate(app: ASGIApp, paths: Collection[str]) -> ASGIApp:
    """Only these exact paths, as sent and not decoded, so that no spelling can lead elsewhere."""
    allowed = {path.encode() for path in paths}

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        if scope["method"] != "POST" or scope["raw_path"] not in allowed:
            await Response(status_code=404)(scope, receive, send)
        # Flower reads a whole body before it checks who sent it.
        elif b"transfer-encoding" in headers or int(headers.get(b"content-length", 0)) > MAX_UPLOAD_BYTES:
            await Response(status_code=413)(scope, receive, send)
        else:
            # Flower picks the routes to authenticate from a URL that is built with the caller's Host header.
            headers[b"host"] = b"hub"
            await app({**scope, "headers": list(headers.items())}, receive, send)

    return gate


def private_gate(app: ASGIApp, secret: str) -> ASGIApp:
    """Everything, under a secret prefix. Flower's Control API would trust any user of this machine."""
    prefix = f"/{secret}".encode()

    async def gate(scope: Scope, receive: Receive, send: Send) -> None:
        head, rest = scope["raw_path"][: len(prefix)], scope["raw_path"][len(prefix) :]
        if hmac.compare_digest(head, prefix):
            await app({**scope, "path": rest.decode(), "raw_path": rest}, receive, send)
        else:
            await Response(status_code=404)(scope, receive, send)

    return gate
