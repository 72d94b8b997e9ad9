"""A whole consortium as processes on this machine."""

import os
import random
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_deploy.processes import end, spawn
from esnfed_deploy.provision import approve_everywhere, create_trial
from esnfed_protocols.job import Job

HUB = "The hub"
START_SECONDS_PER_PROCESS = 30
# Below the range that systems give to outgoing connections, which could take a port before the hub binds it.
PORTS = range(20_000, 32_000)
THREAD_POOLS = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "POLARS_MAX_THREADS")


def free_ports(count: int) -> list[int]:
    ports: list[int] = []
    for port in random.SystemRandom().sample(PORTS, 200):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
        if len(ports) == count:
            return ports
    raise EsnfedError("Cannot listen on 127.0.0.1. Check that the loopback interface is up.")


class Trial:
    """Fresh keys in `folder`, and each party's log beside them. Leaving the context ends every process."""

    module = "esnfed_deploy.child"

    def __init__(self, folder: Path, policies: Mapping[str, Policy], host: str = "127.0.0.1") -> None:
        self.hub, self.sites = create_trial(folder, policies, host, *free_ports(2), allow_absences=True)
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        end(*self.processes.values())

    def approve(self, job: Job) -> None:
        approve_everywhere(self.sites.values(), job)

    def log_file(self, party: str) -> Path:
        return (self.hub if party == HUB else self.sites[party]).folder / "log.txt"

    def start_hub(self) -> None:
        self._start(HUB, "hub", str(self.hub.folder), env=os.environ)

    def start_site(self, name: str, **config: Path) -> None:
        """`config` is the node config: `data`, and perhaps `policy` and `state`."""
        share = str(max((os.cpu_count() or 1) // len(self.sites), 1))
        pairs = [
            f"{key}={path.absolute()}" for key, path in {"kit": self.sites[name].folder, **config}.items()
        ]
        self._start(name, "site", *pairs, env={**dict.fromkeys(THREAD_POOLS, share), **os.environ})

    def wait_until_connected(self) -> None:
        # Imported only now, while the processes are starting.
        from esnfed_deploy.adapter.control import HubAway
        from esnfed_deploy.runs import RETRY_SECONDS, connected_sites

        deadline = time.monotonic() + START_SECONDS_PER_PROCESS * len(self.processes)
        while time.monotonic() < deadline:
            if death := self.death():
                raise EsnfedError(death)
            with suppress(HubAway):
                if self.processes.keys() <= {HUB, *connected_sites(self.hub)}:
                    return
            time.sleep(RETRY_SECONDS)
        raise EsnfedError("The hub and its sites did not connect in time. Is this machine overloaded?")

    def death(self) -> str | None:
        """Says which process has ended and why, if one has."""
        for party, process in list(self.processes.items()):
            if (status := process.poll()) is not None:
                if status < 0:
                    return f"{party} was killed by signal {-status}. Is this machine out of memory?"
                last_lines = self.log_file(party).read_text(errors="replace").splitlines()[-1:]
                return f"{party} stopped: {''.join(last_lines)}"
        return None

    def _start(self, party: str, *arguments: str, env: Mapping[str, str]) -> None:
        with self.log_file(party).open("ab") as log:
            self.processes[party] = spawn(self.module, *arguments, log=log, env=env)
