"""A site's end of the gRPC stream."""

import logging
from collections.abc import Callable
from io import BytesIO
from queue import SimpleQueue

import grpc

from esnfed_client.kit import SiteKit
from esnfed_core.errors import Refusal
from esnfed_protocols.consortium import join_address, private_pem
from esnfed_protocols.proxy import proxy_for
from esnfed_protocols.stream import CHANNEL_OPTIONS, METHOD, SERVICE, frames, read_message

log = logging.getLogger(__name__)


def answer_stream(kit: SiteKit, certificate: bytes, handle: Callable[[bytes], bytes]) -> None:
    """Dial the hub and answer its requests until the stream ends or breaks.

    The address comes from the pinned roster, so an invitation cannot send a site anywhere else.
    """
    hub = kit.consortium()
    address = join_address(hub.host, hub.stream_port)
    credentials = grpc.ssl_channel_credentials(
        hub.authority.encode(), private_pem(kit.node_key()), certificate
    )
    proxy = proxy_for(hub.host)
    if proxy and not proxy.startswith("http://"):
        raise Refusal(
            "can join the stream only through an http:// proxy. Use one, or train with --no-stream."
        )
    options = [
        *CHANNEL_OPTIONS,
        ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    replies: SimpleQueue[bytes | None] = SimpleQueue()
    outgoing = (frame for reply in iter(replies.get, None) for frame in frames(reply))
    answered = False
    with grpc.secure_channel(f"dns:///{address}", credentials, options) as channel:
        incoming = channel.stream_stream(f"/{SERVICE}/{METHOD}")(outgoing)
        try:
            while read_message(incoming, request := BytesIO()):
                replies.put(handle(request.getvalue()))
                answered = True
        except grpc.RpcError as error:
            if not answered:
                raise Refusal(
                    f"cannot join the stream at {address} ({error.code().name.lower()}). "
                    "Open that port, or train with --no-stream."
                ) from None
            log.warning("The stream to %s broke. Waiting to be invited again.", address)
        finally:
            replies.put(None)
