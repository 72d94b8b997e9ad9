"""One download over verified TLS, whole or not at all."""

import http.client
import ssl
import urllib.request
from typing import Any

from esnfed_core.errors import EsnfedError

MAX_DOWNLOAD_BYTES = 256 << 20


def fetch(url: str, timeout: float) -> bytes:
    _require_tls(url)
    verified = urllib.request.HTTPSHandler(context=ssl.create_default_context())
    try:
        with urllib.request.build_opener(verified, _TlsRedirects).open(url, timeout=timeout) as response:
            content: bytes = response.read(MAX_DOWNLOAD_BYTES + 1)
            cut_short = bool(response.length)
    except (OSError, http.client.HTTPException) as error:
        raise EsnfedError(
            f"Cannot download {url}: {error}. Check the name and the connection. "
            "Behind a proxy, set HTTPS_PROXY, and SSL_CERT_FILE if it has its own certificate authority."
        ) from None
    if len(content) > MAX_DOWNLOAD_BYTES:
        raise EsnfedError(f"{url} is over {MAX_DOWNLOAD_BYTES >> 20} MB, so it is not the data expected.")
    if cut_short:
        raise EsnfedError(f"The download of {url} was cut short. Try again.")
    return content


class _TlsRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> urllib.request.Request | None:
        _require_tls(arguments[-1])
        return super().redirect_request(*arguments)


def _require_tls(url: str) -> None:
    if not url.lower().startswith("https://"):
        raise EsnfedError(f"Refusing to download {url} without TLS. Use an https:// address.")
