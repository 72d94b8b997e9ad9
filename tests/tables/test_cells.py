"""Numbers, times and labels as people write them."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.tables import read_panel
from esnfed_core.tables.settings import DataSettings


@pytest.fixture
def read(tmp_path):
    def read_cells(time=None, y=None, separator=",", classes=None, lenient=False, **hints):
        n = len(time or y)
        frame = pl.DataFrame({"t": time or range(n), "x": 0, "y": y or range(n)})
        frame.write_csv(tmp_path / "cells.csv", separator=separator)
        job = DataSettings(time="t", inputs=("x",), target="y", **hints)
        return read_panel(tmp_path / "cells.csv", job, classes=classes, lenient=lenient)

    return read_cells


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "12,34,567", "1'000", "1,000", "1e-3"], [1234.5, 1234567, 1000, 1000, 0.001]),
        (["1.234,5", "1\u00a0234,5", "1.000", "1,5E3"], [1234.5, 1234.5, 1000, 1500]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1.250", "1.250.000"], [1250, 1250000]),
        (["(1.5)", "1.5-", "−1.5", " +1.5 ", ".5"], [-1.5, -1.5, -1.5, 1.5, 0.5]),
        (["$1,200.50", "-$3", "($4)", "5"], [1200.5, -3, -4, 5]),
        (["1.5%", "-50 %", "0"], [0.015, -0.5, 0]),
        (["TRUE", "no"], [1, 0]),
        (["1", "NA", "n/a", "ND", ".", "NULL", "#DIV/0!", "#N/A N/A", " ", "-"], [1] + [np.nan] * 9),
        (["1", "NaN", "nan", " NAN ", "-nan"], [1] + [np.nan] * 4),
    ],
)
@pytest.mark.parametrize("separator", ",;")
def test_numbers(read, cells, numbers, separator):
    np.testing.assert_array_equal(read(y=cells, separator=separator).target, numbers)


@pytest.mark.parametrize(
    "cell", ["1.7x", "1,5", "1,23,4", "1 2", "(-1)", "$", "1.5¹", "####", "-inf", "1e999"]
)
def test_what_is_not_a_number_is_named(read, cell):
    with pytest.raises(EsnfedError, match="line 4, column 'y'"):
        read(y=["1.5", "2.5", cell])
    np.testing.assert_array_equal(read(y=["1.5", "2.5", cell], lenient=True).target, [1.5, 2.5, np.nan])


@pytest.mark.parametrize("cells", [["1.5%", "1.5"], ["$1.5", "€1.5"]])
def test_mixed_units_are_refused(read, cells):
    with pytest.raises(EsnfedError, match=r"line 3.*another unit"):
        read(y=cells)


@pytest.mark.parametrize(("cell", "separator"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_a_doubtful_mark_needs_the_hint(read, cell, separator):
    with pytest.raises(EsnfedError, match=r"line 3.*Set decimal"):
        read(y=["7", cell], separator=separator)
    values = {read(y=["7", cell], separator=separator, decimal=mark).target[1] for mark in ".,"}
    assert values == {1.234, 1234}


@pytest.mark.parametrize(
    ("cell", "time"),
    [
        *[
            (cell, date(2024, 1, 31))
            for cell in [
                "2024-01-31",
                "2024/1/31",
                "31/01/2024",
                "1/31/24",
                "31.01.24",
                "31-Jan-24",
                "31JAN2024",
                "Jan 31, 2024",
                "Wednesday, 31st January 2024",
                "31. Januar 2024",
                "2024年1月31日",
            ]
        ],
        *[
            (cell, date(2024, 10, 1))
            for cell in [
                "2024-10",
                "10/2024",
                "Oct-24",
                "2024M10",
                "2024Oct",
                "2024Q4",
                "Q4 2024",
                "4Q24",
                "01.10.2024",
            ]
        ],
        ("02-Jan-63", date(1963, 1, 2)),
        ("2024-W05", date(2024, 1, 29)),
        ("2024-01-31T13:05", datetime(2024, 1, 31, 13, 5)),
        ("2024-01-31 13:05:07.25", datetime(2024, 1, 31, 13, 5, 7, 250_000)),
        ("1/31/2024 12:05 AM", datetime(2024, 1, 31, 0, 5)),
        ("2024-01-31T13:05:00Z", datetime(2024, 1, 31, 13, 5, tzinfo=UTC)),
        ("2024-01-31 13:05:00-05:30", datetime(2024, 1, 31, 18, 35, tzinfo=UTC)),
        ("20240131", 20240131),
        ("-3.0", -3),
    ],
)
def test_times(read, cell, time):
    assert read(time=[cell]).times.to_list() == [time]
    frame = pl.DataFrame({"t": [cell], "y": [1]})
    assert read_panel(frame, DataSettings(time="t", target="y")).times.to_list() == [time]


def test_the_hour_that_repeats_in_autumn_is_ordered_by_its_zone(read):
    assert read(time=["2024-10-27 02:15:00+01:00", "2024-10-27 02:30:00+02:00"]).target.tolist() == [1, 0]
    index = pd.date_range("2024-10-27 01:00", periods=3, freq="h", tz="Europe/Paris", name="t")
    panel = read_panel(pd.DataFrame({"y": [1, 2, 3]}, index), DataSettings(time="t", target="y"))
    assert [time.isoformat() for time in panel.times] == [time.isoformat() for time in index]


def test_one_date_settles_the_order_of_all(read):
    assert read(time=["01/02/2024", "13/02/2024"]).times[0] == date(2024, 2, 1)
    assert read(time=["01/02/2024", "02/13/2024"]).times[0] == date(2024, 1, 2)
    assert read(time=["01/02/2024"], day_first=False).times[0] == date(2024, 1, 2)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/01/2024", "14/01/2024", "01/15/2024"], "line 4"),
        (["24-01-12", "24-01-16", "24-02-01"], "year could be first or last"),
        (["2024-01-12", "2024-01-15", "45307"], "line 4"),
        (["2024-01-12", "soon", "2024-01-16"], "line 3"),
        (["2024-01-12 10:00Z", "2024-01-12 11:00Z", "2024-01-12 12:00"], "line 4"),
        (["1", "2", "2.5"], "line 4"),
    ],
)
def test_times_that_do_not_fit_are_refused(read, cells, message):
    with pytest.raises(EsnfedError, match=message):
        read(time=cells)


@pytest.mark.parametrize(
    ("classes", "cells", "indices"),
    [
        ([0, 1], ["1", "1.0", "0", "TRUE", "false", "NA", "NaN"], [1, 1, 0, 1, 0, np.nan, np.nan]),
        ([5, 2], [2, 5.0], [1, 0]),
        (["1", "2"], [2.0, 1.0], [1, 0]),
        (["Good", "Bad"], [" bad", "GOOD ", None], [1, 0, np.nan]),
        (["false", "true"], [True, False], [1, 0]),
        (["01", "1", "None"], ["1", "01", "none"], [1, 0, 2]),
    ],
)
@pytest.mark.parametrize("copies", [1, 60])
def test_labels(read, classes, cells, indices, copies):
    cells = pl.Series(cells * copies, strict=False).to_list()
    np.testing.assert_array_equal(read(y=cells, classes=classes).target, indices * copies)


@pytest.mark.parametrize("cell", ["2", "0.5", "maybe", "inf"])
def test_an_unknown_label_is_named(read, cell):
    with pytest.raises(EsnfedError, match=rf"(?i)line 3, column 'y': '{cell}.*classes \[0, 1\]"):
        read(y=["1", cell], classes=[0, 1])
    np.testing.assert_array_equal(read(y=["1", cell], classes=[0, 1], lenient=True).target, [1, np.nan])


def test_a_lenient_read_learns_no_format_from_the_records(read):
    for cells in (["01/02/2024"], ["01/02/2024", "13/02/2024"]):
        with pytest.raises(EsnfedError, match="day_first"):
            read(time=cells, lenient=True)
    with pytest.raises(EsnfedError, match="decimal"):
        read(y=["1,5"], separator=";", lenient=True)
    np.testing.assert_array_equal(read(y=["1,234", "1,5"], lenient=True).target, [1234, np.nan])
    assert read(time=["2024-01-12", "2024-01-13", "01/02/2024"], lenient=True).n_rows == 2


@pytest.mark.parametrize(
    "cells",
    [["112025", "122025", "012026"], ["31012025", "01022025"], ["12312025", "01012026"], [122025, 12026]],
)
def test_digits_with_the_year_last_are_refused_rather_than_missorted(read, cells):
    with pytest.raises(EsnfedError, match=r"line 2, column 't'.* year last"):
        read(time=cells)


@pytest.mark.parametrize(
    "cells",
    [[20191231, 20200101], [201912, 202001], [1999, 2000], [12025, 22025], [11999, 12000], [12026, 21000]],
)
def test_whole_numbers_that_sort_are_read(read, cells):
    assert read(time=cells[::-1]).times.to_list() == cells


def test_a_column_of_text_is_named_as_one(read):
    with pytest.raises(EsnfedError, match="No cell of this column can be read"):
        read(y=["North", "South"])


@pytest.mark.parametrize(("wide", "words"), [(False, r"'t', nor 'id', 'y'\. "), (True, r"'t'\. ")])
def test_every_column_that_the_file_must_have_is_named_at_once(wide, words):
    with pytest.raises(EsnfedError, match=f"has no column {words}"):
        read_panel(pl.DataFrame({"Acme": [1.0]}), DataSettings(time="t", entity="id", target="y", wide=wide))
