"""A private run pays for a repeated sum out of what is left."""

import json

import pytest

from esnfed_client.guards.ledger import Ledger
from esnfed_client.guards.policy import Policy
from esnfed_server.run import train
from support.fallible_sites import Consortium
from support.private import private_job, table_for


@pytest.mark.parametrize(
    ("entities", "tried"), [(True, slice(-2, None)), pytest.param(False, slice(None), marks=pytest.mark.slow)]
)
def test_a_run_that_loses_any_one_sum_still_learns_within_its_budget(tmp_path, entities, tried):
    job = private_job(entities=entities, privacy={"epsilon": 20}, reservoir={"size": 10})
    tables = [table_for(job, 6000, seed) for seed in range(3)]

    def run(folder, lost_step):
        consortium = Consortium(folder, policy=Policy(total_epsilon=99))
        for name, table in zip(consortium.names, tables, strict=True):
            consortium.replace(name, table)
        consortium.before = lambda name, request: (
            (name, request.step) == ("c", lost_step) and consortium.restart("c")
        )
        train(job, consortium, consortium.roster, folder)
        (charge,) = Ledger(folder / "a", 99, 1e-5).charges()
        assert 0.8 < charge.share_used <= 1 + 1e-9
        uploads = [
            request.step
            for name, request, _ in consortium.recording
            if name == "a" and request.kind == "upload"
        ]
        return json.loads((folder / "run.json").read_text()), uploads

    _, steps = run(tmp_path / "whole", None)
    for step in steps[tried]:
        record, _ = run(tmp_path / str(step), step)
        assert not record["fit"]["fell_back"]
        assert (record["metrics"] is None) == (step == steps[-1])
    assert any("no budget was left" in note for note in record["notes"])
