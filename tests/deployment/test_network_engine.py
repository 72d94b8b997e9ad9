"""`esnfed simulate --engine network`: it agrees with the local engine, and leaves no process behind."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from support.consortium import (
    NAMES,
    PATIENCE,
    assert_same_as_local,
    make_job,
    series,
    wait_until,
    write_job,
)

THREE = NAMES[:3]
ENDLESS = make_job(strategy={"name": "fedavg", "rounds": 10_000, "l2": 1e-3})
# A background shell ignores Ctrl-C. `preexec_fn` cannot undo that here: a fork after gRPC has run may abort.
INTERRUPTIBLE = """
import signal, esnfed_cli.main
signal.signal(signal.SIGINT, signal.default_int_handler)
esnfed_cli.main.main()
"""


def start_simulation(folder, job):
    for name in THREE:
        series(name).write_csv(folder / f"{name}.csv")
    (folder / "scratch").mkdir()
    arguments = [write_job(folder / "job.toml", job), *(f"{name}.csv" for name in THREE)]
    process = psutil.Popen(
        [sys.executable, "-c", INTERRUPTIBLE, "simulate", *arguments, "--out", "out", "--engine", "network"],
        cwd=folder,
        env=os.environ | {"PATH": "/usr/bin:/bin", "TMPDIR": str(folder / "scratch")},
        stderr=subprocess.PIPE,
        text=True,
    )
    said = ""
    while "Pooling" not in said:
        line = process.stderr.readline()
        assert line, f"It ended with status {process.wait()}: {said}"
        said += line
    family = process.children(recursive=True)
    assert len(family) >= len(THREE) + 2
    return process, family


def assert_all_gone(family):
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, family)))


@pytest.mark.slow
def test_it_agrees_with_the_local_engine_without_its_bin_on_the_path(tmp_path):
    process, family = start_simulation(tmp_path, make_job())
    assert process.wait(PATIENCE) == 0
    assert_all_gone(family)
    assert_same_as_local(tmp_path / "out", make_job(), THREE)
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_every_process_stops_with_the_command(tmp_path, how):
    process, family = start_simulation(tmp_path, ENDLESS)
    process.send_signal(how)
    assert "Traceback" not in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode != 0
    assert_all_gone(family)
    assert not (tmp_path / "out").exists()


def test_ctrl_c_ends_a_wait_for_a_silent_hub():
    waiting = """
import os, signal, socket, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
import esnfed_deploy.runs
ours, silent = socket.socketpair()
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
ours.recv(1)
"""
    ended = subprocess.run([sys.executable, "-c", waiting], capture_output=True, text=True, timeout=PATIENCE)
    assert ended.stderr.endswith("KeyboardInterrupt\n")


def test_a_site_that_dies_gives_one_message(tmp_path):
    process, family = start_simulation(tmp_path, ENDLESS)
    next(child for child in family if "bank-b" in " ".join(child.cmdline())).kill()
    last_line = process.communicate(timeout=PATIENCE)[1].splitlines()[-1]
    assert last_line.startswith("Error: bank-b was killed by signal 9")
    assert process.returncode == 1
    assert_all_gone(family)
    assert not list((tmp_path / "scratch").iterdir())
