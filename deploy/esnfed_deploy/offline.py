"""Keeps Flower and Ray from calling outside hosts."""

import os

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
