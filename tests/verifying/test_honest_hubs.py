"""Every honest run holds, whatever befell it."""

import os
import shutil
import stat

import pytest

from esnfed_core import stored
from esnfed_core.errors import EsnfedError
from esnfed_server.continual import FORMAT_VERSION
from support.consortium import esnfed, write_job
from support.private import TASKS
from support.witnessed import consortium_for, job_of


@pytest.mark.parametrize(
    ("task", "strategy"),
    [
        *((task, {}) for task in TASKS),
        *(("regress", name) for name in ("lasso", "elastic-net", "huber", "ensemble")),
        ("regress", {"name": "fedavg", "rounds": 5}),
        ("level", {"name": "quantile", "rounds": 5}),
        ("classify", "logistic"),
    ],
)
def test_every_strategy_and_task_holds_to_the_bit(tmp_path, task, strategy):
    consortium = consortium_for(tmp_path, job := job_of(task, strategy))
    consortium.train(job)
    verdict = consortium.verify(job, tolerance=0)
    assert (verdict.finished, verdict.delivered, verdict.notes) == (True, set("abc"), [])
    assert verdict.n_sums == consortium.requests()["upload"] / 3


@pytest.mark.parametrize("masked", [True, False])
def test_a_sum_in_a_wider_ring_holds(tmp_path, monkeypatch, masked):
    monkeypatch.setattr("esnfed_core.pooled_grams.CohortSize.bound", 1.0)
    consortium = consortium_for(tmp_path, job := job_of(privacy={"secure_aggregation": masked}))
    consortium.train(job)
    assert consortium.verify(job).n_sums == consortium.requests()["upload" if masked else "ask"] / 3 - 1


@pytest.mark.parametrize("step", [1, 2, 4])
@pytest.mark.parametrize("returns", [True, False])
def test_a_restart_or_an_absence_holds(tmp_path, step, returns):
    consortium = consortium_for(tmp_path, job := job_of(), 4, absences=not returns)

    def kill(name, request):
        if (name, request.step) == ("d", step):
            consortium.down.add(name)
            return consortium.restart if returns else None
        return None

    consortium.before = kill
    consortium.train(job)
    verdict = consortium.verify(job)
    assert verdict.finished
    assert verdict.sites == tuple("abcd" if returns else "abc")
    assert ("It went without d, as the roster allows." in verdict.notes) == (not returns)
    assert any("totals with and without it" in note for note in verdict.notes) == (step == 4 and not returns)


def test_an_abandoned_run_holds_and_so_does_the_one_that_resumes_it(tmp_path):
    consortium = consortium_for(tmp_path, job := job_of(strategy="huber"))
    for run, step in (("first", 6), ("second", 4)):
        consortium.before = lambda name, request, step=step: request.step == step and name == "b" and 1 / 0
        with pytest.raises(ZeroDivisionError):
            consortium.train(job, run)
    consortium.before = lambda name, request: None
    consortium.train(job, "third")
    first = consortium.verify(job, "first")
    assert (first.finished, first.n_sums, first.delivered) == (False, 4, set())
    shutil.rmtree(consortium.hub.runs / "first")
    third = consortium.verify(job, "third")
    assert third.finished
    assert third.notes == [f"It resumes run {run}, which holds too." for run in ("first", "second")]
    assert [entry.run for entry in consortium.sites["a"]._audit.exact_runs()] == ["first", "second", "third"]


def test_a_checkpoint_whose_transcript_is_gone_is_not_used(tmp_path):
    consortium = consortium_for(tmp_path, job := job_of())
    consortium.before = lambda name, request: request.step == 4 and 1 / 0
    with pytest.raises(ZeroDivisionError):
        consortium.train(job, "first")
    shutil.rmtree(consortium.hub.runs / "first")
    consortium.before = lambda name, request: None
    consortium.train(job)
    assert consortium.verify(job).notes == []


def test_a_run_that_adds_to_an_earlier_one_holds_only_on_the_totals_that_were_logged(tmp_path):
    consortium = consortium_for(tmp_path, job := job_of(), rows=900)
    whole = dict(consortium.tables)
    for name in whole:
        consortium.replace(name, whole[name][:500])
    first, other = consortium.train(job, "first"), consortium.train(job, "other")
    for name in whole:
        consortium.replace(name, whole[name])
    later = job_of(strategy={"resume": str(first)})
    consortium.train(later)
    assert "It adds to run first" in consortium.verify(later).notes[0]

    header, totals = stored.unpack((other / "totals.safetensors").read_bytes(), "totals", FORMAT_VERSION, "")
    totals["model.triangles"] = totals["model.triangles"] * 2
    (first / "totals.safetensors").write_bytes(stored.pack("totals", FORMAT_VERSION, header, totals))
    consortium.train(later, "crafted")
    with pytest.raises(EsnfedError, match="not those that the sites logged for run first"):
        consortium.verify(later, "crafted")


def test_the_command_needs_only_public_files_and_allows_for_another_processor(tmp_path):
    job = job_of(strategy={"l2": 1e-9}, reservoir={"size": 60, "input_scaling": 0.002})
    consortium, copies = consortium_for(tmp_path, job), tmp_path / "auditor"
    consortium.train(job)
    assert stat.S_IMODE((tmp_path / "hub/runs/run/transcript").stat().st_mode) == 0o600
    public = [f"sites/{name}/{file}" for name in "abc" for file in ("card.toml", "audit.jsonl")]
    for path in ["hub/runs/run/transcript", *public]:
        (copies / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / path, copies / path)
    write_job(copies / "job.toml", job)
    command = ["verify", "hub", "run", "job.toml", "sites/a", "sites/b", "sites/c"]
    held = esnfed(*command, cwd=copies, env=os.environ | {"OPENBLAS_CORETYPE": "Nehalem"})
    assert held.returncode == 0, held.stderr
    assert held.stdout.startswith("Run run holds. The hub asked a, b, c for")
    assert "tolerance of 1e-05" in held.stdout
    failed = esnfed(*command[:-1], cwd=copies)
    assert failed.returncode == 1
    assert "c took part in run run" in failed.stderr
