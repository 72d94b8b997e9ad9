"""Many sites and large reservoirs, with the memory that the hub and the sites hold. Linux only.

    python benchmarks/scale.py [CASE...]

Each case runs once, in a new process, on the embedded credit panel. The time is all of `simulate`,
starting processes included. A job with no reservoir of its own tries the default four.
Without arguments, the quick cases run.
"""

import re
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import polars as pl
import psutil

from esnfed_deploy.node import REST_SECONDS
from esnfed_deploy.runs import attempt_run
from esnfed_deploy.trial import Trial
from esnfed_protocols.job import Job
from esnfed_simulations import simulate
from esnfed_simulations.demo import JOB, credit_panel
from esnfed_simulations.engine import SimulatedSite

SAMPLE_SECONDS = 0.25
UNMASKED = {"privacy": {"secure_aggregation": False}}
# What each engine's hub runs as. The local engine's hub is this process, which holds every site too.
HUB_PROCESSES = re.compile(r"esnfed_deploy\.child hub|esnfed_deploy\.worker|flower\.driver")


class Case(NamedTuple):
    engine: str
    sites: int
    job: dict[str, Any]
    accounts: int = 30_000


def reservoir_of(size: int) -> dict[str, Any]:
    return {"reservoir": {"size": size, "leaking_rate": 0.5, "input_scaling": 0.5}}


CASES = {
    "processes-20": Case("network", 20, {}),
    "local-1000": Case("local", 1000, UNMASKED | reservoir_of(200)),
    "local-1000-search": Case("local", 1000, UNMASKED),
    "flower-100": Case("flower", 100, {}),
    # With the last state alone, each of the five Grams is a 64 MB triangle.
    "nodes-4000": Case("network", 3, reservoir_of(4000) | {"task": {"kind": "classify", "pool": "last"}}),
    # Five Grams of 1,000 features are 41 MB once masked, so a hub that kept each site's would show it.
    "stream-3": Case("network", 3, reservoir_of(500), 6000),
    "stream-12": Case("network", 12, reservoir_of(500), 6000),
    "local-3": Case("local", 3, reservoir_of(500), 6000),
    "local-24": Case("local", 24, reservoir_of(500), 6000),
}
QUICK = ["processes-20", "local-1000"]


def megabytes(pid: int, field: str) -> float:
    """VmRSS is what a process holds now, and VmHWM the most that it has held."""
    found = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


class Memory:
    def __init__(self) -> None:
        self.hub = 0.0
        self.sites: dict[str, float] = {}
        self.seconds_idle = 0.0
        threading.Thread(target=self._watch_hub, daemon=True).start()

    def _watch_hub(self) -> None:
        while True:
            with suppress(psutil.Error, OSError):
                hub = [
                    c for c in psutil.Process().children(True) if HUB_PROCESSES.search(" ".join(c.cmdline()))
                ]
                self.hub = max(self.hub, sum(megabytes(process.pid, "VmHWM") for process in hub))
            time.sleep(SAMPLE_SECONDS)

    def network(
        self, job: Job, sites: Sequence[SimulatedSite], out: Path, progress: Callable[[str], None]
    ) -> None:
        """The network engine, with a look at the largest site during and after the run."""
        policies = {site.name: site.policy for site in sites}
        with TemporaryDirectory() as folder, Trial(Path(folder), policies) as trial:

            def largest(field: str) -> float:
                return max(megabytes(trial.processes[site.name].pid, field) for site in sites)

            trial.start_hub()
            for site in sites:
                trial.start_site(site.name, data=site.data_file(job), state=site.folder)
            trial.wait_until_connected()
            attempt_run(trial.hub, job, out, progress)
            peak = largest("VmHWM")
            # After a rest each site starts afresh, which gives the run's memory back.
            self.seconds_idle = REST_SECONDS + 5 + len(sites)
            time.sleep(self.seconds_idle)
            self.sites = {"peak": peak, "idle": largest("VmRSS")}


def measure(name: str) -> str:
    case, memory = CASES[name], Memory()
    panel = credit_panel().filter(pl.col("account").cast(pl.Int64) <= case.accounts)
    engine = memory.network if case.engine == "network" else case.engine
    began = time.perf_counter()

    def progress(line: str) -> None:
        print(f"{name} {time.perf_counter() - began:6.1f} s  {line}", file=sys.stderr)

    run = simulate(JOB | case.job, panel, None, case.sites, engine, progress=progress)
    seconds = time.perf_counter() - began - memory.seconds_idle
    assert len(run.record["sites"]) == case.sites, "a site was left out"
    cells = [
        name,
        f"{case.sites:,}",
        f"{run.model.members[0].features.reservoir.size:,}",
        f"{seconds:.1f}",
        f"{run.record['timings']['training']:.1f}",
        f"{run.record['bytes']['from_sites'] / case.sites / 1e6:,.1f}",
        f"{memory.hub or megabytes(psutil.Process().pid, 'VmHWM'):,.0f}",
        " / ".join(f"{size:,.0f}" for size in memory.sites.values()),
        f"{run.record['metrics']['auc']:.4f}",
    ]
    return f"| {' | '.join(cells)} |"


def main(names: list[str]) -> None:
    if set(names) - CASES.keys():
        sys.exit(f"Choose from {', '.join(CASES)}.")
    print("| Case | Sites | Nodes | In all, s | Training, s | A site sends, MB | Hub's peak, MB ", end="")
    print("| Site's peak / idle, MB | AUC |\n|---|" + "--:|" * 8, flush=True)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for row in pool.map(measure, names):
            print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or QUICK)
