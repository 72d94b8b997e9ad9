"""The Helm chart on the cluster that KUBECONFIG names, in a namespace of its own.

The cluster must be able to run the image that ESNFED_IMAGE names. It needs no DNS and no storage class.
"""

import json
import os
import re
import secrets
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest
import tomli_w

from support.samples import CREDIT_JOB

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(1200)]

CHART = Path(__file__).parents[2] / "deploy/helm/esnfed"
IMAGE = os.environ.get("ESNFED_IMAGE", "esnfed-flower")
SITES = ["bank-a", "bank-b", "bank-c"]
JOB = CREDIT_JOB | {"strategy": {"name": "fedavg", "rounds": 600}, "validation": {"refit": False}}
PATIENCE_SECONDS = 300


class Namespace:
    def __init__(self):
        self.name = f"esnfed-test-{secrets.token_hex(3)}"

    def call(self, program, *arguments, given=None, check=True):
        command = [program, "--namespace", self.name, *map(str, arguments)]
        done = subprocess.run(command, input=given, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout

    def kubectl(self, *arguments, **options):
        return self.call("kubectl", *arguments, **options)

    def install(self, release, **values):
        self.call(
            "helm", "install", release, CHART, "--values=-", given=json.dumps(values | {"image": IMAGE})
        )

    def inside(self, release, *command, **options):
        return self.kubectl("exec", "-i", f"{release}-0", "--", *command, **options)

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, self.kubectl("describe", "pods") + self.logs("hub-0")
            time.sleep(0.5)

    def logs(self, what):
        return self.kubectl("logs", what, check=False)

    def on_the_nodes_disk(self, script):
        """Run a script as root in the node's /var/tmp."""
        container = {"name": "root", "image": IMAGE, "imagePullPolicy": "IfNotPresent", "workingDir": "/node"}
        container |= {"command": ["sh", "-c", script], "securityContext": {"runAsUser": 0}}
        container["volumeMounts"] = [{"name": "node", "mountPath": "/node"}]
        spec = {"containers": [container], "volumes": [{"name": "node", "hostPath": {"path": "/var/tmp"}}]}
        name = f"root-{secrets.token_hex(3)}"
        self.create("Pod", {"name": name}, spec | {"restartPolicy": "Never"})
        self.kubectl("wait", f"pod/{name}", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s")

    def create(self, kind, metadata, spec):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}
        self.kubectl("create", "-f", "-", given=json.dumps(manifest))

    def supply_volumes(self, releases):
        """For a cluster of one node with no storage class."""
        self.on_the_nodes_disk(f"install -d -o 10001 {' '.join(f'{self.name}/{each}' for each in releases)}")
        for release in releases:
            spec = {
                "capacity": {"storage": "10Gi"},
                "accessModes": ["ReadWriteOnce"],
                "hostPath": {"path": f"/var/tmp/{self.name}/{release}"},
                "claimRef": {"namespace": self.name, "name": f"folder-{release}-0"},
            }
            self.create(
                "PersistentVolume", {"name": f"{self.name}-{release}", "labels": {"test": self.name}}, spec
            )


@pytest.fixture
def cluster():
    assert os.environ.get("KUBECONFIG"), "Set KUBECONFIG to a cluster that is meant for tests."
    namespace = Namespace()
    has_storage = bool(namespace.kubectl("get", "storageclass", "-o", "name"))
    namespace.kubectl("create", "namespace", namespace.name)
    try:
        namespace.wait_until(lambda: namespace.kubectl("get", "serviceaccount", "default", check=False))
        if not has_storage:
            namespace.supply_volumes(["hub", *SITES])
        # The chart's pods must meet the strictest of Kubernetes' own standards.
        namespace.kubectl(
            "label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted"
        )
        yield namespace
    finally:
        namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce-")
        namespace.kubectl("delete", "statefulsets,jobs", "--all", "--cascade=foreground")
        if not has_storage:
            namespace.on_the_nodes_disk(f"rm -rf {namespace.name}")
        namespace.kubectl("delete", "namespace", namespace.name, "--wait=false")
        namespace.kubectl("delete", "persistentvolumes", "-l", f"test={namespace.name}", "--wait=false")


def test_a_run_resumes_after_the_hubs_pod_is_deleted(cluster, credit_sample):
    job = tomli_w.dumps(JOB)
    cluster.install("hub", role="hub", hub={"host": "hub.test", "job": job}, metricsPort=9464)
    alias = {
        "ip": cluster.kubectl("get", "service/hub", "-o=jsonpath={.spec.clusterIP}"),
        "hostnames": ["hub.test"],
    }
    for site in SITES:
        cluster.install(
            site, role="site", hostAliases=[alias], site={"entity": "account", "table": "table.csv"}
        )
    for release in ("hub", *SITES):
        cluster.wait_until(lambda name=release: cluster.inside(name, "id", "-u", check=False) == "10001\n")

    for number, site in enumerate(SITES):
        share = credit_sample.filter(pl.col("account").cast(pl.Int64) % 3 == number)
        cluster.inside(site, "sh", "-c", "cat > table.csv", given=share.write_csv())
        card = cluster.inside(site, "cat", "site/card.toml")
        announced = cluster.inside("hub", "esnfed", "hub", "add", "hub", "/dev/stdin", given=card)
    roster, fingerprint = (
        cluster.inside("hub", "cat", "hub/roster.toml"),
        re.search(r"print: (\S+)", announced)[1],
    )
    for site in SITES:
        cluster.inside(site, "esnfed", "site", "approve", "site", "/dev/stdin", "--yes", given=job)
        join = ("esnfed", "site", "join", "site", "/dev/stdin", "--fingerprint", fingerprint)
        cluster.inside(site, *join, given=roster)
    cluster.kubectl("wait", "--for=condition=Ready", "--timeout=300s", *(f"pod/{site}-0" for site in SITES))

    cluster.kubectl("create", "job", "now", "--from=cronjob/hub-train")
    cluster.wait_until(lambda: "Training with fedavg" in cluster.logs("job/now"))
    cluster.kubectl("delete", "pod", "hub-0")
    cluster.wait_until(lambda: cluster.kubectl("get", "job/now", "-o=jsonpath={.status.conditions}"))
    assert "Resuming from the checkpoint" in cluster.logs("job/now")
    assert cluster.kubectl("get", "job/now", "-o=jsonpath={.status.succeeded}") == "1", cluster.logs(
        "job/now"
    )

    record = json.loads(cluster.inside("hub", "cat", "latest/run.json"))
    assert record["sites"] == SITES
    assert record["metrics"]["auc"] > 0.6
    states = re.findall(
        r"^Run \S+ (\w+)", cluster.inside("hub", "esnfed", "hub", "status", "hub"), re.MULTILINE
    )
    assert states == ["interrupted", "completed"]
    assert cluster.inside("hub", "stat", "-c", "%a", "hub/hub.key") == "600\n"
