"""One hub and three sites, as real processes, shared by every test here. A dead proxy is set throughout."""

import http.client
import json
import os
import re
import ssl
from datetime import UTC, datetime, timedelta
from unittest import mock
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from filelock import FileLock
from flwr.supernode import node_auth_http_interceptor as signer

from esnfed_core.errors import EsnfedError
from esnfed_deploy.adapter import control as control_module
from esnfed_deploy.adapter.clients import SECRET_HEADER
from esnfed_deploy.adapter.fleet import Fleet
from esnfed_deploy.provision import add_sites, create_site, join, revoke_site
from esnfed_deploy.runs import connected_sites
from esnfed_deploy.trial import HUB, free_ports
from support.consortium import (
    NAMES,
    PATIENCE,
    PLANTED,
    Running,
    assert_same_as_local,
    esnfed,
    files_holding_planted_value,
    make_job,
    proxy_environment,
    wait_until,
    write_job,
)

THREE = NAMES[:3]
JOB = make_job()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with (
        mock.patch.dict(os.environ, proxy_environment(f"http://127.0.0.1:{free_ports(1)[0]}"), clear=True),
        Running(tmp_path_factory.mktemp("consortium"), THREE) as running,
    ):
        yield running


@pytest.fixture
def running(shared):
    return shared.bring_up()


def public_status(running, path, method="POST", headers=None):
    hub = running.hub.consortium()
    tls = ssl.create_default_context(cadata=hub.authority)
    connection = http.client.HTTPSConnection(hub.host, hub.port, context=tls, timeout=PATIENCE)
    connection.request(method, path, headers={"content-type": "application/protobuf", **(headers or {})})
    status = connection.getresponse().status
    connection.close()
    return status


@pytest.mark.parametrize("stream", [True, False])
def test_both_transports_give_the_local_model_and_wait_for_no_report(running, tmp_path, stream):
    kit = running.sites["bank-a"]
    with FileLock(kit.folder / "report.lock"):  # as if the report took for ever
        running.train(JOB, tmp_path, stream=stream)
        report = kit.runs / json.loads((tmp_path / "run.json").read_text())["run"] / "report.html"
        assert [entry.detail for entry in running.audit("bank-a")][-1] == "closed"
        assert not report.exists()
    wait_until(
        lambda: f"info This site's own report is in {report}" in running.log_file("bank-a").read_text()
    )
    wait_until(lambda: not psutil.Process(running.processes["bank-a"].pid).children())
    assert "worth joining?" in report.read_text()
    assert_same_as_local(tmp_path, JOB, THREE)
    assert running.said("Sending each site the model")
    assert not files_holding_planted_value(running.hub.folder)
    assert files_holding_planted_value(running.sites["bank-a"].folder) == [running.data("bank-a")]


def test_a_site_that_keeps_its_table_between_messages_heeds_a_new_policy(running, tmp_path):
    file = running.sites["bank-b"].policy_file
    policy = file.read_text()
    running.train(JOB, tmp_path, stream=False)
    file.write_text(re.sub(r"(?m)^max_answers = .*", "max_answers = 1", policy))
    try:
        with pytest.raises(EsnfedError, match=r"bank-b refused: .*max_answers of 1\."):
            running.train(JOB, tmp_path, stream=False)
    finally:
        file.write_text(policy)


def test_the_public_address_serves_only_the_fleet_api(running):
    secret = {SECRET_HEADER: running.hub.control_file.read_text().partition("/")[2]}
    for path in (
        "/v1/control/list-nodes",
        "/v1/control/start-run",
        "/v1/runtime/acquire-task",
        "/v1/fleet/../control/list-nodes",
        "/v1/fleet/%2e%2e/control/list-nodes",
        "/v1/fleet/pull-messages/../../control/list-nodes",
        "//v1/control/list-nodes",
        "/v1/control/list-nodes?/v1/fleet/pull-messages",
        "/v1/fleet/pull-messages/",
    ):
        assert public_status(running, path, headers=secret) == 404, path
    assert public_status(running, "/docs", "GET") == 404
    assert public_status(running, "/v1/fleet/pull-messages") == 401
    assert public_status(running, "/v1/fleet/pull-messages", headers={"host": "hub/v1/control/x?"}) == 401
    assert public_status(running, "/v1/fleet/push-object", headers={"content-length": str(1 << 30)}) == 413


