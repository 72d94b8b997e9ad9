"""Flower's own SuperLink, SuperNodes and `flwr` command, unchanged, on the keys of a trial's kits."""

import os
import socket
import subprocess
import sysconfig
import time
from contextlib import suppress

import psutil
import tomli_w
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from esnfed_deploy.offline import SWITCHES
from esnfed_deploy.trial import free_ports


class StockFlower:
    def __init__(self, folder, hub, sites):
        self.folder, self._hub, self._sites = folder, hub, sites
        self._processes = []
        self._port = hub.consortium().port
        self._authority = str(next(iter(sites.values())).authority_file)
        self._environment = {
            **os.environ,
            **SWITCHES,
            "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
            "FLWR_HOME": str(folder),
            "no_proxy": "*",
        }
        link = {"address": f"127.0.0.1:{self._port}", "root-certificates": self._authority}
        folder.mkdir()
        (folder / "config.toml").write_text(tomli_w.dumps({"superlink": {"default": "hub", "hub": link}}))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()

    def start_superlink(self):
        options = {
            "--host": "127.0.0.1",
            "--port": self._port,
            "--ssl-ca-certfile": self._authority,
            "--ssl-certfile": self._hub.certificate_file,
            "--ssl-keyfile": self._hub.key_file,
            "--database": self.folder / "state.db",
        }
        link = self._start("superlink", "flower-superlink", options, "--enable-supernode-auth")
        while link.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)):
                break
            time.sleep(0.2)
        for name, kit in self._sites.items():
            key = self.folder / f"{name}.pub"
            key.write_bytes(kit.node_key().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))
            self.flwr("supernode", "register", key, "hub")

    def start_supernode(self, name, **node_config):
        options = {
            "--superlink": f"127.0.0.1:{self._port}",
            "--root-certificates": self._authority,
            "--auth-supernode-private-key": self._sites[name].node_key_file,
            "--port": free_ports(1)[0],
            "--node-config": _pairs({"kit": self._sites[name].folder, **node_config}),
        }
        self._start(name, "flower-supernode", options)

    def run(self, app, **run_config):
        overrides = ["--run-config", _pairs(run_config)] if run_config else []
        return self.flwr("run", app, "hub", "--stream", *overrides)

    def flwr(self, *arguments):
        command = ["flwr", *map(str, arguments)]
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True, timeout=500)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def _start(self, label, program, options, *flags):
        command = [program, *(str(word) for option in options.items() for word in option), *flags]
        with (self.folder / f"{label}.log").open("wb") as log:
            self._processes.append(psutil.Popen(command, env=self._environment, stdout=log, stderr=log))
        return self._processes[-1]


def _pairs(config):
    return " ".join(
        f"{key}={str(value).lower()}" if isinstance(value, int) else f'{key}="{value}"'
        for key, value in config.items()
    )
