"""Bytes, rounds and slow links, beside another release in the same run. Four sites, unless stated.

    python benchmarks/against_release.py OTHER_PYTHON [CASE...]

OTHER_PYTHON is the interpreter that has release 0.1. Both are driven through their own commands.
Seconds are those that run.json gives for opening and training. The slow link is a relay on loopback.
"""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
import tomli_w

from esnfed_client.release import REPORT_DUE_FILE
from esnfed_core.datasets import narma10
from esnfed_deploy.trial import THREAD_POOLS, free_ports
from esnfed_simulations.demo import JOB, banks

ROUND_TRIP_SECONDS, BYTES_PER_SECOND = 0.08, 20e6 / 8
RELAY_HOST = "127.0.0.2"
SERIES = {"data": {"inputs": ["u"], "target": "y"}, "task": {"kind": "regress"}}
ONE_RESERVOIR = {"size": 200, "spectral_radius": 0.9, "leaking_rate": 0.5, "input_scaling": 0.1}
# The search that release 0.1 makes by default, for a comparison of like with like.
SEARCH = {"leaking_rate": [0.2, 0.5], "input_scaling": [0.3, 1.0]}

Job = dict[str, Any]


async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """One direction of one connection: each chunk waits its turn on the line, and then travels."""
    loop, line_is_free = asyncio.get_running_loop(), 0.0
    while chunk := await reader.read(1 << 14):
        line_is_free = max(line_is_free, loop.time()) + len(chunk) / BYTES_PER_SECOND
        loop.call_at(line_is_free + ROUND_TRIP_SECONDS / 2, writer.write, chunk)
    loop.call_at(max(line_is_free, loop.time()) + ROUND_TRIP_SECONDS, writer.close)


async def relay(ports: list[int]) -> None:
    async def join(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))
        except OSError:
            writer.close()

    servers = [await asyncio.start_server(partial(join, port), RELAY_HOST, port) for port in ports]
    await asyncio.gather(*(server.serve_forever() for server in servers))


@cache
def tables(name: str, n_sites: int = 4) -> list[pl.DataFrame]:
    if name == "credit":
        return list(banks(n_sites).values())
    series = (narma10(2000 if n_sites == 4 else 300, rng=seed) for seed in range(n_sites))
    return [pl.DataFrame({"u": u.ravel(), "y": y.ravel()}) for u, y in series]


