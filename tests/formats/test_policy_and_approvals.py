"""A site's policy, ledger and approvals as release 0.2 writes them, and what becomes of release 0.1's."""

import shutil
import tomllib
from pathlib import Path

import polars as pl
import pytest

from esnfed_client.guards.approvals import Approvals
from esnfed_client.guards.ledger import Ledger
from esnfed_client.guards.marks import first_marks
from esnfed_client.guards.policy import Policy
from esnfed_protocols.digest import job_digest, without_paths
from esnfed_protocols.job import Job

V1, V2 = Path(__file__).with_name("v1"), Path(__file__).with_name("v2")
EXACT, PRIVATE = (Job.load(V1 / run / "job.toml") for run in ("forecast", "private"))


def test_a_default_policy_of_version_1_gets_the_safe_behaviour():
    policy = Policy.load(V1 / "site/policy.toml")
    assert policy == Policy()
    assert policy.total_epsilon == 4
    assert policy.approval_needed(EXACT).because == "it is not private"
    assert "named no unit" in policy.approval_needed(PRIVATE).because


def test_what_an_operator_chose_in_version_1_stays():
    chosen = {"require_epsilon": 3, "require_entity": "account", "total_epsilon": 12}
    policy = Policy.parse(tomllib.loads((V1 / "site/policy.toml").read_text()) | chosen, "policy")
    assert policy.total_epsilon == 12
    assert policy.approval_needed(PRIVATE) is None
    for typed in ({"total_epsilon": 10}, {"version": 2, "total_epsilon": 10}):
        assert Policy.parse(typed, "policy").total_epsilon == 10


def test_a_ledger_of_version_1_goes_on(tmp_path):
    (tmp_path / "ledger.json").write_bytes((V1 / "site/ledger.json").read_bytes())
    ledger = Ledger(tmp_path, 10, 1e-5, "a unit")
    ledger.charge("next", b"", PRIVATE.privacy, "whole", 0, 1)
    assert [(charge.run, charge.unit) for charge in ledger.charges()] == [
        ("private", None),
        ("next", "a unit"),
    ]


def test_version_2_opens():
    assert Policy.load(V2 / "policy/policy.toml").unit == "all rows of one owner"
    ledger = Ledger(V2 / "policy", 4, 1e-5)
    assert ledger.epsilons(ledger.charges())[0] == pytest.approx(3)
    assert ledger.charges()[0].unit == "all rows of one owner"


@pytest.mark.parametrize("job", [EXACT, PRIVATE])
def test_an_approval_outlasts_new_job_keys(job):
    assert job_digest(without_paths(job)) in Approvals(V2 / "policy")


def test_a_private_run_keeps_the_units_that_it_held_out(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("v2") / "policy/held-out.json", tmp_path))
    assert first_marks(path, pl.Series(["another"])).to_list() == ["A-1", "B-7"]
