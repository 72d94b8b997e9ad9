"""A running consortium for the deployment tests, and the same training in one process to compare it with."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import tomli_w

from esnfed_client.guards.audit import AUDIT_FILE, AuditLog
from esnfed_client.guards.policy import Policy
from esnfed_core.models.model import load_model
from esnfed_deploy.processes import end
from esnfed_deploy.runs import train_at_hub
from esnfed_deploy.trial import Trial
from esnfed_protocols.job import Job
from esnfed_simulations.simulation import simulate

NAMES = ("bank-a", "bank-b", "bank-c", "bank-d")
ESNFED = [sys.executable, "-m", "esnfed_cli"]
PLANTED = 7.7310912345
PATIENCE = 120


def make_job(**tables):
    job = {
        "data": {"time": "day", "inputs": ["rate"], "target": "loss"},
        "task": {"kind": "regress"},
        "reservoir": {"size": 30, "spectral_radius": 0.9, "leaking_rate": 0.5, "input_scaling": 0.5},
        "federation": {"timeout": PATIENCE, "wait": PATIENCE},
    }
    return Job.of(job | {name: job.get(name, {}) | table for name, table in tables.items()})


def write_job(path, job):
    path.write_text(tomli_w.dumps(job.model_dump(mode="json", exclude_none=True)))
    return path


def series(name, rows=600):
    rate = np.random.default_rng(list(name.encode())).normal(size=rows)
    rate[100] = PLANTED
    return pl.DataFrame({"day": range(rows), "rate": rate, "loss": np.tanh(rate) + 0.5 * np.roll(rate, 1)})


def assert_same_as_local(out, job, names):
    assert json.loads((out / "run.json").read_text())["sites"] == list(names)
    local = simulate(job, {name: series(name) for name in names}).model
    expected, found = (m.predict(series("new"))["prediction"].drop_nulls() for m in (local, load_model(out)))
    assert len(found) > 400
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)


def esnfed(*arguments, **options):
    command = [*ESNFED, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


class Running(Trial):
    module = "support.holding_child"

    def __init__(self, folder, names=NAMES, host="127.0.0.1"):
        super().__init__(folder, dict.fromkeys(names, Policy.permitting(make_job(), len(names))), host)
        self.lines = []
        self.approve(make_job())
        for name in names:
            series(name).write_csv(self.data(name))

    def data(self, name):
        return self.sites[name].folder / "data.csv"

    def start_site(self, name):
        super().start_site(name, data=self.data(name))

    def _start(self, party, *arguments, env):
        paths = filter(None, [str(Path(__file__).parent.parent), env.get("PYTHONPATH")])
        super()._start(party, *arguments, env={**env, "PYTHONPATH": os.pathsep.join(paths)})

    def bring_up(self):
        """Start whatever is not running, and undo what an earlier test left behind."""
        self.lines.clear()
        for name, kit in self.sites.items():
            (kit.folder / "hold").unlink(missing_ok=True)
            self.let_go(name)
            if self._alive(name):
                for report in psutil.Process(self.processes[name].pid).children():
                    with suppress(psutil.NoSuchProcess):
                        report.kill()
        for checkpoint in self.hub.checkpoints.glob("*"):
            checkpoint.unlink()
        if not self._alive("The hub"):
            self.start_hub()
        started = [name for name in self.sites if not self._alive(name)]
        for name in started:
            self.sites[name].heartbeat_file.unlink(missing_ok=True)
            self.start_site(name)
        self.wait_until_connected()
        wait_until(lambda: all(self.sites[name].heartbeat_file.exists() for name in started))
        return self

    def _alive(self, party):
        return party in self.processes and self.processes[party].poll() is None

    def kill(self, party):
        end(self.processes.pop(party))

    def train(self, job, out, **options):
        self.approve(job)
        train_at_hub(self.hub, job, out, self.lines.append, **options)

    def train_in_background(self, job, out):
        pool = ThreadPoolExecutor(1)
        future = pool.submit(self.train, job, out)
        pool.shutdown(wait=False)
        return future

    def hold(self, name, kind, skip=0):
        (self.sites[name].folder / "hold").write_text(json.dumps([kind, skip]))

    def wait_until_held(self, name):
        wait_until((self.sites[name].folder / "held").exists)

    def let_go(self, name):
        (self.sites[name].folder / "held").unlink(missing_ok=True)

    def said(self, words):
        return any(words in line for line in self.lines)

    def audit(self, name):
        path = self.sites[name].folder / AUDIT_FILE
        return list(AuditLog(path).entries()) if path.exists() else []


def files_holding_planted_value(folder):
    spellings = (str(PLANTED)[:9].encode(), np.float64(PLANTED).tobytes())
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if any(spelling in path.read_bytes() for spelling in spellings)]


def proxy_environment(address):
    """This environment, with every proxy variable pointing at `address`."""
    names = ("http_proxy", "https_proxy", "all_proxy", "grpc_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return kept | dict.fromkeys(names, address)
