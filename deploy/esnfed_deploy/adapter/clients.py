"""Flower's HTTP clients, changed so that they follow no redirect and use the stream's proxy."""

import ssl
from collections.abc import Sequence
from typing import Any

import httpx
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.protobuf.client import ProtobufClient, ProtobufClientInterceptor
from flwr.supercore.retry import RetryInvoker
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.fleet_http_client import FleetHttpClient

from esnfed_protocols.envelope import MAX_BODY_BYTES
from esnfed_protocols.proxy import proxy_for

TIMEOUT_SECONDS = 30
SECRET_HEADER = "esnfed-secret"


class _Client(ProtobufClient):
    """Replaces Flower's constructor, which has an option for neither.

    Setting `no_proxy` around it is no way out: a thread that starts a process meanwhile can crash.
    """

    def __init__(self, url: str, interceptors: Sequence[ProtobufClientInterceptor], **options: Any) -> None:
        self._base_url, self._interceptors, self._retry_invoker = url, tuple(interceptors), None
        self._client = httpx.Client(
            trust_env=False,
            proxy=proxy_for(httpx.URL(url).host),
            # A redirect would let the hub point a site's requests at any other host.
            follow_redirects=False,
            **options,
        )


class _PrivateClient(_Client):
    """For the hub's own machine. `access` is ADDRESS/SECRET, and errors quote whatever is in a URL.

    The address is HOST:PORT, or the path of a Unix socket. By default a call waits as long as the hub takes:
    a dead hub closes the connection, and a slow one may still carry out a call that has timed out.
    """

    def __init__(
        self,
        access: str,
        *interceptors: ProtobufClientInterceptor,
        retries: RetryInvoker | None = None,
        timeout: float | None = None,
    ) -> None:
        address, _, secret = access.rpartition("/")
        options: dict[str, Any] = {"verify": False, "headers": {SECRET_HEADER: secret}, "timeout": timeout}
        if address.startswith("/"):
            address, options["transport"] = "localhost", httpx.HTTPTransport(uds=address, verify=False)
        super().__init__(f"http://{address}", interceptors, **options)
        self._retry_invoker = retries


class ControlClient(_PrivateClient, ControlHttpClient): ...


class RuntimeClient(_PrivateClient, RuntimeHttpClient): ...


class FleetClient(_Client, FleetHttpClient):
    """For a site, which cannot trust the hub's replies. Any that is amiss raises one of httpx's errors."""

    def __init__(self, address: str, authority: str, signer: ProtobufClientInterceptor) -> None:
        tls = ssl.create_default_context(cadata=authority)
        hooks = {"response": [_check_size]}
        super().__init__(
            f"https://{address}", [signer], verify=tls, timeout=TIMEOUT_SECONDS, event_hooks=hooks
        )

    def _unary_unary(self, **call: Any) -> Any:
        try:
            return super()._unary_unary(**call)
        except ValueError:
            raise httpx.DecodingError("its reply is not Flower's") from None


def _check_size(response: httpx.Response) -> None:
    """Before the body is read. A compressed one could unpack to any size."""
    headers = response.headers
    is_encoded = "content-encoding" in headers or "transfer-encoding" in headers
    if is_encoded or not 0 <= int(headers.get("content-length", -1)) <= MAX_BODY_BYTES:
        raise httpx.DecodingError("its reply is too large, or of unknown size")
