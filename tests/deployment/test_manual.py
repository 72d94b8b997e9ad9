"""docs/deployment.md, followed word for word by three banks with default policies."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from esnfed_deploy.processes import end
from esnfed_deploy.trial import free_ports
from support.consortium import (
    ESNFED,
    NAMES,
    PATIENCE,
    assert_same_as_local,
    esnfed,
    make_job,
    series,
    wait_until,
    write_job,
)

ROOT = Path(__file__).parents[2]
THREE = NAMES[:3]


def commands_on_the_page():
    page = (ROOT / "docs" / "deployment.md").read_text()
    for public, local in zip(("hub.example.org", "9092", "9093"), ("localhost", *free_ports(2)), strict=True):
        page = page.replace(public, str(local))
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        each_bank = "bank-a" in line and "bank-b" not in line
        yield from (line.replace("bank-a", name) for name in (THREE if each_bank else THREE[:1]))


@pytest.mark.slow
def test_the_page_leads_from_nothing_to_a_trained_model(tmp_path):
    write_job(tmp_path / "job.toml", make_job())
    for name in THREE:
        series(name).write_csv(tmp_path / f"{name}.csv")
    services, fingerprint = {}, ""
    with ExitStack() as cleanup:
        for line in commands_on_the_page():
            program, *arguments = shlex.split(line.replace("$FINGERPRINT", fingerprint))
            assert program == "esnfed"
            if arguments[1] == "start":
                log = cleanup.enter_context((tmp_path / f"{arguments[2]}.log").open("wb"))
                services[arguments[2]] = service = subprocess.Popen(
                    [*ESNFED, *arguments], cwd=tmp_path, stderr=log
                )
                cleanup.callback(end, service)
                continue
            done = esnfed(*arguments, cwd=tmp_path, input="y\n")
            assert done.returncode == 0, f"{line}\n{done.stderr}"
            fingerprint = fingerprint or "".join(re.findall(r"Fingerprint: (\S+)", done.stdout))
        assert_same_as_local(tmp_path / "result", make_job(), THREE)
        wait_until(lambda: list(tmp_path.glob("bank-b/runs/*/report.html")))

        logs = [tmp_path / f"{name}.log" for name in THREE]
        wait_until(lambda: all(log.read_text().count("is connected") == 2 for log in logs))
        assert psutil.Process(services["bank-a"].pid).memory_info().rss < 300e6

        assert esnfed("hub", "revoke", "hub", "bank-c", cwd=tmp_path).returncode == 0
        assert services.pop("bank-c").wait(PATIENCE) == 1
        for service in reversed(services.values()):
            service.send_signal(signal.SIGTERM)
            assert service.wait(PATIENCE) == 0

    assert esnfed("site", "status", "bank-a", cwd=tmp_path).returncode == 1
    entries = [json.loads(line) for line in (tmp_path / "bank-c.log").read_text().splitlines()]
    assert entries[-1]["level"] == "error"
    assert "does not know this site's key" in entries[-1]["message"]
    assert "Traceback" not in (tmp_path / "hub.log").read_text()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_units(tmp_path):
    for unit in (ROOT / "deploy" / "systemd").iterdir():
        text = unit.read_text().replace("/opt/esnfed/bin", os.fspath(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(text)
    checked = subprocess.run(
        ["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert checked.returncode == 0
    assert "esnfed" not in checked.stderr
