"""Flower's simulation engine, on a Ray that calls no outside host. It changes this process's environment."""

import os
import secrets
from pathlib import Path
from urllib.parse import urlsplit

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from esnfed_deploy.offline import go_offline
from esnfed_protocols.consortium import is_loopback


def run_on_ray(server_app: ServerApp, client_app: ClientApp, n_nodes: int, home: Path) -> None:
    """Use the cluster at RAY_ADDRESS, or else start Ray here with its files in `home`."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    prepare_environment(address, home)
    # Imported only now, because Ray reads its switches as it is imported.
    from flwr.simulation.run_simulation import _run_simulation
    from flwr.supercore.telemetry import EventType

    workers = {"num_cpus": min(n_nodes, os.cpu_count() or 1)} if address == "local" else {}
    _run_simulation(
        n_nodes,
        EventType.PYTHON_API_RUN_SIMULATION_LEAVE,
        client_app=client_app,
        server_app=server_app,
        backend_config={"init_args": {"address": address, **workers}, "client_resources": {"num_cpus": 1}},
    )


def prepare_environment(address: str, home: Path) -> None:
    go_offline()
    # Without this file in its HOME, Ray asks each cloud's metadata service where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # Caches, the language model's among them, stay where they were.
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ.update(HOME=str(home), RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")
    if address == "local":
        os.environ.update(TMPDIR=str(home), RAY_TMPDIR=str(home))
        # Without a token, any user of this machine could run code on this Ray.
        os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
    elif not is_loopback(urlsplit(f"//{address}").hostname or ""):
        # Other machines must be able to dial this process, so it cannot call itself 127.0.0.1.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "1"
