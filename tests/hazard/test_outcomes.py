"""Which rows are examples, and what is known of each."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.tables import read_panel
from esnfed_core.tasks.periods import name_of, period_shown_by, periods_of, periods_within

DATA = {"entity": "id", "time": "t", "inputs": ["x"], "target": "y"}


def dataset_of(histories, **task):
    rows = [(name, time, 1.0, mark) for name, marks in histories.items() for time, mark in marks.items()]
    study = Study(data=DATA, task={"kind": "hazard", **task})
    frame = pl.DataFrame(rows, ["id", "t", "x", "y"], orient="row")
    return Dataset(study, read_panel(frame, study.data, classes=(0, 1)))


def outcomes_of(histories, **task):
    dataset = dataset_of(histories, **task)
    keys = zip(
        dataset.panel.entities.gather(dataset.panel.entity_of_rows()), dataset.panel.times, strict=True
    )
    windows = dataset.study.task.encode(dataset.examples.targets, None)
    return {
        key: ["-" if each < 0 else int(each) for each in row] for key, row in zip(keys, windows, strict=True)
    }


def test_late_entry_exit_cure_gaps_and_censoring():
    histories = {
        "steady": dict.fromkeys(range(1, 7), 0),
        "leaves": {1: 0, 2: 0},
        "cured": {1: 0, 2: 1, 3: 1, 4: 0, 5: 0, 6: 0},
        "gap": {1: 0, 4: 1},
        "late": {4: 0, 5: 1},
    }
    found = outcomes_of(histories, horizons=[1, 3])
    assert found["steady", 3] == found["leaves", 2] == [0, 0]
    assert [found["cured", time] for time in (1, 2, 4, 6)] == [[1, "-"], ["-", "-"], [0, "-"], ["-", "-"]]
    assert found["gap", 1] == [0, 1]
    # Its default is known, but the window's survivors are not, and so the window counts for nobody.
    assert outcomes_of(histories, horizons=[3])["late", 4] == ["-"]


def test_a_mark_for_the_next_period_is_itself_an_example():
    found = outcomes_of({"a": {1: 0, 2: 1, 3: 0, 4: 0}, "b": {3: 0, 4: 1}}, event="next")
    assert [found["a", time] for time in (1, 2, 3, 4)] == [[0], [1], ["-"], [0]]
    assert found["b", 4] == [1]


def test_a_stray_future_date_changes_nothing():
    histories = {f"n{at}": dict.fromkeys(range(1, 5), 0) for at in range(20)}
    assert outcomes_of(histories | {"stray": {99: 0}}) == outcomes_of(histories) | {("stray", 99): ["-"]}


@given(
    st.lists(st.dictionaries(st.integers(1, 9), st.integers(0, 1), min_size=1), min_size=1, max_size=5),
    st.sets(st.integers(1, 6), min_size=1),
    st.integers(3, 9),
)
def test_outcomes_are_those_of_a_plain_loop(marks, horizons, until):
    histories, horizons = {f"n{at}": each for at, each in enumerate(marks)}, sorted(horizons)
    last = min(until, max(time for each in marks for time in each))
    for (name, time), found in outcomes_of(histories, horizons=horizons, until=until).items():
        default = min(
            (later for later, mark in histories[name].items() if mark and later >= time), default=99
        )
        windows = zip([0, *horizons], horizons, strict=False)
        assert found == [
            int(default <= time + end) if default > time + start and time + end <= last else "-"
            for start, end in windows
        ]


@pytest.mark.parametrize(
    ("times", "period", "last"),
    [
        ([date(2023, 11, 30), date(2023, 12, 29), date(2024, 1, 31)], "month", "2024-01"),
        ([202311, 202312, 202401], "month", "2024-01"),
        ([20230930, 20231231, 20240331], "quarter", "2024Q1"),
        ([20233, 20234, 20241], "quarter", "2024Q1"),
        ([2021, 2022, 2023], "year", "2023"),
        ([date(2023, 12, 22), date(2023, 12, 29), date(2024, 1, 5)], "week", "2024-01-01"),
        ([date(2023, 12, 31), date(2024, 1, 1), date(2024, 1, 2)], "day", "2024-01-02"),
        ([46, 47, 48], None, "48"),
    ],
)
def test_times_show_their_period_and_run_on_across_a_year(times, period, last):
    panel = dataset_of({"a": dict.fromkeys(times, 0)}).panel
    assert period_shown_by(panel) == period
    periods = periods_of(panel.times, period)
    assert np.diff(periods).tolist() == [1, 1]
    assert name_of(int(periods[-1]), period) == last


@pytest.mark.parametrize(
    ("moment", "first", "last"),
    [
        (2023, "2023-01", "2023-12"),
        ("2023Q2", "2023-04", "2023-06"),
        (202312, "2023-12", "2023-12"),
        ("2023-02-28", "2023-02", "2023-02"),
    ],
)
def test_a_job_may_spell_a_time_in_any_usual_way(moment, first, last):
    assert [name_of(each, "month") for each in periods_within(moment, "month")] == [first, last]
