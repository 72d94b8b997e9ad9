"""A consortium run as its operators would run it: by the command alone, with default policies."""

import re
import subprocess

import tomli_w

from esnfed_deploy.processes import end
from esnfed_deploy.trial import free_ports
from support.consortium import ESNFED, PATIENCE, esnfed, wait_until
from support.private import RANGES, private_job, table_for

EXACT = {
    "data": {"time": "t", "entity": "id", "inputs": ["a", "b"], "target": "y"},
    "task": {"kind": "classify"},
    "reservoir": {"size": 10, "leaking_rate": 0.5, "input_scaling": 0.3},
}
JOBS = {"exact.toml": EXACT, "private.toml": EXACT | {"privacy": {"epsilon": 1, "ranges": RANGES}}}


class Operators:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        self.write_jobs()
        port, stream_port = free_ports(2)
        ports = ("--port", port, "--stream-port", stream_port)
        self.run("hub", "init", "hub", "--host", "127.0.0.1", *ports, "--allow-absences")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        end(*self.processes.values())

    def write_jobs(self, wait=PATIENCE):
        """A change of `wait` voids no approval."""
        for name, job in JOBS.items():
            (self.folder / name).write_text(tomli_w.dumps(job | {"federation": {"wait": wait}}))

    def run(self, *arguments, status=0):
        done = esnfed(*arguments, cwd=self.folder)
        said = done.stdout + done.stderr
        assert done.returncode == status, said
        assert "Traceback" not in said
        return said

    def add(self, *names):
        for name in names:
            table_for(private_job("classify"), 2000, seed=ord(name[-1])).write_csv(
                self.folder / f"{name}.csv"
            )
            self.run("site", "init", name, "--entity", "id")
        self.run("hub", "add", "hub", *(f"{name}/card.toml" for name in names))

    def pin(self, *names):
        fingerprint = re.search(r"Fingerprint: (\S+)", self.run("hub", "roster", "hub"))[1]
        for name in names:
            self.run("site", "join", name, "hub/roster.toml", "--fingerprint", fingerprint)

    def approve(self, *names):
        for name in names:
            self.run("site", "approve", name, "exact.toml", "--yes")

    def start(self, party, *options):
        command = ["hub", "start", "hub"] if party == "hub" else ["site", "start", party, f"{party}.csv"]
        with (self.folder / f"{party}.log").open("ab") as log:
            self.processes[party] = subprocess.Popen(
                [*ESNFED, *command, *options], cwd=self.folder, stderr=log
            )

    def log(self, party):
        return (self.folder / f"{party}.log").read_text()

    def wait_for(self, state, *names):
        def hub_says_so():
            said = esnfed("hub", "status", "hub", cwd=self.folder).stdout
            return all(f"Site {name}: {state}" in said for name in names)

        wait_until(hub_says_so)
