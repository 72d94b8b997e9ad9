"""The unit and the columns that a policy names, whatever a job calls them."""

import pytest

from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError, Refusal
from support.private import private_job

WIDE = {"require_entity": "id", "file": {"wide": True}}


@pytest.mark.parametrize(
    ("policy", "permitted", "refused"),
    [
        ({"require_entity": "id"}, {"entity": "id"}, {"entity": "id", "wide": True}),
        ({"require_time": "t"}, {"time": "t"}, {}),
        ({"require_time": "t"}, {"time": "t"}, {"time": "a"}),
        ({"require_time": "t"}, {"time": "t"}, {"time": "t", "entity": "a"}),
        ({"require_entity": "id", "file": {"wide": True}}, {"entity": "id", "wide": True}, {"entity": "a"}),
        # One entity's column would order, or hold out, the rows of all.
        (WIDE, {"entity": "id"}, {"entity": "id", "time": "acme"}),
        (WIDE | {"require_time": "t"}, {"entity": "id", "time": "t"}, {"entity": "id", "time": "acme"}),
        (WIDE, {"entity": "id"}, {"entity": "id", "held_out": "acme"}),
        # The reader matches a renamed column whatever its case.
        (
            {"require_entity": "ID", "file": {"columns": {"id": "row", "n": "ID"}}},
            {"entity": "n"},
            {"entity": "ID"},
        ),
    ],
)
def test_a_hub_cannot_spread_a_fixed_unit_over_many(policy, permitted, refused):
    def job_on(data):
        return private_job("level", data=data | {"target": "y"}, privacy={"ranges": {"y": (0, 1)}})

    assert Policy(**policy).approval_needed(job_on(permitted)) is None
    assert "another unit of privacy" in Policy(**policy).approval_needed(job_on(refused)).because


def test_a_name_in_another_case_reaches_no_column_that_the_policy_withholds():
    policy = Policy(columns=("t", "a", "b", "y"), file={"columns": {"A": "salary"}})
    with pytest.raises(Refusal, match="columns do not include 'a'"):
        policy.check_job(private_job())


def test_a_customer_typed_at_the_end_of_a_policy_is_not_passed_over():
    job = private_job()
    with pytest.raises(Refusal, match="move it to the top"):
        Policy(require_entity=job.data.entity, file={"columns": {"customer": "OWNER"}}).check_job(job)
    renamed = private_job(data=job.data.model_dump() | {"entity": "customer"})
    Policy(require_entity="OWNER", file={"columns": {"customer": "OWNER"}}).check_job(renamed)


def test_a_unit_that_is_added_at_the_end_of_a_policy_is_not_taken_for_a_column(tmp_path):
    (tmp_path / "policy.toml").write_bytes(Policy().to_toml() + b'require_entity = "id"\n')
    with pytest.raises(EsnfedError, match="Move it to the top"):
        Policy.load(tmp_path / "policy.toml")
