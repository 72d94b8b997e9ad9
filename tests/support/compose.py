"""The repository's docker-compose.yml as a project of its own, on the real engine."""

import os
import secrets
import subprocess
import time
from pathlib import Path

import docker

ROOT = Path(__file__).parents[2]
IMAGE = "esnfed-flower-test"
PATIENCE_SECONDS = 300


class Project:
    def __init__(self, out):
        self.name = f"esnfed-test-{secrets.token_hex(3)}"
        self.out = out
        self.engine = docker.from_env()
        # Empty values outrank a developer's .env file, and leave the defaults in force.
        unset = dict.fromkeys(["ESNFED_JOB", "ESNFED_DATA_1", "ESNFED_DATA_2", "ESNFED_DATA_3"], "")
        self.variables = unset | {"ESNFED_IMAGE": IMAGE, "ESNFED_OUT": str(out), "COMPOSE_PROFILES": ""}
        self._said_before = 0

    def compose(self, *arguments, check=True, **variables):
        command = ["docker", "compose", "--project-name", self.name, *arguments]
        env = os.environ | self.variables | variables
        finished = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=False)
        assert finished.returncode == 0 or not check, finished.stdout + finished.stderr
        return finished

    def up(self, **variables):
        self._said_before = time.time()
        self.compose("up", "--detach", **variables)

    def __getitem__(self, service):
        return self.engine.containers.get(f"{self.name}-{service}-1")

    def network(self, site):
        return self.engine.networks.get(f"{self.name}_{site}")

    def said(self):
        """What `train` has printed since the latest `up`."""
        return self["train"].logs(since=self._said_before).decode()

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, self.compose("logs", "--tail", "20").stdout
            time.sleep(0.1)

    def wait_for_line(self, text):
        self.wait_until(lambda: self["train"].status == "exited" or text in self.said())
        assert text in self.said(), self.compose("logs", "--tail", "20").stdout

    def exit_status(self):
        return self["train"].wait(timeout=PATIENCE_SECONDS)["StatusCode"]

    def crash(self, service):
        """Kill the program inside. Docker's own `kill` counts as a stop, which no restart policy undoes."""
        self[service].exec_run(["sh", "-c", "kill -9 $(cat /proc/1/task/1/children)"])
