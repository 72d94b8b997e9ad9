"""Files that format 1 wrote must open in every later release. Never regenerate them: add a folder instead.

They come from a trial of three sites, a, b and c. The kits' private keys are left out.
"""

import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from esnfed_client.bookmark import Bookmark
from esnfed_client.guards.approvals import Approvals
from esnfed_client.guards.audit import AUDIT_FILE, AuditLog
from esnfed_client.guards.ledger import Ledger
from esnfed_client.guards.policy import Policy
from esnfed_client.kit import SiteKit
from esnfed_client.site import Site
from esnfed_core import Reservoir, load_model
from esnfed_core.tables import read_panel
from esnfed_deploy.provision import create_trial
from esnfed_protocols.digest import without_paths
from esnfed_protocols.job import Job
from esnfed_protocols.roster import make_identities
from esnfed_server.continual import EarlierRun
from esnfed_server.kit import HubKit
from esnfed_server.run import train
from esnfed_simulations.local import local_transport

V1 = Path(__file__).with_name("v1")
FINGERPRINT = (
    "fbea7d90dc8c64dd316f246312550753e51ca86ea436285a231115517dea3ae6/14d07c9b01f9d99641b879a78d4b24eb"
)
SERIES = pl.read_csv(V1 / "series.csv")


def assert_as_then(predictions, run):
    expected = pl.read_csv(V1 / run / "expected.csv", schema=predictions.schema)
    assert_frame_equal(predictions, expected, rel_tol=1e-9)


def test_models_predict_what_they_did():
    assert_as_then(load_model(V1 / "forecast").predict(SERIES)[895:], "forecast")
    assert_as_then(load_model(V1 / "private").predict(V1 / "accounts.csv"), "private")


def test_a_scoring_state_goes_on():
    assert_as_then(
        load_model(V1 / "forecast").scorer(V1 / "forecast/state.safetensors").score(SERIES), "forecast"
    )


def test_jobs_and_a_reservoir_open():
    assert Job.load(V1 / "forecast/job.toml").task.horizon == 2
    assert Job.load(V1 / "private/job.toml").privacy.ranges["status"] == (-2, 9)
    assert Reservoir.load(V1 / "forecast/reservoir.safetensors").size == 6


def test_a_run_can_still_be_resumed():
    job = Job.of(
        Job.load(V1 / "forecast/job.toml").model_dump() | {"strategy": {"resume": str(V1 / "forecast")}}
    )
    assert EarlierRun.of(job).follows == dict.fromkeys("abc", "forecast")
    panel = read_panel(SERIES[:210], job.data)
    unread = Bookmark.load(V1 / "site/runs/forecast", job, panel).unread(panel, job)
    assert unread.times.to_list() == list(range(198, 210))


def test_kits_open_and_keep_their_layout(tmp_path):
    hub, site = HubKit(V1 / "hub"), SiteKit(V1 / "site")
    assert site.consortium().fingerprint == hub.consortium().fingerprint == FINGERPRINT
    assert not hub.consortium().roster.allows_absences
    assert site.card() in hub.consortium().sites
    assert (hub.listen(), hub.expiry().year, Policy.load(site.policy_file).min_cohort) == (
        "127.0.0.1",
        2028,
        3,
    )
    new_hub, new_sites = create_trial(tmp_path, {"a": Policy()}, "localhost", 9092, 9093)
    keys = ({"authority.key", "hub.key"}, {"node.key", "signing.key"})
    for old, new, private in zip((hub, site), (new_hub, new_sites["a"]), keys, strict=True):
        assert {
            path.name for path in new.folder.glob("*.*") if not (old.folder / path.name).exists()
        } == private


def test_the_ledger_still_holds_its_charge():
    ledger = Ledger(V1 / "site", total_epsilon=10, total_delta=1e-5)
    assert ledger.epsilons(ledger.charges())[0] == pytest.approx(3)


def test_the_audit_log_goes_on_and_the_old_release_history_stops_nobody(tmp_path):
    shutil.copytree(V1 / "site", tmp_path / "a")
    log = AuditLog(tmp_path / "a" / AUDIT_FILE)
    before = list(log.entries())
    assert {entry.run for entry in before} == {"forecast", "private"}
    identities = make_identities(["a", "b", "newcomer"])
    sites = [Site(each, SERIES[:200], Policy(), tmp_path / each.name) for each in identities]
    for site in sites:
        Approvals(site.folder).grant(without_paths(Job.load(V1 / "forecast/job.toml")))
    train(Job.load(V1 / "forecast/job.toml"), local_transport(sites), identities[0].roster, tmp_path)
    after = list(log.entries())
    assert after[: len(before)] == before != after