def test_the_control_api_is_on_loopback_and_behind_a_private_secret(running):
    address = urlsplit(f"http://{running.hub.control_file.read_text()}")
    with httpx.Client(trust_env=False, headers={"content-type": "application/protobuf"}) as client:
        url = f"http://{address.netloc}/v1/control/list-nodes"
        assert client.post(url, headers={SECRET_HEADER: address.path[1:]}).status_code == 200
        assert client.post(url, headers={SECRET_HEADER: "guess"}).status_code == 404
        assert client.post(url).status_code == 404
    assert running.hub.control_file.stat().st_mode & 0o777 == 0o600
    assert listening(running, HUB) == {
        ("127.0.0.1", address.port),
        ("127.0.0.1", running.hub.consortium().port),
    }
    assert not listening(running, "bank-a")


def test_calling_the_hub_never_writes_the_environment(running, tmp_path):
    """A thread that starts a process while another writes the environment can fail with "Bad address"."""
    with mock.patch("os.putenv") as written, mock.patch("os.unsetenv") as removed:
        Fleet(running.hub.consortium(), running.sites["bank-a"].node_key())
        running.train(JOB, tmp_path)
    assert written.mock_calls == removed.mock_calls == []


def listening(running, party):
    connections = psutil.Process(running.processes[party].pid).net_connections()
    return {tuple(each.laddr) for each in connections if each.status == psutil.CONN_LISTEN}


