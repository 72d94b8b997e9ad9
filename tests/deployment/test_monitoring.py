"""The metrics under a real Prometheus with the alert rules, and the Helm chart under a real Helm."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from esnfed_deploy.processes import end
from esnfed_deploy.trial import free_ports
from support.consortium import wait_until
from support.operators import Operators

DEPLOY = Path(__file__).parents[2] / "deploy"
A, B, C = "bank-a", "bank-b", "bank-c"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}, which .ci/run installs")


def start_prometheus(folder, port, targets):
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(DEPLOY / "prometheus/alerts.yml")],
        "scrape_configs": [{"job_name": "esnfed", "static_configs": [{"targets": targets}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = ["prometheus", "--config.file=prometheus.yml", f"--web.listen-address=127.0.0.1:{port}"]
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)


@pytest.mark.slow
@needs("prometheus")
def test_prometheus_scrapes_a_hub_and_a_site_and_raises_every_alert_that_is_due(tmp_path):
    port, *scraped = free_ports(3)
    hub, site = (f"127.0.0.1:{each}" for each in scraped)

    def query(expression):
        with suppress(httpx.HTTPError):
            reply = httpx.get(
                f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression}, trust_env=False
            )
            return reply.raise_for_status().json()["data"]["result"]
        return []

    def alerts():
        return {each["metric"]["alertname"].removeprefix("Esnfed") for each in query("ALERTS")}

    with Operators(tmp_path) as operators:
        operators.add(A, B, C)
        operators.pin(A, B, C)
        operators.start("hub", "--metrics", hub)
        operators.start(A, "--metrics", site)
        operators.start(B)
        operators.start(C)
        operators.processes["prometheus"] = start_prometheus(tmp_path, port, [hub, site])
        operators.wait_for("connected", A, B, C)
        operators.run("train", "hub", "private.toml", "--out", "out")
        wait_until(lambda: query('esnfed_runs{state="completed"} == 1'))
        # The site starts itself afresh after a run, and must then serve the same port and the same figures.
        wait_until(lambda: operators.log(A).count("is connected") == 2)
        wait_until(lambda: query("esnfed_privacy_runs_left == 11") and not alerts())
        assert len(query("time() - esnfed_last_model_timestamp_seconds < 300")) == 2
        names = {each["metric"]["__name__"] for each in query(f'{{instance="{site}"}}')}
        assert not any(name.startswith(("process_", "python_")) for name in names), "memory hints at the rows"

        operators.run("train", "hub", "exact.toml", "--out", "out", status=1)
        operators.run("hub", "renew", "hub", "--days", 10)
        (tmp_path / A / "policy.toml").write_text("total_epsilon = 1.5")
        operators.processes[C].terminate()
        wait_until(lambda: alerts() == {"RunFailed", "CertificateExpiring", "BudgetLow", "SiteAway"})
        assert query(f'esnfed_site_state{{site="{C}", state="stopped"}} == 1')
        (tmp_path / A / "ledger.json").write_text("{")
        end(operators.processes.pop("hub"))
        wait_until(lambda: alerts() == {"Down", "HubUnreachable", "FolderUnreadable"})


@needs("helm")
@pytest.mark.parametrize(
    "values",
    ["role=hub,hub.host=hub,hub.job=[data],metricsPort=9464", "role=site,site.entity=id,site.dataClaim=data"],
)
def test_helm_accepts_the_chart(values):
    for command in (["lint", "--strict"], ["template"]):
        done = subprocess.run(
            ["helm", *command, DEPLOY / "helm/esnfed", "--set", values], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
    assert "readOnlyRootFilesystem: true" in done.stdout
