import numpy as np
import polars as pl
import pytest

from esnfed_client.guards.audit import AuditLog
from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_simulations import simulate

JOB = {
    "data": {"time": "month", "entity": "account", "inputs": ["status"], "target": "default"},
    "task": {"kind": "classify"},
    "reservoir": {"size": 10},
    "privacy": {"epsilon": 1, "ranges": {"status": [-2, 9]}},
    "federation": {"deliver": False},
}
OWN_NAMES = {"account": "Konto", "month": "Monat"}


def test_a_simulated_site_names_its_unit_of_privacy_as_its_file_does(credit_sample, tmp_path):
    def reason_to_answer(**unit):
        policy = Policy(file={"columns": OWN_NAMES}, **unit)
        simulate(JOB | {"federation": {}}, credit_sample.rename(OWN_NAMES), tmp_path, sites=3, policy=policy)
        entries = AuditLog(tmp_path / "sites/site-1/audit.jsonl").entries()
        return next(entry.detail for entry in entries if entry.what == "opened")

    assert "private for all rows of one account" in reason_to_answer(
        require_entity="Konto", require_time="Monat"
    )
    assert "approved as" in reason_to_answer(require_entity="Kunde")


def test_a_simulated_site_may_say_itself_that_its_file_is_wide():
    job = {
        "data": {"time": "day", "entity": "bank", "target": "spread", "wide": True},
        "task": {"kind": "forecast"},
        "reservoir": {"size": 10},
    }
    spreads = pl.DataFrame(np.random.default_rng(0).normal(size=(600, 3))).with_row_index("day")
    columns = ("day", "bank", "spread")
    assert simulate(job, spreads, sites=3, policy=Policy(columns=columns, file={"wide": True})).metrics
    with pytest.raises(EsnfedError, match="a wide job reads every column"):
        simulate(job, spreads, sites=3, policy=Policy(columns=columns))
