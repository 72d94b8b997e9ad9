"""Keeps Flower and Ray from calling outside hosts, and loopback calls away from any proxy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

SWITCHES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def go_offline() -> None:
    os.environ.update(SWITCHES)
    # gRPC's C core would write its own lines into logs that are meant to be JSON.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")


@contextmanager
def without_proxy() -> Iterator[None]:
    """Flower's HTTP clients read the proxy variables when they are made, and take no option instead."""
    before = os.environ.get("no_proxy")
    os.environ["no_proxy"] = "*"
    try:
        yield
    finally:
        if before is None:
            del os.environ["no_proxy"]
        else:
            os.environ["no_proxy"] = before
