import tracemalloc

import pytest

from esnfed_core.errors import EsnfedError
from esnfed_protocols.job import Job
from support.samples import CREDIT_COLUMNS, CREDIT_JOB, NARMA_JOB, forecast_job


def test_data_and_a_kind_are_enough():
    job = Job.of({"data": CREDIT_COLUMNS, "task": {"kind": "classify"}})
    assert (job.strategy.name, job.task.classes, job.privacy.secure_aggregation) == ("ridge", (0, 1), True)


def test_a_job_survives_json():
    job = Job.of(CREDIT_JOB | {"reservoir": {"size": [10, 20]}, "strategy": {"name": "ridge", "l2": 2}})
    assert Job.of(job.model_dump(mode="json")) == job


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resevoir": {}}, "'resevoir'. Did you mean 'reservoir'"),
        ({"reservoir": {"leak_rate": 0.5}}, "Did you mean 'leaking_rate'"),
        ({"reservoir": {"leaking_rate": 5}}, r"reservoir.leaking_rate should be .* 1, but is 5"),
        ({"strategy": {"name": "rigde"}}, "Did you mean 'ridge'"),
        ({"strategy": {"rounds": 3}}, "unknown key 'rounds'"),
        ({"task": {}}, "task: kind is missing"),
        ({"task": {"kind": "classify", "horizon": 3}}, "horizon is for forecast jobs"),
        ({"task": {"kind": "classify", "classes": ["a", "A"]}}, "must all differ"),
        ({"data": CREDIT_COLUMNS | {"inputs": "bill"}}, "data.inputs should be a list"),
        ({"data": CREDIT_COLUMNS | {"inputs": ["default"]}}, "told the answer"),
        ({"data": NARMA_JOB["data"]}, "Set data.entity"),
        ({"privacy": {"ranges": {"bill": [0, 1]}}}, "do nothing without epsilon"),
        ({"validation": {"folds": 1}}, "one fold cannot choose"),
        ({"version": 2, "novelty": 1}, "Upgrade"),
    ],
)
def test_a_wrong_job_is_refused_by_name(change, message):
    with pytest.raises(EsnfedError, match=message):
        Job.of(CREDIT_JOB | change)


def test_a_job_file_may_start_with_a_byte_order_mark(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text('[data]\r\ntime = "t"\r\ntarget = "v"\r\n[task]\r\nkind = "forecast"\r\n', "utf-8-sig")
    assert Job.load(path) == Job.of(forecast_job())


def test_broken_toml_names_the_line(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text("[data]\ntarget = v\n")
    with pytest.raises(EsnfedError, match="line 2"):
        Job.load(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a." * 20_000 + "b = 1", "line 1: keys nest past the limit"),
        ("x = 1\n[" + '"a" . ' * 20_000 + "b]", "line 2: keys nest past the limit"),
        ("x = {" + "'a'." * 20_000 + "b = 1}", "keys nest past the limit"),
        ("".join(f"k{at}.a.a.a.a.a = 1\n" for at in range(40_000)), "line 10001"),
        ("x = " + "[" * 20_000, "too deeply"),
        ("x = " + "{a=" * 20_000, "too deeply"),
        ("x = " + "1" * 20_000, "not valid TOML"),
        ("#" * (1 << 21), "over 1 MB"),
    ],
    ids=range(8),
)
def test_a_job_that_would_fill_the_memory_is_refused(tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    tracemalloc.start()
    with pytest.raises(EsnfedError, match=message):
        Job.load(tmp_path / "job.toml")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize(("roster", "quorum"), [(1, 1), (3, 3), (4, 3), (5, 4), (10, 7)])
def test_the_default_quorum(roster, quorum):
    assert Job.of(CREDIT_JOB).quorum(roster) == quorum


def test_a_large_reservoir_is_pooled_once_unless_the_job_says_otherwise():
    large = CREDIT_JOB | {"reservoir": {"size": 4000}}
    assert (Job.of(CREDIT_JOB).task.pool, Job.of(large).task.pool) == ("both", "last")
    assert Job.of(large | {"task": {"kind": "classify", "pool": "both"}}).task.pool == "both"
