"""Flower's simulation engine on real Ray processes, against the local engine."""

import json
from pathlib import Path

import numpy as np
import pytest
import tomli_w

from esnfed_client.guards.audit import AuditLog
from esnfed_core.models.model import load_model
from esnfed_simulations import simulate
from support.isolation import run_isolated
from support.samples import CREDIT_JOB, NARMA_JOB, narma_frame

pytestmark = pytest.mark.slow

APP = Path(__file__).parents[2] / "deploy" / "simulation"
SIMULATE = "esnfed simulate job.toml data.csv --sites 4 --engine flower --out out"
# Polls, because Ray's workers end a moment after the process that started them.
NOTHING_LEFT = """
for _ in $(seq 100); do
    ps -e -o stat,comm | grep -v '^Z' | grep -qE 'ray|gcs|python' || exit 0
    sleep 0.2
done
ps -e -o stat,args; exit 1
"""


def run(script, folder, job, frame):
    (folder / "job.toml").write_text(tomli_w.dumps(job))
    frame.write_csv(folder / "data.csv")
    finished = run_isolated(script, folder)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished


def assert_agrees_with_local(folder, frame, column):
    local = simulate(folder / "job.toml", folder / "data.csv", folder / "local", sites=4)
    ours, theirs = (model.predict(frame)[column] for model in (load_model(folder / "out"), local.model))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6)
    record = json.loads((folder / "out" / "run.json").read_text())
    assert record["sites"] == local.record["sites"]
    assert record["privacy"]["secure_aggregation"]
    # A site's audit log stays one chain, whichever workers wrote its entries.
    for site in record["sites"]:
        logs = [AuditLog(folder / run / "sites" / site / "audit.jsonl") for run in ("out", "local")]
        assert [entry.what for entry in logs[0].entries()] == [entry.what for entry in logs[1].entries()]
        assert (folder / "out" / "sites" / site / "report.html").exists()


def test_the_command_agrees_with_the_local_engine_and_leaves_no_process(tmp_path, credit_sample):
    finished = run(f"{SIMULATE}\n{NOTHING_LEFT}", tmp_path, CREDIT_JOB, credit_sample)
    assert_agrees_with_local(tmp_path, credit_sample, "p_1")
    assert "Scoring on held-out data" in finished.stdout + finished.stderr


def test_plain_flwr_run_agrees_with_the_local_engine(tmp_path):
    frame = narma_frame(2000)
    script = f"""
        flwr run {APP} --stream --federation-config "num-supernodes=4 client-resources-num-cpus=1" \\
            --run-config "job='$PWD/job.toml' data='$PWD/data.csv' out='$PWD/out'"
        test -f out/run.json
    """
    run(script, tmp_path, NARMA_JOB, frame)
    assert_agrees_with_local(tmp_path, frame, "prediction")


def test_an_iterative_run_spreads_over_two_ray_nodes(tmp_path, credit_sample):
    script = f"python {Path(__file__).with_name('two_nodes.py')} {SIMULATE} > nodes"
    run(script, tmp_path, CREDIT_JOB | {"strategy": {"name": "fedavg", "rounds": 3}}, credit_sample)
    assert (tmp_path / "nodes").read_text().splitlines()[-1] == "Workers ran on 2 nodes"
    assert_agrees_with_local(tmp_path, credit_sample, "p_1")


def test_a_killed_worker_fails_the_run_in_one_line(tmp_path, credit_sample):
    script = f"""
        {SIMULATE} 2> said & command=$!
        until grep -q Pooling said; do kill -0 $command; sleep 0.2; done
        kill -9 $(ps -e -o pid,args | awk '/ray::Client[A]ppActor/ {{ print $1; exit }}')
        wait $command && exit 1
        {NOTHING_LEFT}
    """
    run(script, tmp_path, CREDIT_JOB | {"strategy": {"name": "fedavg", "rounds": 200}}, credit_sample)
    assert (tmp_path / "said").read_text().splitlines()[-1].startswith("Error: The Ray worker that ran site-")
    assert not (tmp_path / "out").exists()
