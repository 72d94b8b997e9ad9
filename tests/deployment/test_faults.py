"""Faults on real processes. Each ends in the right model or in a clear failure."""

import json
import signal
import subprocess
import time
from collections import Counter
from contextlib import closing, suppress

import psutil
import pytest

from esnfed_client.guards.ledger import LEDGER_FILE
from esnfed_core.errors import EsnfedError
from esnfed_deploy.provision import renew_hub
from esnfed_deploy.runs import runs_of
from esnfed_deploy.trial import HUB
from esnfed_deploy.verifying.verify import verify
from support.consortium import NAMES, PATIENCE, Running, assert_same_as_local, make_job, wait_until
from support.networks import FAR_HOST, Relay, enter_namespace, far_away

pytestmark = pytest.mark.slow

THREE = NAMES[:3]
JOB = make_job()
TIMEOUT = 4
IMPATIENT = make_job(federation={"timeout": TIMEOUT})
ROUNDS = 40
LONG = make_job(strategy={"name": "fedavg", "rounds": ROUNDS, "l2": 1e-3})


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Running(tmp_path_factory.mktemp("consortium"), host=Relay.HOST) as running:
        renew_hub(running.hub, listen="127.0.0.1")
        hub = running.hub.consortium()
        with closing(Relay(hub.port, hub.stream_port)) as running.relay:
            yield running


@pytest.fixture
def running(shared, tmp_path_factory):
    """Each new process runs one job first, so that no short timeout has to cover its start."""
    before = {process.pid for process in shared.processes.values() if process.poll() is None}
    shared.bring_up()
    if any(shared.processes[name].pid not in before for name in NAMES):
        shared.train(JOB, tmp_path_factory.mktemp("warm"))
        shared.lines.clear()
    return shared


def train_until_held(running, job, out, kind, skip=0):
    running.hold("bank-d", kind, skip)
    training = running.train_in_background(job, out)
    running.wait_until_held("bank-d")
    return training


def uploads(running, name):
    return [entry for entry in running.audit(name) if entry.what == "uploaded"]


@pytest.mark.parametrize(("kind", "skip"), [("open", 0), ("upload", 0), ("upload", 2)])
def test_the_quorum_goes_on_without_a_killed_site(running, tmp_path, kind, skip):
    training = train_until_held(running, IMPATIENT, tmp_path, kind, skip)
    running.kill("bank-d")
    training.result(PATIENCE)
    assert running.said("bank-d")
    assert_same_as_local(tmp_path, JOB, THREE)


def test_without_a_quorum_the_run_fails_and_names_who_is_missing(running, tmp_path):
    job = make_job(federation={"timeout": TIMEOUT, "min_sites": 4})
    training = train_until_held(running, job, tmp_path / "out", "upload")
    running.processes["bank-d"].send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(EsnfedError, match=r"bank-d stopped answering, which leaves 3 of the 4"):
            training.result(PATIENCE)
    finally:
        running.processes["bank-d"].send_signal(signal.SIGCONT)
    assert not (tmp_path / "out").exists()


def test_a_restarted_site_rejoins_by_itself(running, tmp_path):
    training = train_until_held(running, JOB, tmp_path, "upload", skip=1)
    running.kill("bank-d")
    running.start_site("bank-d")
    training.result(PATIENCE)
    assert running.said("bank-d is back")
    assert_same_as_local(tmp_path, JOB, NAMES)


def test_a_very_slow_site_is_left_behind_and_serves_the_next_run(running, tmp_path):
    training = train_until_held(running, IMPATIENT, tmp_path, "upload")
    training.result(PATIENCE)
    assert running.said("Going on without bank-d")
    assert_same_as_local(tmp_path, JOB, THREE)
    running.let_go("bank-d")
    running.train(JOB, tmp_path)
    assert_same_as_local(tmp_path, JOB, NAMES)


