"""Exports that could be read without a fault, and wrongly."""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.tables import read_panel
from esnfed_core.tables.settings import DataSettings, FileSettings

FAULTS = Path(__file__).parent / "faults"
PANEL = DataSettings(time="month", entity="account", inputs=("balance", "ratio"), target="default")
SERIES = DataSettings(time="date", target="rate")
MONTH_ENDS = [date(2023, 10, 31), date(2023, 11, 30), date(2023, 12, 31), date(2024, 1, 31)]


@pytest.fixture
def read(tmp_path):
    def read_text(text, job=SERIES, **options):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_panel(tmp_path / "table.csv", job, **options)

    return read_text


def series(*times):
    return "date,rate\n" + "".join(f"{time},{at}\n" for at, time in enumerate(times))


@pytest.mark.parametrize(
    ("name", "job", "message"),
    [
        ("two_tables.csv", SERIES, "line 29: a second table"),
        ("rounded_ids.csv", PANEL, r"line 2, column 'account': '4.00012E\+15' is not an id"),
        ("ddmmyy.csv", PANEL, 'time_format = "%d%m%y"'),
        ("mmyyyy.csv", PANEL, 'time_format = "%m%Y"'),
        ("half_swapped.xlsx", SERIES, "row 2.*15/01/2024.*swaps day and month"),
        ("years_across.csv", SERIES, "run across the columns .2015, 2016.*long form"),
    ],
)
def test_doubtful_files_are_refused(name, job, message):
    with pytest.raises(EsnfedError, match=message):
        read_panel(FAULTS / name, job)


@pytest.mark.parametrize(
    "below",
    ["\nyear,mean\n2025-01,1", "Forecast\ndate,rate\n2025-01,1", "\nForecast,\n\ndate,rate\n2025-01,1"],
)
def test_a_second_table_is_refused(read, below):
    with pytest.raises(EsnfedError, match="second table"):
        read(series("2024-01", "2024-02") + below)
    with pytest.raises(EsnfedError, match="line 5: a second table"):
        read(series(202401, 202402) + "\n2023,1")


@pytest.mark.parametrize(
    "between", ["", "\ndate,rate", "\ufeffdate,rate", "Second half", "Total,1", "Holiday,NA"]
)
def test_one_table_may_have_breaks(read, between):
    assert read(f"{series(98, 99)}{between}\n100,2\n").target.tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", ["Total", "TOTAL:", "Grand Total", "Summe", "All accounts", "Bank total"])
@pytest.mark.parametrize("label", ["", "2"])
def test_dated_totals_are_no_entity(read, name, label):
    text = (FAULTS / "dated_totals.csv").read_text().replace("Total", name).replace(",\n", f",{label}\n")
    panel = read(text, PANEL, classes=(0, 1))
    assert (panel.n_entities, panel.skipped_rows) == (4, 4)
    assert panel.inputs[:, 0].mean() == pytest.approx(1743, abs=0.5)


def test_a_private_run_drops_a_total_by_its_name_alone():
    assert read_panel(FAULTS / "dated_totals.csv", PANEL, lenient=True).n_entities == 4


def test_subtotals_and_averages_go_but_a_company_named_total_stays(read):
    job = DataSettings(time="t", entity="name", target="y")
    text = "name,t,y\nBP,1,10\nEni,1,20\nShell,1,90\n"
    for extra in ("North total,1,30\nSouth total,1,90\nTotal,1,120", "Average,1,40"):
        assert read(text + extra, job).entities.to_list() == ["BP", "Eni", "Shell"]
    assert read(text + "Total,1,55\nTotal Gabon,1,3\nAll Nippon,1,7", job).n_entities == 6


def test_a_wide_files_column_of_totals_is_no_entity(read):
    job = DataSettings(time="t", entity="name", target="y", wide=True)
    assert read("t,A,B,Total\n1,1,2,3\n2,4,5,9\n", job).entities.to_list() == ["A", "B"]
    assert read("t,A,B,Total\n1,1,2,7\n2,4,5,9\n", job).n_entities == 3


@pytest.mark.parametrize("cell", ["4E+15", '"4,00012E+11"', "4.00012e15", " 4.1E+015 "])
def test_rounded_ids_are_refused_however_they_are_spelt(read, cell):
    job = DataSettings(entity="id", target="y")
    assert read("id,y\n12345E108,1\n1e+05,1\n4E15,1\n", job).n_entities == 3
    with pytest.raises(EsnfedError, match=r"line 3.*is not an id"):
        read(f"id,y\n7,1\n{cell},1\n", job)


def test_a_workbook_keeps_fifteen_digits_of_an_id(tmp_path):
    job, path = DataSettings(entity="id", target="y"), tmp_path / "book.xlsx"
    pl.DataFrame({"id": [10**15 - 1], "y": 1}).write_excel(path)
    assert read_panel(path, job).entities.to_list() == ["9" * 15]
    pl.DataFrame({"id": [7, 10**15], "y": 1}).write_excel(path)
    with pytest.raises(EsnfedError, match=r"row 3.*is not an id"):
        read_panel(path, job)


