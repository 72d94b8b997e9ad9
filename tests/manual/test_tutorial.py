"""docs/tutorial.md, followed word for word. Each line that it shows must be printed, but for its numbers."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from esnfed_deploy.processes import end
from esnfed_deploy.trial import free_ports
from support.consortium import esnfed, wait_until

ROOT = Path(__file__).parents[2]
NUMBER = re.compile(r"\b[0-9a-f]{16,}\b|-?\d[\d,.]*(e[+-]\d+)?")


def without_numbers(text):
    return " ".join(NUMBER.sub("#", text).split())


@pytest.mark.slow
def test_the_tutorial_runs_and_prints_what_it_shows(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    for public, free in zip(("9092", "9093"), free_ports(2), strict=True):
        page = page.replace(f"port {public}", f"port {free}")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    folder = tmp_path
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", page, re.MULTILINE)
    assert len(steps) > 15
    with ExitStack() as cleanup:
        for command, shown in steps:
            options = {"cwd": folder, "env": environment, "shell": True, "executable": "bash"}
            if command.startswith("cd "):
                folder /= command.removeprefix("cd ")
            elif command.endswith(("&", "& done")):
                service = subprocess.Popen(f"{command}\nwait", start_new_session=True, **options)
                cleanup.callback(end, service)
                wait_until(lambda at=folder: "is running" in esnfed("hub", "status", "hub", cwd=at).stdout)
            else:
                done = subprocess.run(
                    command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
                )
                print(f"$ {command}\n{done.stdout}")
                assert bool(done.returncode) == ("Error:" in shown), command
                for piece in re.split("\n|…", shown):
                    assert without_numbers(piece) in without_numbers(done.stdout), command
