"""A place to run Ray: only loopback, a private HOME, and no process that outlives the script."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from esnfed_deploy.offline import SWITCHES

NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]


def run_isolated(script, folder, timeout=400):
    # Ray keeps sockets under RAY_TMPDIR, and a socket's path must be short.
    with TemporaryDirectory(dir="/tmp") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin"
        env = {key: value for key, value in os.environ.items() if not key.startswith(("RAY_", "FLWR_"))}
        env |= SWITCHES | {"HOME": home, "RAY_TMPDIR": home, "PATH": path}
        command = [*NAMESPACES, "bash", "-ec", f"ip link set lo up\n{script}"]
        return subprocess.run(
            command, cwd=folder, env=env, capture_output=True, text=True, timeout=timeout, check=False
        )
