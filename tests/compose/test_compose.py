"""One Compose project, taken through its life in order: the demo, the demo again, a user's job, faults."""

import json
import os
import stat

import numpy as np
import polars as pl
import pytest
import tomli_w

from esnfed_core.models.model import load_model
from esnfed_simulations import simulate
from support.compose import IMAGE, ROOT, Project
from support.samples import CREDIT_JOB

# The first test's time includes the build.
pytestmark = [pytest.mark.compose, pytest.mark.timeout(1200)]

SITES = ["site-1", "site-2", "site-3"]
RESULT = ["model.safetensors", "report.html", "run.json"]
KILLED = 137


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("compose") / "out")
    try:
        project.compose("build")
        project.up()
        assert project.exit_status() == 0, project.said()
        yield project
    finally:
        project.compose("down", "--volumes", "--timeout", "2")


@pytest.fixture(scope="module")
def own_files(tmp_path_factory, credit_sample):
    folder = tmp_path_factory.mktemp("own")
    for number in range(3):
        share = credit_sample.filter(pl.col("account").cast(pl.Int64) % 3 == number)
        share.write_csv(folder / f"site-{number + 1}.csv")
    return {f"ESNFED_DATA_{number}": str(folder / f"site-{number}.csv") for number in (1, 2, 3)}


def long_job(folder, timeout):
    job = CREDIT_JOB | {
        "strategy": {"name": "fedavg", "rounds": 120},
        "validation": {"refit": False},
        "federation": {"timeout": timeout},
    }
    (folder / "job.toml").write_text(tomli_w.dumps(job))
    return str(folder / "job.toml")


def record_of(project):
    return json.loads((project.out / "run.json").read_text())


def test_up_leaves_a_good_model_in_a_folder_of_the_checkouts_owner(project):
    record = record_of(project)
    assert record["sites"] == SITES
    assert record["privacy"]["secure_aggregation"]
    assert record["privacy"]["epsilon"] == 1
    assert record["metrics"]["auc"] > 0.76
    assert b"has approved no job" in project["site-1"].exec_run("esnfed site approvals /kit").output
    assert stat.S_IMODE((project.out / "totals.safetensors").stat().st_mode) == 0o600
    assert project.out.stat().st_uid == (ROOT / "docker-compose.yml").stat().st_uid
    assert all((project.out / name).stat().st_mode & stat.S_IROTH for name in RESULT)
    own_report = f"test -s /kit/runs/{record['run']}/report.html"
    project.wait_until(lambda: project["site-1"].exec_run(own_report).exit_code == 0)


def test_each_site_holds_only_its_own_kit_table_and_network(project):
    for site in SITES:
        attributes = project[site].attrs
        mounts = {mount["Name"].removeprefix(project.name): mount["RW"] for mount in attributes["Mounts"]}
        assert mounts == {f"_{site}": True, f"_demo-{site[-1]}": False}
        assert list(attributes["NetworkSettings"]["Networks"]) == [project.network(site).name]
        assert project.network(site).attrs["Internal"]


def test_the_services_are_healthy_and_not_root(project):
    for service in ["hub", *SITES]:
        assert project[service].exec_run("id -u").output == b"10001\n"
        project.wait_until(lambda name=service: project[name].health == "healthy")


def test_the_image_holds_no_key_and_no_torch(project):
    search = "find /kits /demo /data /llm -type f; find /kit /opt /source -name '*.key' -o -name 'torch-*'"
    found = project.engine.containers.run(
        IMAGE, ["-c", search], entrypoint="sh", network_mode="none", user="root", remove=True
    )
    assert found == b""


def test_a_second_up_trains_again_with_the_same_keys(project):
    def fingerprint():
        return project["site-1"].exec_run("cat /kit/roster.toml").output

    first, roster = record_of(project), fingerprint()
    project.compose("stop")
    # Each stops when asked, which for a site that is just starting afresh is not with status 0.
    assert KILLED not in [project[service].attrs["State"]["ExitCode"] for service in ["hub", *SITES]]
    project.up()
    assert project.exit_status() == 0, project.said()
    assert record_of(project)["run"] != first["run"]
    assert record_of(project)["metrics"]["auc"] == pytest.approx(first["metrics"]["auc"], abs=0.02)
    assert fingerprint() == roster


def test_a_users_files_are_never_mixed_with_the_demos(project, own_files):
    one_file = {"ESNFED_DATA_1": own_files["ESNFED_DATA_1"]}
    finished = project.compose("run", "--rm", "provision", check=False, **one_file)
    assert finished.returncode == 1
    assert "Set ESNFED_DATA_2 and ESNFED_DATA_3 too" in finished.stderr


def test_a_run_outlives_a_killed_site_a_cut_network_and_a_killed_hub(
    project, own_files, credit_sample, tmp_path
):
    job = long_job(tmp_path, timeout=30)
    project.up(ESNFED_JOB=job, **own_files)
    project.wait_for_line("Training with fedavg")

    project["site-1"].kill()
    project.wait_for_line("Lost site-1")
    project["site-1"].start()
    project.wait_for_line("site-1 is back")

    project.network("site-2").disconnect(project["site-2"])
    project.wait_for_line("Lost site-2")
    project.network("site-2").connect(project["site-2"])
    project.wait_for_line("site-2 is back")

    project.crash("hub")
    project.wait_for_line("Resuming from the checkpoint")
    assert project.exit_status() == 0, project.said()

    undisturbed = simulate(job, list(own_files.values())).model.predict(credit_sample)
    disturbed = load_model(project.out).predict(credit_sample)
    np.testing.assert_allclose(disturbed["p_1"], undisturbed["p_1"], rtol=0, atol=1e-6)


def test_losing_the_quorum_names_the_site_and_keeps_the_earlier_result(project, own_files, tmp_path):
    earlier = [(project.out / name).read_bytes() for name in RESULT]
    project.up(ESNFED_JOB=long_job(tmp_path, timeout=10), **own_files)
    project.wait_for_line("Training with fedavg")
    project["site-3"].kill()
    assert project.exit_status() == os.EX_TEMPFAIL
    assert "site-3 stopped answering" in project.said()
    assert [(project.out / name).read_bytes() for name in RESULT] == earlier
