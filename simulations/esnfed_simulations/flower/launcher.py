"""Runs a simulation in a process of its own, which keeps Ray's settings and noise away from the caller."""

import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from pydantic import BaseModel

from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_deploy.processes import end, spawn
from esnfed_protocols.job import Job
from esnfed_simulations.engine import SimulatedSite

ORDER_FILE, LOG_FILE, ERROR_FILE = "order.json", "log.txt", "error.txt"


class SiteFiles(BaseModel):
    name: str
    data: Path
    policy: Policy
    folder: Path


class Order(BaseModel):
    """What the launcher asks of its process."""

    job: Job
    sites: list[SiteFiles]
    out: Path


def run(job: Job, sites: Sequence[SimulatedSite], out: Path, progress: Callable[[str], None]) -> None:
    if find_spec("ray") is None:
        raise EsnfedError("The flower engine needs Ray. Install it: pip install 'esnfed-flower[simulation]'.")
    _refuse_absent_cluster(os.environ.get("RAY_ADDRESS", ""))
    progress(f"Starting Flower's simulation engine with {len(sites)} sites")
    files = [SiteFiles(name=s.name, data=s.data_file(job), policy=s.policy, folder=s.folder) for s in sites]
    order = Order(job=job, sites=files, out=out)
    # Ray keeps sockets in this folder, and a socket's path must be short.
    with TemporaryDirectory(prefix="esnfed-", dir="/tmp", ignore_cleanup_errors=True) as name:
        home = Path(name)
        (home / ORDER_FILE).write_text(order.model_dump_json(), encoding="utf-8")
        if (status := _follow_driver(home, progress)) != 0:
            raise EsnfedError(_failure(home, status))


def _refuse_absent_cluster(address: str) -> None:
    """Ray would keep trying for many minutes."""
    if address not in ("", "local", "auto"):
        try:
            parts = urlsplit(f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 0), timeout=10).close()
        except (OSError, ValueError):
            raise EsnfedError(
                f"No Ray cluster answers at {address}. Set RAY_ADDRESS to its head's HOST:PORT, or unset it."
            ) from None


def _follow_driver(home: Path, progress: Callable[[str], None]) -> int:
    reading, writing = os.pipe()
    with os.fdopen(reading, encoding="utf-8", errors="replace") as lines:
        with os.fdopen(writing, "wb") as pipe:
            # Ray runs one worker for each core, so a worker needs no threads of its own.
            env = {"NUMBA_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1", **os.environ}
            driver = spawn("esnfed_simulations.flower.driver", str(home), log=pipe, env=env)
        try:
            for line in lines:
                progress(line.rstrip("\n"))
            return driver.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(driver.pid, signal.SIGKILL)
            end(driver)


def _failure(home: Path, status: int) -> str:
    if (home / ERROR_FILE).exists():
        return (home / ERROR_FILE).read_text(encoding="utf-8")
    if status < 0:
        return f"The simulation was killed by signal {-status}. Is this machine out of memory?"
    last_lines = (home / LOG_FILE).read_text(errors="replace").splitlines()[-1:]
    return f"Ray stopped with status {status}: {''.join(last_lines)}"
