"""Child processes that cannot outlive their parent, even if it is killed."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import IO


def spawn(
    module: str,
    *arguments: str,
    log: IO[bytes] | None = None,
    env: Mapping[str, str] | None = None,
    own_group: bool = True,
) -> subprocess.Popen[bytes]:
    """Run a module that calls `exit_with_parent`. In a group of its own, Ctrl-C does not reach it."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env=env,
        bufsize=0,
        process_group=0 if own_group else None,
    )


def exit_with_parent() -> None:
    """The system closes this process's standard input when its parent ends."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end(*processes: subprocess.Popen[bytes]) -> None:
    """Kill these processes and their groups. All that they write is atomic, so they need no warning."""
    for process in processes:
        if process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
    for process in processes:
        process.wait()
        if process.stdin:
            process.stdin.close()
