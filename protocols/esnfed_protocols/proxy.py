"""The one proxy through which a site reaches both of the hub's ports."""

import urllib.request

from esnfed_protocols.consortium import is_loopback


def proxy_for(host: str) -> str | None:
    """httpx and gRPC each read the environment in their own way, so neither is left to."""
    if is_loopback(host) or urllib.request.proxy_bypass(host):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get("https") or proxies.get("all")
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"
