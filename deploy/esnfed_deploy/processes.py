"""Child processes that cannot outlive their parent, even if it is killed."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import IO


def spawn(
    module: str, *arguments: str, log: IO[bytes] | None = None, env: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Run a module that calls `exit_with_parent`. Ctrl-C reaches only the parent, which decides the order."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        env=env,
        bufsize=0,
        start_new_session=True,
    )


def exit_with_parent() -> None:
    """The system closes this process's standard input when its parent ends."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end(*processes: subprocess.Popen[bytes]) -> None:
    """Everything that these processes write is atomic, so there is nothing to wait for."""
    for process in processes:
        process.kill()
    for process in processes:
        process.wait()
        if process.stdin:
            process.stdin.close()