def test_a_broken_stream_reconnects_and_releases_nothing_twice(running, tmp_path):
    counts = [len(uploads(running, "bank-d"))]
    running.train(JOB, tmp_path)
    counts.append(len(uploads(running, "bank-d")))
    training = train_until_held(running, JOB, tmp_path, "upload", skip=1)
    running.relay.cut()
    running.let_go("bank-d")
    training.result(PATIENCE)
    assert "broke" in running.log_file("bank-d").read_text()
    assert len(uploads(running, "bank-d")) - counts[1] == counts[1] - counts[0]
    assert max(Counter(entry.request_sha256 for entry in uploads(running, "bank-d")).values()) == 1
    assert_same_as_local(tmp_path, JOB, NAMES)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_hub_resumes_from_its_checkpoint_to_the_same_model(running, tmp_path, how):
    before = len(uploads(running, "bank-d"))
    training = train_until_held(running, LONG, tmp_path, "upload", skip=ROUNDS // 2)
    hub = psutil.Process(running.processes[HUB].pid)
    (worker,) = hub.children()
    hub.send_signal(how)
    running.processes[HUB].wait(PATIENCE)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    running.let_go("bank-d")
    running.start_hub()
    training.result(PATIENCE)
    assert running.said("Resuming from the checkpoint")
    assert_same_as_local(tmp_path, LONG, NAMES)
    record = json.loads((tmp_path / "run.json").read_text())
    sums, folders = record["sums"], [site.folder for site in running.sites.values()]
    verdict = verify(running.hub.folder, record["run"], LONG, folders, tolerance=0)
    assert (verdict.n_sums, verdict.delivered) == (sums, set(NAMES))
    assert len(uploads(running, "bank-d")) - before == sums + 1, "only the interrupted sum is asked again"


def test_budget_that_a_killed_hub_has_spent_stays_on_the_ledger(running, tmp_path):
    job = make_job(privacy={"epsilon": 1.0, "ranges": {"rate": [-4, 4], "loss": [-3, 3]}})
    training = train_until_held(running, job, tmp_path, "upload", skip=1)
    running.kill(HUB)
    running.let_go("bank-d")
    running.start_hub()
    training.result(PATIENCE)
    charges = json.loads((running.sites["bank-d"].folder / LEDGER_FILE).read_text())["charges"]
    assert [charge["epsilon"] for charge in charges] == [1, 1]
    assert {entry.run for entry in uploads(running, "bank-d")[-2:]} <= {charge["run"] for charge in charges}
    assert running.said("ε = 1 again")
    assert running.said("Resuming from the checkpoint")


def test_a_killed_training_process_fails_the_run_at_once(running, tmp_path):
    training = train_until_held(running, JOB, tmp_path, "upload", skip=1)
    psutil.Process(running.processes[HUB].pid).children()[0].kill()
    with pytest.raises(EsnfedError, match="training process died with status -9"):
        training.result(PATIENCE)


def test_a_training_process_that_stalls_keeps_its_run(running, tmp_path):
    (worker,) = psutil.Process(running.processes[HUB].pid).children()
    worker.suspend()
    training = running.train_in_background(JOB, tmp_path)
    time.sleep(35)  # Flower allows 30 s for a first heartbeat
    worker.resume()
    training.result(PATIENCE)
    assert_same_as_local(tmp_path, JOB, NAMES)


def test_a_hub_that_stalls_keeps_its_run(running, tmp_path):
    before = len(runs_of(running.hub))
    training = train_until_held(running, JOB, tmp_path, "upload", skip=1)
    running.processes[HUB].send_signal(signal.SIGSTOP)
    time.sleep(65)  # past two of Flower's heartbeats, and any one call's timeout
    running.processes[HUB].send_signal(signal.SIGCONT)
    running.let_go("bank-d")
    training.result(PATIENCE)
    assert [run.state for run in runs_of(running.hub)[before:]] == ["completed"]
    assert_same_as_local(tmp_path, JOB, NAMES)


def fill(folder):
    with suppress(OSError), (folder / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))


def test_a_full_disk_at_either_end_fails_clearly_and_damages_nothing(request, tmp_path):
    if not enter_namespace(request):
        return
    hub, site, out = tmp_path / "hub", tmp_path / "sites" / "bank-b", tmp_path / "out"
    for folder in (hub, site):
        folder.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], check=True)
    with Running(tmp_path, THREE) as running:
        running.bring_up().train(JOB, out)
        earlier = (out / "model.safetensors").read_bytes()
        for folder, words in ((site, "bank-b refused: it cannot write"), (hub, "No space left")):
            running.hold("bank-a", "upload", skip=1)
            training = running.train_in_background(LONG, out)
            running.wait_until_held("bank-a")
            fill(folder)
            running.let_go("bank-a")
            with pytest.raises(EsnfedError, match=words):
                training.result(PATIENCE)
            assert (out / "model.safetensors").read_bytes() == earlier
            (folder / "filler").unlink()
        running.train(LONG, out)
        assert running.death() is None
        assert running.audit("bank-b")[-1].detail == "closed"
    assert_same_as_local(out, LONG, THREE)


def test_100_ms_of_latency_with_1_percent_loss(request, tmp_path):
    if not enter_namespace(request):
        return
    dropped = far_away(round_trip=0.2, loss=0.01)
    job = make_job(reservoir={"size": 100})
    with Running(tmp_path, THREE, host=FAR_HOST) as running:
        running.bring_up()
        began = time.monotonic()
        running.train(job, tmp_path)
        assert time.monotonic() - began > 10 * 0.2
    assert dropped
    assert_same_as_local(tmp_path, job, THREE)
