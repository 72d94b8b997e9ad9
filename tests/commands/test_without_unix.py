"""The commands that quants use, in a Python from which what Windows lacks has been removed."""

import os
import re
import subprocess
import sys

import pytest

from esnfed_core.errors import TryLater
from esnfed_simulations import demo

AS_ON_WINDOWS = """
import os, signal, subprocess, sys
import filelock  # it has a lock of its own for Windows

for name in ("fcntl", "resource", "pwd", "grp", "termios"):
    sys.modules[name] = None
for name in ("SIGHUP", "SIGKILL", "SIGALRM", "SIGUSR1"):
    delattr(signal, name)
for name in "killpg getuid geteuid pread fchmod chown statvfs sched_getaffinity EX_TEMPFAIL".split():
    delattr(os, name)

def open_no_folder(path, *arguments, open=os.open, **options):
    if os.path.isdir(path):
        raise PermissionError(13, "Permission denied")
    return open(path, *arguments, **options)

import shutil
os.open, shutil._use_fd_functions = open_no_folder, False
from esnfed_cli.main import main

for command in sys.argv[1:]:
    sys.argv = ["esnfed", *command.split()]
    try:
        main()
    except SystemExit as end:
        print("exit:", end.code)
"""


def test_scoring_and_simulating_need_no_unix_and_the_rest_says_so(tmp_path, credit_sample):
    credit_sample.write_csv(tmp_path / "data.csv")
    (tmp_path / "job.toml").write_text(
        'data = {time = "month", entity = "account", inputs = ["status"], target = "default"}\n'
        'task.kind = "classify"\nreservoir.size = 10\nprivacy = {epsilon = 1, ranges.status = [-2, 9]}\n'
    )
    working = [
        "--help",
        "hub --help",
        "draft data.csv",
        "check job.toml data.csv",
        "simulate job.toml data.csv --sites 3 --out out",
        "predict out data.csv --out scores.csv",
        "evaluate out data.csv --out later",
        "inspect out",
    ]
    refused = ["demo", "hub start kit", "simulate job.toml data.csv --sites 3 --engine network --out out"]
    done = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", "-c", AS_ON_WINDOWS, *working, *refused],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        encoding="cp1252",
    )
    exits = [line.removeprefix("exit: ") for line in done.stdout.splitlines() if line.startswith("exit:")]
    assert exits[: len(working)] == ["0"] * len(working), done.stderr
    assert ["needs Linux" in message for message in exits[len(working) :]] == [True] * len(refused)
    assert not re.search(r"esnfed_\w+/\S+ EncodingWarning", done.stderr)


def test_the_demo_gives_no_advice_about_a_job_that_its_user_lacks(tmp_path, monkeypatch):
    def too_slow(*_, **__):
        raise TryLater("Train again when it is back (federation.wait is 60 s).")

    monkeypatch.setattr(demo, "simulate", too_slow)
    with pytest.raises(TryLater, match="Close other programs"):
        demo.run_demo(tmp_path, print)