def test_nobody_runs_the_code_in_a_submitted_bundle(running, tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    project = (control_module.APP_FOLDER / "pyproject.toml").read_text()
    bundle = {
        "pyproject.toml": project.replace("esnfed_client.", "").replace("esnfed_server.", "").encode(),
        "app.py": f"open({str(marker)!r}, 'w').close()\n".encode(),
    }
    build = control_module.build_fab_from_files
    monkeypatch.setattr(control_module, "build_fab_from_files", lambda _: build(bundle))
    running.train(JOB, tmp_path)
    assert (tmp_path / "model.safetensors").exists()
    assert not marker.exists()


def test_a_failed_run_gives_one_line_leaks_no_cell_and_keeps_the_earlier_result(running, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"earlier")
    data = running.data("bank-b")
    good = data.read_text()
    data.write_text(good.replace(str(PLANTED), f"{PLANTED} oops"))
    try:
        failed = esnfed("train", running.hub.folder, write_job(tmp_path / "job.toml", JOB), "--out", tmp_path)
    finally:
        data.write_text(good)
    assert failed.returncode == 1
    assert failed.stderr.splitlines()[-1].startswith("Error: bank-b refused: its data could not be read")
    assert "Traceback" not in failed.stderr
    assert (tmp_path / "model.safetensors").read_bytes() == b"earlier"
    assert not files_holding_planted_value(running.hub.folder)
    assert [path.name for path in files_holding_planted_value(data.parent / "runs")] == ["error.txt"]
    assert running.log_file("bank-b") not in files_holding_planted_value(data.parent)


def test_two_jobs_at_once_run_in_turn_and_one_can_be_stopped(running, tmp_path):
    other = make_job(reservoir={"size": 20})
    running.hold("bank-a", "upload")
    first = running.train_in_background(JOB, tmp_path / "first")
    running.wait_until_held("bank-a")
    second = running.train_in_background(other, tmp_path / "second")
    status = wait_until(
        lambda: (text := esnfed("hub", "status", running.hub.folder).stdout).count("pending") and text
    )
    assert status.count(": connected") == 3
    assert status.count(": running") == 1
    assert running.said("one job at a time")

    assert esnfed("stop", running.hub.folder).returncode == 0
    with pytest.raises(EsnfedError, match="was stopped"):
        first.result(PATIENCE)
    running.let_go("bank-a")
    second.result(PATIENCE)
    assert not (tmp_path / "first").exists()
    assert_same_as_local(tmp_path / "second", other, THREE)


def test_a_site_that_cannot_reach_the_stream_is_named(running, tmp_path):
    kit = running.sites["bank-c"]
    pinned = kit.consortium()
    kit.roster_file.write_bytes(pinned.model_copy(update={"stream_port": free_ports(1)[0]}).to_toml())
    try:
        training = running.train_in_background(JOB, tmp_path)
        wait_until(lambda: running.said("bank-c cannot join the stream"))
    finally:
        kit.roster_file.write_bytes(pinned.to_toml())
    training.result(PATIENCE)


def test_a_site_cannot_run_twice(running):
    again = esnfed("site", "start", running.sites["bank-a"].folder, running.data("bank-a"))
    assert again.returncode == 1
    assert "already running" in again.stderr


def test_adding_and_revoking_take_effect_without_a_restart(running, tmp_path):
    newcomer = create_site(tmp_path, "newcomer")
    add_sites(running.hub, [newcomer.card()])
    consortium = running.hub.consortium()
    join(newcomer, consortium, consortium.fingerprint)
    fleet = Fleet(consortium, newcomer.node_key())

    def logs_in():
        try:
            fleet.log_in()
        except httpx.HTTPStatusError:
            return False
        return True

    wait_until(logs_in)
    assert "newcomer" in connected_sites(running.hub)
    revoke_site(running.hub, "newcomer")
    wait_until(lambda: not logs_in())
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        fleet.receive()

    refused = esnfed("site", "start", newcomer.folder, running.data("bank-a"))
    assert refused.returncode == 1
    assert len(refused.stderr.splitlines()) == 1
    assert "does not know this site's key" in refused.stderr
    assert public_status(running, "/v1/fleet/register-node") == 401


def test_a_site_with_another_roster_is_named(running, tmp_path):
    kit = running.sites["bank-c"]
    pinned = kit.consortium()
    kit.roster_file.write_bytes(pinned.model_copy(update={"sites": pinned.sites[1:]}).to_toml())
    try:
        with pytest.raises(EsnfedError, match="bank-c has pinned another roster"):
            running.train(JOB, tmp_path)
    finally:
        kit.roster_file.write_bytes(pinned.to_toml())


def test_the_hub_tells_of_a_wrong_clock_only_if_the_site_has_signed_it(running, tmp_path):
    late = create_site(tmp_path, "late")
    add_sites(running.hub, [late.card()])

    def seen_after_logging_in(fleet):
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            fleet.log_in()
        with control_module.control(running.hub) as hub:
            return str(hub.presence()["late"])

    try:
        wait_until(lambda: "Site late: absent" in esnfed("hub", "status", running.hub.folder).stdout)
        fleet = Fleet(running.hub.consortium(), late.node_key())
        with mock.patch.object(signer, "now", lambda: datetime.now(UTC) + timedelta(seconds=600.4)):
            with mock.patch.object(signer, "sign_message", lambda *_: b"forged"):
                assert seen_after_logging_in(fleet).startswith("absent")
            assert re.search(r"^refused .* clock is (600|59\d) s ahead", seen_after_logging_in(fleet))
    finally:
        revoke_site(running.hub, "late")


def test_a_dry_run_leaves_no_run_at_the_hub(running, tmp_path):
    before = set(running.hub.runs.iterdir())
    unapproved = write_job(tmp_path / "job.toml", make_job(reservoir={"size": 7}))
    done = esnfed("train", running.hub.folder, unapproved, "--out", tmp_path / "out", "--dry-run")
    assert (done.returncode, done.stdout.count("esnfed site approve")) == (1, 3)
    assert set(running.hub.runs.iterdir()) == before
    assert not (tmp_path / "out").exists()