@pytest.mark.parametrize("form", ["%d%m%y", "%m%d%y", "%m%Y", "%m%y", "%d%m%Y", "%m%d%Y"])
@pytest.mark.parametrize("year", [1999, 2023])
def test_dates_in_digits_need_their_format(read, form, year):
    days = [date(year, 11, 1), date(year, 12, 1), date(year + 1, 1, 1), date(year + 1, 2, 1)]
    text = series(*(day.strftime(form) for day in days))
    with pytest.raises(EsnfedError, match="time_format"):
        read(text)
    file = FileSettings(time_format=form)
    numbers = pl.read_csv(text.encode())
    for panel in (
        read(text, file=file),
        read(text, file=file, lenient=True),
        read_panel(numbers, SERIES, file=file),
    ):
        assert panel.times.to_list() == days


@pytest.mark.parametrize(
    "times",
    [range(101, 400), range(40101, 40400), (40117, 40147, 40178), range(201001, 201013), range(1990, 2025)],
)
def test_counters_serial_dates_and_months_are_not_taken_for_them(read, times):
    assert read(series(*times)).times.to_list() == list(times)


@pytest.mark.parametrize("form", ["%d%m", "ddmmyy", "%Y%Y", "%Q"])
def test_a_format_must_give_the_year(form):
    with pytest.raises(EsnfedError, match="not a date with a year"):
        FileSettings.parse({"time_format": form}, "policy")


def test_a_stated_format_may_have_a_clock_and_a_zone(read):
    panel = read(series("2024|031|13h +0100"), file=FileSettings(time_format="%Y|%j|%Hh %z"))
    assert panel.times.to_list() == [datetime(2024, 1, 31, 12, tzinfo=UTC)]


@pytest.mark.parametrize("form", ["%b %d", "%b-%d", "%a %B %d"])
@pytest.mark.parametrize(
    ("first", "n"), [(date(2023, 1, 1), 365), (date(2023, 12, 20), 30), (date(2023, 1, 12), 7)]
)
def test_days_with_no_year_are_refused(read, form, first, n):
    days = (first + timedelta(at) for at in range(n))
    with pytest.raises(EsnfedError, match="no year"):
        read(series(*(day.strftime(form) for day in days if day.weekday() < 5)))


@pytest.mark.parametrize(
    "cells", [["Dec-21", "Dec-22", "Dec-23"], ["Nov-23", "Dec-23", "Mar-24"], ["Dec-23", "Jan-24", "Nov-23"]]
)
def test_months_of_short_years_are_read(read, cells):
    assert set(read(series(*cells)).times) == {datetime.strptime(cell, "%b-%y").date() for cell in cells}


def test_a_day_of_one_digit_is_no_year(read):
    with pytest.raises(EsnfedError, match="'Jan 5' is not a date"):
        read(series("Jan 5", "Jan 2024", "Feb 2024"))


@pytest.mark.parametrize("name", ["sas_datetime.csv", "oracle_timestamp.csv", "offset_time.parquet"])
def test_timestamps_of_databases(name):
    panel = read_panel(FAULTS / name, PANEL)
    assert panel.times.to_list() == [datetime(day.year, day.month, day.day) for day in MONTH_ENDS] * 4


@pytest.mark.parametrize(
    "cell",
    [
        "31OCT23:13:05:07.250",
        "31-OCT-23 01.05.07.250000000 PM",
        "2023-10-31-13.05.07.250000",
        "Oct 31 2023  1:05:07:250PM",
        "2023-10-31 13:05:07.2500000",
        "31.10.2023 13.05.07.25",
    ],
)
def test_other_databases_timestamps(read, cell):
    assert read(series(cell)).times.to_list() == [datetime(2023, 10, 31, 13, 5, 7, 250_000)]


def test_a_missing_value_of_sas():
    assert np.isnan(read_panel(FAULTS / "sas_missing.csv", PANEL, lenient=True).inputs).sum() >= 1
    assert read_panel(FAULTS / "sas_missing.csv", PANEL).n_rows == 16


def test_duplicates_may_be_dropped_only_where_they_agree(read):
    text, file = series(1, 2) + "1,0\n1,0.0\n", FileSettings(drop_duplicates=True)
    with pytest.raises(EsnfedError, match="drop_duplicates = true"):
        read(text)
    panel = read(text, file=file)
    assert (panel.target.tolist(), panel.skipped_rows) == ([0, 1], 2)
    with pytest.raises(EsnfedError, match="line 3 and line 6"):
        read(text + "2,5\n", file=file)


@pytest.mark.parametrize("lenient", [False, True])
def test_inch_marks_in_an_unused_column_lose_no_row(read, lenient):
    assert read('date,rate,note\n1,1,5" disk\n2,2,x\n3,3,5" disk\n4,4,x\n', lenient=lenient).n_rows == 4
