"""Past runs, pruning and health, from a party's folder alone."""

import os
import shutil
import time
from pathlib import Path

import pytest
from typer.testing import CliRunner

from esnfed_cli.main import app
from esnfed_client.guards.ledger import Ledger
from esnfed_client.guards.policy import Policy
from esnfed_deploy.health import hub_findings, site_findings
from esnfed_deploy.history import RunHistory
from esnfed_deploy.presence import Calls
from esnfed_deploy.provision import create_trial, renew_hub
from esnfed_server.kit import HubKit
from support.private import private_job

FORMATS = Path(__file__).parents[1] / "formats"
DAY = 24 * 3600


@pytest.fixture
def kits(tmp_path):
    hub, sites = create_trial(tmp_path, {"a": Policy()}, "127.0.0.1", 1, 2)
    return hub, sites["a"]


def esnfed(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)))
    return done.output + str(done.exception or "")


def write(folder, days_ago, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    for path in (folder, *folder.rglob("*")):
        os.utime(path, (time.time() - days_ago * DAY,) * 2)


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_runs_of_release_0_1_are_listed_fetched_and_deleted(kits, tmp_path):
    hub = kits[0]
    write(hub.runs / "good", 2, "job.toml", "result/model.safetensors", "result/totals.safetensors")
    write(hub.runs / "bad", 1, "job.toml")
    good, bad = esnfed("hub", "runs", hub.folder).splitlines()
    assert good.startswith("Run good: completed")
    assert bad == "Run bad: unrecorded."
    esnfed("hub", "fetch", hub.folder, "good", "--out", tmp_path / "out")
    assert (tmp_path / "out/totals.safetensors").stat().st_mode & 0o777 == 0o600
    assert "has no result" in esnfed("hub", "fetch", hub.folder, "bad", "--out", tmp_path / "out")
    for name in ("..", "", "../runs/good", "missing"):
        assert "no run named" in esnfed("hub", "delete", hub.folder, name)
    esnfed("hub", "delete", hub.folder, "bad")
    assert names_in(hub.runs) == {"good"}


def test_a_stored_outcome_opens(tmp_path):
    shutil.copytree(FORMATS / "v2/history", tmp_path / "runs")
    (outcome,) = RunHistory(HubKit(tmp_path)).outcomes()
    assert (outcome.state, outcome.reason) == ("interrupted", "The hub stopped during this run.")


def test_pruning_keeps_what_is_recent_and_what_the_next_run_needs(kits):
    hub, site = kits
    write(hub.runs / "older", 90, "job.toml", "result/model.safetensors", "transcript/1")
    write(hub.runs / "latest-result", 60, "job.toml", "result/model.safetensors")
    write(hub.runs / "failed", 40, "job.toml")
    write(hub.runs / "recent", 29, "job.toml")
    write(hub.checkpoints, 40, "old")
    (hub.checkpoints / "new").touch()
    esnfed("prune", hub.folder, "--older-than", 30)
    assert (names_in(hub.runs), names_in(hub.checkpoints)) == ({"latest-result", "recent"}, {"new"})

    write(site.folder, 400, "ledger.json", "audit.jsonl", "approvals/a.json")
    write(site.runs / "older", 90, "model.safetensors", "bookmark.safetensors")
    write(site.runs / "latest-bookmark", 80, "model.safetensors", "bookmark.safetensors")
    write(site.runs / "latest-model", 70, "model.safetensors")
    before = names_in(site.folder)
    esnfed("prune", site.folder, "--older-than", 30)
    assert (names_in(site.folder), names_in(site.runs)) == (before, {"latest-bookmark", "latest-model"})
    assert "neither" in esnfed("prune", site.folder.parent, "--older-than", 30)


def test_pruning_keeps_the_latest_run_of_a_backup_that_lost_its_times(kits):
    _, site = kits
    for name, days in (("20260101-090000-aa", 60), ("20260201-090000-bb", 40), ("20260301-090000-cc", 50)):
        write(site.runs / name, days, "model.safetensors")
    esnfed("prune", site.folder, "--older-than", 30)
    assert names_in(site.runs) == {"20260201-090000-bb", "20260301-090000-cc"}


def test_a_certificate_and_a_budget_that_are_running_out_give_warnings(kits):
    hub, site = kits
    assert not list(hub_findings(hub))
    renew_hub(hub, days=29)
    (finding,) = hub_findings(hub)
    assert "hub renew" in finding.text
    assert not finding.is_failure

    ledger, warned = Ledger(site.folder, 4, 1e-5), []
    for month in range(12):
        ledger.charge(str(month), b"", private_job().privacy, "whole", 0, 1)
        warned.append(any("running out" in finding.text for finding in site_findings(site, Policy())))
    assert warned == [False] * 9 + [True] * 3
    ledger.path.write_text("{")
    assert "ledger.json, is damaged" in esnfed("site", "status", site.folder)


def test_a_site_that_falls_silent_is_told_from_one_that_logged_out(monkeypatch):
    calls, keys = Calls(), {"crashed": b"1", "left": b"2", "never": b"3"}
    calls.note(b"1", "connected")
    calls.note(b"2", "stopped")
    calls.note_activity(b"2")
    later = time.time() + 20
    monkeypatch.setattr(time, "time", lambda: later)
    assert [seen.state for seen in calls.presence(keys).values()] == ["silent", "stopped", "absent"]