class Release:
    def __init__(self, python: str, folder: Path) -> None:
        self.folder, self._command = folder, [python, "-m", "esnfed_cli"]

    def run(self, *arguments: object, check: bool = True) -> None:
        command = [*self._command, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if check and done.returncode:
            sys.exit(done.stderr)

    def write(self, job: Job, frames: list[pl.DataFrame]) -> list[str]:
        (self.folder / "job.toml").write_text(tomli_w.dumps(job))
        for at, frame in enumerate(frames):
            frame.write_parquet(self.folder / f"s{at}.parquet")
        return [f"s{at}.parquet" for at in range(len(frames))]

    def record(self) -> dict[str, Any]:
        record = json.loads((self.folder / "out" / "run.json").read_text())
        megabytes = sum(record["bytes"].values()) / len(record["sites"]) / 1e6
        return record | {"seconds": sum(record["timings"].values()), "megabytes": megabytes}

    def simulate(self, job: Job, frames: list[pl.DataFrame], engine: str = "local") -> dict[str, Any]:
        self.run("simulate", "job.toml", *self.write(job, frames), "--engine", engine, "--out", "out")
        return self.record()

    @contextmanager
    def deployed(self, job: Job, frames: list[pl.DataFrame], *, slow: bool) -> Iterator[Callable[..., Any]]:
        files, ports = self.write(job, frames), free_ports(2)
        names, trial = [Path(file).stem for file in files], f"trial-{ports[0]}"
        address = [
            "--host",
            RELAY_HOST if slow else "127.0.0.1",
            "--port",
            ports[0],
            "--stream-port",
            ports[1],
        ]
        self.run("provision", trial, *names, "--job", "job.toml", *address)
        self.run("hub", "renew", f"{trial}/hub", "--listen", "127.0.0.1")
        if slow:
            threading.Thread(target=asyncio.run, args=(relay(ports),), daemon=True).start()

        def train(job: Job, *options: str) -> dict[str, Any]:
            self.write(job, [])
            for name in names:
                # Release 0.1 has no approvals.
                self.run("site", "approve", f"{trial}/sites/{name}", "job.toml", "--yes", check=False)
            self.run("train", f"{trial}/hub", "job.toml", "--out", "out", "--wait", 120, *options)
            # The sites share this machine, so their own reports would slow the next run.
            while any((self.folder / trial).rglob(REPORT_DUE_FILE)):
                time.sleep(0.2)
            return self.record()

        parties = [("site", "start", f"{trial}/sites/{Path(file).stem}", file) for file in files]
        # What the network engine gives a site. Otherwise idle BLAS threads spin on the others' cores.
        shared = os.environ | dict.fromkeys(THREAD_POOLS, str(max(os.cpu_count() // len(files), 1)))
        with ExitStack() as stack:
            for arguments in [("hub", "start", f"{trial}/hub"), *parties]:
                party = subprocess.Popen(
                    [*self._command, *arguments], cwd=self.folder, stderr=subprocess.DEVNULL, env=shared
                )
                stack.enter_context(party)
                stack.callback(party.terminate)
            train(job | {"reservoir": ONE_RESERVOIR | {"size": 10}, "strategy": {}})  # all are now warm
            yield train


def size(release: Release, reservoir: Job) -> float:
    return release.simulate(JOB | {"reservoir": reservoir}, tables("credit"))["megabytes"]


def slow_link(release: Release, job: Job, data: str) -> float:
    with release.deployed(job, tables(data), slow=True) as train:
        return train(job)["seconds"]


def fedavg(rounds: int) -> Job:
    return JOB | {"reservoir": ONE_RESERVOIR, "strategy": {"name": "fedavg", "rounds": rounds, "l2": 1e-3}}


def round_on_loopback(release: Release) -> float:
    with release.deployed(JOB, tables("credit"), slow=False) as train:
        few, many = (train(fedavg(rounds))["timings"]["training"] for rounds in (10, 310))
    return 1e3 * (many - few) / 300


def without_stream(release: Release) -> float:
    with release.deployed(JOB, tables("credit"), slow=False) as train:
        return train(fedavg(15), "--no-stream")["seconds"]


LOGISTIC, QUANTILE = JOB | {"strategy": {"name": "logistic"}}, SERIES | {"strategy": {"name": "quantile"}}
CASES: dict[str, tuple[str, Callable[[Release], float]]] = {
    "bytes": ("Default credit job, MB a site", partial(size, reservoir={})),
    "bytes-search": ("With 0.1's search, MB", partial(size, reservoir=SEARCH | {"size": 200})),
    "bytes-1000": ("At 1,000 nodes, MB", partial(size, reservoir={"size": 1000})),
    "round": ("A FedAvg round on loopback, ms", round_on_loopback),
    "slow-default": ("Default job on the slow link, s", partial(slow_link, job=JOB, data="credit")),
    "slow-logistic": ("Logistic on the slow link, s", partial(slow_link, job=LOGISTIC, data="credit")),
    "slow-quantile": (
        "Quantile (NARMA-10) on the slow link, s",
        partial(slow_link, job=QUANTILE, data="narma"),
    ),
    "ray": (
        "Logistic on Flower's simulation engine, s",
        lambda it: it.simulate(LOGISTIC, tables("credit"), "flower")["seconds"],
    ),
    "no-stream": ("15 FedAvg rounds as Flower messages, s", without_stream),
    "sites-256": (
        "256 masked sites in one process, 50 nodes, s",
        lambda it: it.simulate(SERIES | {"reservoir": ONE_RESERVOIR | {"size": 50}}, tables("narma", 256))[
            "seconds"
        ],
    ),
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - CASES.keys():
        sys.exit(f"{__doc__}\nThe cases are {', '.join(CASES)}.")
    print("| Work | Release 0.1 | Now | Ratio |\n|---|--:|--:|--:|")
    for title, measure in (CASES[name] for name in sys.argv[2:] or CASES):
        figures = []
        for python in (sys.argv[1], sys.executable):
            with TemporaryDirectory() as scratch:
                figures.append(measure(Release(python, Path(scratch))))
        print(
            f"| {title} | {figures[0]:.3g} | {figures[1]:.3g} | {figures[0] / figures[1]:.1f}× |", flush=True
        )
