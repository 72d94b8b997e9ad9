"""Flower's HTTP clients, changed so that they follow no redirect and reach loopback without a proxy."""

import ssl

import httpx
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.protobuf.client import ProtobufClient, ProtobufClientInterceptor
from flwr.supercore.retry import RetryInvoker
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.fleet_http_client import FleetHttpClient

from esnfed_protocols.consortium import is_loopback

TIMEOUT_SECONDS = 30


class _Client(ProtobufClient):
    """Replaces Flower's constructor, which has an option for neither.

    Setting `no_proxy` around it is no way out: a thread that starts a process meanwhile can crash.
    """

    def __init__(
        self,
        url: str,
        *interceptors: ProtobufClientInterceptor,
        tls: ssl.SSLContext | None = None,
        retries: RetryInvoker | None = None,
    ) -> None:
        self._base_url, self._interceptors, self._retry_invoker = url, interceptors, retries
        self._client = httpx.Client(
            # This default trusts no authority, and spares a plain HTTP client from loading them all.
            verify=tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            timeout=TIMEOUT_SECONDS,
            trust_env=not is_loopback(httpx.URL(url).host),
            # A redirect would let the hub point a site's requests at any other host.
            follow_redirects=False,
        )


class ControlClient(_Client, ControlHttpClient): ...


class FleetClient(_Client, FleetHttpClient): ...


class RuntimeClient(_Client, RuntimeHttpClient): ...
