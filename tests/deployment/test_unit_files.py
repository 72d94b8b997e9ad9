"""The systemd unit and the Compose file, as far as they can be tried without systemd or Docker."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from esnfed_protocols.proxy import proxy_for

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("role", "data"), [("hub", []), ("site", ["/srv/Credit Risk/$1 *.csv"])])
def test_the_unit_passes_a_path_as_one_argument(role, data):
    (line,) = re.findall(r"^ExecStart=(.*)", (ROOT / "deploy/systemd/esnfed@.service").read_text(), re.M)
    *shell, script = shlex.split(line.replace("%i", role).replace("$$", "$"))
    echo = shlex.join([sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"])
    command = [*shell, script.replace("/opt/esnfed/bin/esnfed", echo)]
    printed = subprocess.check_output(command, env=os.environ | {"DATA": "".join(data)})
    assert json.loads(printed) == [role, "start", f"/var/lib/esnfed/{role}", *data, "--json-logs"]


def test_sites_under_compose_pass_by_the_hosts_proxy(monkeypatch):
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for site in ("site-1", "site-2", "site-3"):
        monkeypatch.setenv("https_proxy", "http://127.0.0.1:3128")
        monkeypatch.setenv("no_proxy", "localhost")
        assert proxy_for("hub")
        for variable in services[site]["environment"]:
            monkeypatch.setenv(*variable.split("="))
        assert proxy_for("hub") is None
