"""Order, gaps and partitions, against a row-by-row reading of the rules."""

import numpy as np
import polars as pl
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.tables import read_panel
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tables.summary import summarise

JOB = DataSettings(time="t", entity="id", inputs=("a", "y"), target="y")
IDS = ["2", "10", "007", "B", "NA", "a"]


def ragged(seed, step=1):
    rng = np.random.default_rng(seed)
    rows = [
        (name, time * step, *(None if rng.random() < 0.3 else rng.normal() for _ in "ay"))
        for name in IDS
        for time in range(-3, rng.integers(30))
    ]
    return rows, pl.DataFrame(rows, schema=["id", "t", "a", "y"], orient="row")[rng.permutation(len(rows))]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("step", [1, 2**57])
def test_shuffled_rows_with_gaps_follow_the_rules(seed, step, tmp_path):
    rows, frame = ragged(seed, step)
    names, times, *columns = zip(*(row for row in rows if row[2:] != (None, None)), strict=True)
    a, y = (np.array(column, dtype=float) for column in columns)
    earlier = pl.DataFrame({"id": names, "a": columns[0]}).select(pl.col("a").forward_fill().over("id"))["a"]
    frame.write_csv(tmp_path / "panel.csv")
    for source in (frame, tmp_path / "panel.csv"):
        panel = read_panel(source, JOB)
        assert panel.entities.gather(panel.entity_of_rows()).to_list() == list(names)
        assert panel.times.to_list() == list(times)
        np.testing.assert_array_equal(panel.inputs, np.column_stack([a, y]))
        np.testing.assert_array_equal(panel.target, y)
        summary = summarise(panel, JOB)
        assert summary["skipped_rows"] == sum(row[2:] == (None, None) for row in rows)
        assert summary["rows"] + summary["skipped_rows"] == len(rows)
        assert summary["columns"]["a"]["missing"] == np.isnan(a).sum()
        assert summary["columns"]["a"]["carried_forward"] == np.isnan(a).sum() - earlier.null_count()
        assert summary["columns"]["a"]["mean"] == pytest.approx(np.nanmean(a))
        assert summary["missing_targets"] == np.isnan(y).sum()


def test_a_lenient_read_keeps_every_dated_row_as_it_is():
    rows, frame = ragged(0)
    extra = pl.DataFrame(
        {"id": ["a", "a", None], "t": [None, 99, 1], "a": [1, np.inf, 1.0], "y": 1.0}, strict=False
    )
    panel = read_panel(pl.concat([frame, extra, extra]), JOB, lenient=True)
    expected = [(1, 1)] * 2 + [row[2:] for row in rows] + [(None, 1)] * 2
    np.testing.assert_array_equal(panel.inputs, np.array(expected, dtype=float))
    assert read_panel(frame.clear(), JOB, lenient=True).offsets.tolist() == [0]
    with pytest.raises(EsnfedError, match="no column 'a'"):
        read_panel(frame.drop("a"), JOB, lenient=True)


def test_a_repeated_time_names_the_entity_and_both_rows():
    frame = pl.DataFrame({"id": ["b", "a", "b"], "t": 5, "a": 1, "y": 1})
    with pytest.raises(EsnfedError, match=r"row 0 .* and row 2 .* 5 twice for 'b'"):
        read_panel(frame, JOB)


def test_without_times_each_entity_keeps_the_files_order():
    frame = pl.DataFrame({"id": [10, 9, 10, 9], "y": [1, 2, 3, 4]})
    panel = read_panel(frame, DataSettings(entity="id", target="y"))
    assert (panel.entities.to_list(), panel.target.tolist()) == (["9", "10"], [2, 4, 1, 3])


def test_scoring_needs_no_target_and_lets_a_column_be_blank():
    job = DataSettings(time="t", inputs=("a", "b"), target="y", held_out="test")
    frame = pl.DataFrame({"t": [1, 2, 3], "a": [1, 2, 3], "b": [None, 5, None]})
    panel = read_panel(frame, job, need_target=False, scoring=True)
    np.testing.assert_array_equal(panel.inputs, [[1, np.nan], [2, 5], [3, np.nan]])
    assert np.isnan(panel.target).all()
    assert read_panel(frame[2], job, need_target=False, scoring=True).n_rows == 1


def test_a_part_of_a_panel_reads_back_from_its_frame():
    job = DataSettings(time="t", entity="id", inputs=("a",), target="y", held_out="test")
    frame = pl.DataFrame(
        {
            "id": ["c", "a", "a", "b"],
            "t": [1, 2, 1, 1],
            "a": [4, 2, 1, 3],
            "y": ["bad", None, "good", "good"],
            "test": ["yes", "0", None, "1"],
            "region": ["N", "S", "S", "W"],
        }
    )
    classes = ["good", "bad"]
    part = read_panel(frame, job, classes=classes, group="region").take(np.array([0, 1, 3]))
    assert (part.offsets.tolist(), part.groups.to_list()) == ([0, 2, 3], ["S", "S", "N"])
    again = read_panel(part.to_frame(job, classes), job, classes=classes).to_frame(job, classes)
    assert again.rows() == [("a", 1, 1, "good", False), ("a", 2, 2, None, False), ("c", 1, 4, "bad", True)]


def test_reading_leaves_the_callers_frame_alone():
    frame = pl.DataFrame(
        {"id": "a", "t": [1.0, 2.0, 2.5], "a": [1, np.inf, 1], "y": [1, None, 1.0]}, strict=False
    )
    before = frame.rows()
    panel = read_panel(frame, JOB, lenient=True)
    panel.inputs[:] = panel.target[:] = 0
    assert frame.rows() == before


def test_a_column_has_one_role():
    with pytest.raises(EsnfedError, match="'t' is named twice"):
        DataSettings.parse({"time": "t", "inputs": ["t"], "target": "y"}, "job")
