"""A month as it really goes. Each event ends in a model, or in one message that names who must do what."""

import json
import subprocess

import polars as pl
import pytest

from esnfed_core.models.results import VALIDATED_FILE
from esnfed_deploy.processes import end
from support.consortium import PATIENCE, wait_until
from support.networks import enter_namespace
from support.operators import JOBS, Operators

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

A, B, C, D, E = (f"bank-{letter}" for letter in "abcde")
TRY_LATER = 75


def assert_trains(operators, *sites):
    for job in JOBS:
        operators.run("train", "hub", job, "--out", "out", "--wait", PATIENCE)
        assert json.loads((operators.folder / "out/run.json").read_text())["sites"] == list(sites)


def message_of(operators, status=1):
    """Why training fails, which a dry run must foresee."""
    operators.run("train", "hub", "exact.toml", "--dry-run", status=status)
    said = operators.run("train", "hub", "exact.toml", "--out", "out", status=status)
    (message,) = (line for line in said.splitlines() if line.startswith("Error: "))
    return message


def test_a_month(request, tmp_path):
    if not enter_namespace(request):
        return
    (tmp_path / B).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path / B], check=True)
    with Operators(tmp_path) as operators:
        operators.add(A, B, C, D)
        operators.pin(A, B, C, D)
        operators.approve(A, B, C, D)
        operators.run("train", "hub", "exact.toml", "--out", "out", status=TRY_LATER)
        for party in ("hub", A, B, C, D):
            operators.start(party)
        operators.wait_for("connected", A, B, C, D)
        assert operators.run("train", "hub", "private.toml", "--dry-run").count("accepts") == 4
        assert not (tmp_path / A / "ledger.json").exists()
        assert_trains(operators, A, B, C, D)
        assert (operators.log(A).count(" opens: "), operators.log(A).count(" ends. Its model")) == (2, 2)

        # A bank corrects one cell.
        table = pl.read_csv(tmp_path / f"{A}.csv")
        table[0, "a"] = 0.5
        table.write_csv(tmp_path / f"{A}.csv")
        assert_trains(operators, A, B, C, D)

        # One is down, and then two are.
        end(operators.processes.pop(D))
        operators.wait_for("silent", D)
        operators.write_jobs(wait=15)  # enough for a site that is just starting itself afresh
        assert_trains(operators, A, B, C)
        operators.processes[C].terminate()
        operators.wait_for("stopped", C)
        operators.write_jobs(wait=1)
        message = message_of(operators, TRY_LATER)
        assert f"{C} is stopped" in message
        assert f"{D} is silent" in message

        # They return.
        operators.write_jobs()
        for site in (C, D):
            operators.start(site)
        operators.wait_for("connected", C, D)
        assert_trains(operators, A, B, C, D)

        # One joins.
        operators.add(E)
        operators.pin(E)
        operators.approve(E)
        operators.wait_for("absent", E)
        operators.start(E)
        operators.wait_for("connected", E)
        message = message_of(operators)
        assert f"{A}, {B}, {C}, {D} " in message
        assert "esnfed site join" in message
        operators.pin(A, B, C, D)
        assert_trains(operators, A, B, C, D, E)

        # One leaves.
        operators.run("hub", "revoke", "hub", A)
        operators.pin(B, C, D, E)
        assert_trains(operators, B, C, D, E)

        # A disk fills. A report that was still being written would free some of it again.
        wait_until(lambda: not list((tmp_path / B).glob(f"runs/*/{VALIDATED_FILE}")))
        assert len(list((tmp_path / B).glob("runs/*/report.html"))) == 12
        subprocess.run(["dd", "if=/dev/zero", f"of={tmp_path / B / 'filler'}", "bs=4k"], capture_output=True)
        assert "nearly full" in operators.run("site", "status", B, status=1)
        message = message_of(operators)
        assert f"{B} refused" in message
        assert "disk" in message
        (tmp_path / B / "filler").unlink()
        assert_trains(operators, B, C, D, E)
        assert "is intact" in operators.run("audit", B)

        # The hub remembers it all after a crash.
        end(operators.processes.pop("hub"))
        operators.start("hub")
        operators.wait_for("connected", B)
        runs = operators.run("hub", "runs", "hub").splitlines()
        assert sum(": completed" in line for line in runs) == 14
        failed = [line for line in runs if ": failed" in line]
        assert [site in line for site, line in zip((C, A, B), failed, strict=True)] == [True] * 3
        operators.run("hub", "fetch", "hub", runs[0].split()[1].rstrip(":"), "--out", "first")
        assert json.loads((tmp_path / "first/run.json").read_text())["sites"] == [A, B, C, D]
