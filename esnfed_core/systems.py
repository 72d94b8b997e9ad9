"""What needs more than Windows has."""

import os
import signal

from esnfed_core.errors import EsnfedError


def require_unix(what: str) -> None:
    """Hubs and sites are looked after by signals and process groups."""
    if not (hasattr(os, "killpg") and hasattr(signal, "SIGHUP")):
        raise EsnfedError(f"{what} needs Linux or another Unix. On Windows, run it under WSL or Docker.")
