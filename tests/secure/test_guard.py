"""The repeat guard refuses what could be subtracted, and lets ordinary work through."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from esnfed_client.guards.policy import Policy
from esnfed_client.guards.sketch import records_changed, sketch_records
from esnfed_core.errors import EsnfedError
from esnfed_core.tables import read_panel
from esnfed_protocols import codec
from esnfed_protocols.queries.statistics import Moments
from support.fallible_sites import MOMENTS, Consortium, StandInHub, assert_refused, make_job, make_table


@pytest.fixture
def released(tmp_path):
    consortium = Consortium(tmp_path, 4)
    consortium.sum_once()
    return consortium


def with_cells(table, column, rows, value=7.0):
    return table.with_columns(table[column].clone().scatter(rows, value))


def job_on(inputs, target="y"):
    return make_job(data={"inputs": inputs, "target": target}), Moments(center=np.zeros(len(inputs) + 1))


def test_reruns_and_retuning_pass(released):
    released.restart(*released.names)
    released.assert_total_of("abcd", released.sum_once())
    released.sum_once(make_job(reservoir={"size": [20, 30]}, validation={"folds": 3}))
    released.sum_once(*job_on(["b"]))
    released.sum_once(*job_on(["y", "a"], target="b"))


@pytest.mark.parametrize("dropped", [0, 20], ids=["growing", "rolling"])
def test_next_months_data_passes_with_any_cohort(released, dropped):
    for seed, name in enumerate("abc"):
        released.replace(name, pl.concat([released.tables[name][dropped:], make_table(50 + seed, rows=20)]))
    released.down.add("d")
    released.assert_total_of("abc", released.sum_once())


@pytest.mark.parametrize("stage", ["upload", "confirm"])
def test_a_sum_that_failed_before_any_share_left_does_not_fix_the_cohort(tmp_path, stage):
    consortium = Consortium(tmp_path, 5)
    consortium.lose("de", at=stage)
    with pytest.raises(EsnfedError, match="stopped answering"):
        consortium.sum_once(make_job(federation={"timeout": 0.05}))
    consortium.assert_total_of("abc", consortium.sum_once())


@pytest.mark.parametrize(
    "edit",
    [
        lambda table: pl.concat([table, make_table(50, rows=1)]),
        lambda table: pl.concat([table, make_table(50, rows=9)]),
        lambda table: table[3:],
        lambda table: with_cells(table, "y", [5]),
        lambda table: with_cells(table, "a", [5, 6]).reverse(),
        lambda table: with_cells(table, "y", [0, 1], table["y"][:2].reverse()),
    ],
    ids=["one added", "nine added", "removed", "changed", "changed and reordered", "swapped"],
)
def test_a_few_different_records_are_refused_before_they_are_uploaded(released, edit):
    original = released.tables["b"]
    released.replace("b", edit(original))
    released.recording.clear()
    with pytest.raises(EsnfedError, match=r"b refused: fewer than 10 of its records differ.*min_new_records"):
        released.sum_once()
    assert "b" not in dict(released.replies("uploaded"))
    released.replace("b", original)
    released.sum_once()


def test_an_upload_counts_even_if_the_site_never_heard_of_it_again(tmp_path):
    consortium = Consortium(tmp_path, 4)
    consortium.lose("c", at="confirm")
    consortium.sum_once()
    consortium.replace("c", with_cells(consortium.tables["c"], "y", [0]))
    with pytest.raises(EsnfedError, match="c refused: fewer than 10"):
        consortium.sum_once()


def test_an_operator_can_let_a_correction_through(released):
    released.replace("b", with_cells(released.tables["b"], "y", [5]), Policy(min_new_records=1))
    released.assert_total_of("abcd", released.sum_once())


@pytest.mark.parametrize(
    ("edit", "job"),
    [
        (lambda table: table, job_on(["a", "b"])),
        (lambda table: table.reverse().select("y", "b", "a"), job_on(["b", "a"])),
        (lambda table: table.rename({"a": "p", "b": "q", "y": "r"}), job_on(["p", "q"], "r")),
        (lambda table: table, job_on(["a"])),
        (lambda table: table.with_columns(c=pl.col("a") * pl.col("b")), job_on(["a", "b", "c"])),
        (lambda table: table, job_on(["y"], target="a")),
    ],
    ids=["same", "reordered", "renamed", "fewer columns", "more columns", "another target"],
)
def test_the_same_records_without_one_site_are_refused_however_they_are_dressed(released, edit, job):
    for name in "abc":
        released.replace(name, edit(released.tables[name]))
    released.down.add("d")
    released.recording.clear()
    with pytest.raises(EsnfedError, match=r"already in a total with d.*b, c also refused"):
        released.sum_once(*job)
    assert not released.replies("confirmed")


@pytest.mark.parametrize(
    "task",
    [{"kind": "classify", "classes": ["no", "yes"]}, {"kind": "regress", "washout": 0}],
    ids=["respelled classes", "labels as numbers"],
)
def test_reading_labels_another_way_does_not_free_the_cohort(tmp_path, task):
    consortium, data = Consortium(tmp_path, 4), {"entity": "id", "inputs": ["a", "b"], "target": "y"}
    for name, table in consortium.tables.items():
        consortium.replace(name, table.with_columns(id=pl.int_range(200), y=(pl.col("y") > 0).cast(int)))
    consortium.sum_once(make_job(data=data, task={"kind": "classify"}))
    consortium.down.add("d")
    with pytest.raises(EsnfedError, match="already in a total with d"):
        consortium.sum_once(make_job(data=data, task=task))


def test_a_file_is_the_same_records_whichever_rows_a_job_can_use(tmp_path):
    consortium = Consortium(tmp_path, 4)
    for name, table in consortium.tables.items():
        table.with_columns(lag=pl.col("a").shift(1), late=pl.col("a").shift(30)).write_csv(
            tmp_path / f"{name}.csv"
        )
        consortium.replace(name, tmp_path / f"{name}.csv")
    consortium.sum_once()
    assert consortium.sum_once(*job_on(["a", "lag"]))["count"][0] == 4 * 199
    consortium.down.add("d")
    with pytest.raises(EsnfedError, match="already in a total with d"):
        consortium.sum_once(*job_on(["a", "late"]))
    consortium.restart("d")
    with (tmp_path / "b.csv").open("a") as file:
        file.write("1,2,3,4,5\n")
    with pytest.raises(EsnfedError, match="b refused: fewer than 10"):
        consortium.sum_once()


def test_a_newcomer_is_protected_too(tmp_path):
    consortium = Consortium(tmp_path, 4)
    consortium.down.add("d")
    consortium.sum_once()
    consortium.restart("d")
    with pytest.raises(EsnfedError, match=r"total without d.*leave out d"):
        consortium.sum_once()


def test_two_jobs_at_once_cannot_each_pass_before_the_other_is_recorded(tmp_path):
    consortium = Consortium(tmp_path, 4)
    hubs = [StandInHub(consortium, run=run) for run in ("one", "two")]
    signatures = []
    for hub, survivors in zip(hubs, ("abcd", "abc"), strict=True):
        hub.upload(codec.encode(MOMENTS))
        signatures.append(hub.confirm(survivors))
    for name in "abc":
        with ThreadPoolExecutor(2) as pool:
            outcomes = pool.map(StandInHub.unmask, hubs, [name] * 2, signatures)
        refused, granted = sorted(outcomes, key=lambda outcome: outcome.kind)
        assert_refused(refused, "already in a total")
        assert granted.kind == "unmasked"


def test_a_damaged_history_refuses(released, tmp_path):
    next((tmp_path / "a" / "releases").glob("*.release")).write_bytes(b"damaged")
    with pytest.raises(EsnfedError, match="a refused: its release history is damaged"):
        released.sum_once()


def sketch_of(table, job):
    return sketch_records(read_panel(table, job.data, classes=job.task.labels), job, {})


def test_the_order_of_classes_does_not_make_records_new():
    table = make_table(0).with_columns(id=pl.int_range(200), y=(pl.col("y") > 1).cast(int))
    data = {"entity": "id", "inputs": ["a"], "target": "y"}
    jobs = [make_job(data=data, task={"kind": "classify", "classes": c}) for c in ([0, 1], [2, 1, 0])]
    assert records_changed(*(sketch_of(table, job) for job in jobs), 10) == 0


def test_holding_out_by_a_column_does_not_make_records_new():
    table = make_table(0)
    jobs = job_on(["a", "b"])[0], make_job(data={"inputs": ["a"], "target": "y", "held_out": "b"})
    assert records_changed(*(sketch_of(table, job) for job in jobs), 10) == 0


def test_one_record_among_many_is_seen():
    table, job = make_table(0, rows=300_000), make_job()
    changed = with_cells(table, "b", [250_000])
    assert records_changed(sketch_of(changed, job), sketch_of(table, job), 10) == 1
