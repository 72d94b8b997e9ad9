"""Files in the forms that data providers and spreadsheets export."""

import csv
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from esnfed_core.errors import EsnfedError
from esnfed_core.tables import read_panel, write_csv
from esnfed_core.tables.settings import DataSettings, FileSettings

INPUTS = Path(__file__).parent / "inputs"
TIME_COLUMNS = {
    "excel_german": "Datum",
    "fred_new": "observation_date",
    "fred_old": "DATE",
    "month_names": "Date",
    "newest_first": "Date",
    "semicolons": "",
    "terminal_export": "Date",
    "title_rows": "Time Period",
}
JOB = DataSettings(time="day", entity="name", inputs=("x",), target="y")
CLEAN = 'day,name,x,y\n2024-01-12,007,1.5,1\n2024-01-16,007,-2.25,2\n2024-01-12,"Süd, SA",1200,3\n'
ROWS = [
    ("007", date(2024, 1, 12), 1.5, 1.0),
    ("007", date(2024, 1, 16), -2.25, 2.0),
    ("Süd, SA", date(2024, 1, 12), 1200.0, 3.0),
]
SEMICOLONS = CLEAN.replace(",", ";").replace("; ", ", ")
SAVED_AS = {
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "unicode text": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "decomposed accents": CLEAN.replace("ü", "u\u0308").encode(),
    "bars": SEMICOLONS.replace(";", "|").encode(),
    "decimal commas": SEMICOLONS.replace(".", ",").replace("1200", "1.200").encode(),
    "padding": SEMICOLONS.replace(";", ", ").replace("\n", " \n").encode(),
    "title": f'sep=,\nExposures, "by name"\n\nday,2024-01-19\n{CLEAN}'.encode(),
    "units": CLEAN.replace("y\n", "y\n,,EUR m,%\n", 1).encode(),
    "footer": f"{CLEAN}\nTotal,,1199.25,6\n,,,\nSource: risk system 2024\n".encode(),
    "two exports joined": CLEAN.replace("2\n", "2\nday,name,x,y\n").encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("y,\n", "y\n").encode(),
    "inch marks": CLEAN.replace("\n", ',5" disk\n').replace('y,5" disk', "y,note").encode(),
    "symbols": CLEAN.replace("\n", ",✅✅\n").replace("y,✅✅", "y,done").encode(),
    "a byte of no encoding": CLEAN.replace("\n", ",\x81\n").encode("latin-1"),
    "capitals": CLEAN.replace("day,name,x", " Day ,NAME,X").encode(),
}


def rows_of(source, job=JOB, **options):
    return read_panel(source, job, **options).to_frame(job).rows()


def saved(folder, content):
    path = folder / "[data] *.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(("name", "time"), TIME_COLUMNS.items())
def test_providers_exports_give_the_same_series(name, time):
    panel = read_panel(INPUTS / f"{name}.csv", DataSettings(time=time, target="SPREAD"))
    assert panel.target.tolist() == [1.5, 1.7, 1.6, 2.0]
    assert panel.times.to_list() == [date(2024, 1, day) for day in (12, 16, 17, 18)]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ambiguous_dates", "day and month could be either way round.*day_first"),
        ("duplicate_date", "line 3 and line 4.*2024-01-16"),
        ("text_in_numbers", "line 3, column 'SPREAD': '1.7x'"),
    ],
)
def test_doubtful_exports_are_refused(name, message):
    with pytest.raises(EsnfedError, match=f"refuse_{name}.csv.*{message}"):
        read_panel(INPUTS / f"refuse_{name}.csv", DataSettings(time="Date", target="SPREAD"))


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, form):
    assert rows_of(saved(tmp_path, SAVED_AS[form])) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "cp1250", "utf-16"])
def test_ids_that_differ_by_an_accent_stay_apart(tmp_path, encoding):
    content = "day,name,x,y\n1,Müller,1,1\n2,Möller,2,2\n".encode(encoding)
    assert read_panel(saved(tmp_path, content), JOB).entities.to_list() == ["Möller", "Müller"]


@pytest.mark.parametrize(
    ("last", "outcome"),
    [
        ("2024-01-12,Süd,N/A,1", None),
        ("Total,,5,5", None),
        ("2024-01-12,z,1.7x,1", "line 30003, column 'x': '1.7x'"),
        ("2024-01-12,z,nan,1", None),
        ("2024-01-12,z,inf,1", "line 30003, column 'x': 'inf' is not a finite"),
        ("2024-01-12,z,1,234.5,1", "line 30003 has more cells"),
        ('2024-01-12,"z,1,1', "line 30003 has a stray quote"),
        ("2024-02-30,z,1,1", "line 30003, column 'day'"),
        ("12-01-24,z,1,1", "line 30003, column 'day'.*ambiguous"),
    ],
)
def test_a_row_far_down_is_judged_like_the_first(tmp_path, last, outcome):
    body = "".join(f"2024-01-12,{name},1.5,1\n" for name in range(29_999))
    path = saved(tmp_path, f'day,name,x,y\n2024-01-12,"two\nlines",1.5,1\n{body}{last}\n'.encode("cp1252"))
    if outcome is None:
        assert np.nansum(read_panel(path, JOB).inputs) == 45_000
    else:
        with pytest.raises(EsnfedError, match=f"(?i){outcome}"):
            read_panel(path, JOB)


def test_a_total_is_left_out_of_a_file_without_times(tmp_path):
    job = DataSettings(target="y")
    assert rows_of(saved(tmp_path, "desk,y\na,1\nb,2\nTotal,3\n"), job) == [(1,), (2,)]
    assert rows_of(saved(tmp_path, "name,y\nTotal,1\nTotal,2\n"), job) == [(1,), (2,)]


def test_a_site_maps_its_own_names_and_overrides_hints(tmp_path):
    path = saved(tmp_path, "Tag;Kunde;y;x\n01/02/2024;a;1.200;3\n")
    file = FileSettings(
        columns={"day": "Tag", "name": "Kunde", "x": "y", "y": "x"}, day_first=True, decimal=","
    )
    job = JOB.model_copy(update={"day_first": False})
    assert rows_of(path, job, file=file) == [("a", date(2024, 2, 1), 1200, 3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01\x02", "not a table"),
        (b"PAR1 and no more", "damaged"),
        (b"PK\x03\x04 and no more", "cannot be opened as a workbook"),
        (b"day,name,x,y\n", "no rows"),
        (b"days,name,x,y\n1,a,1,1\n", "no column 'day'.*Did you mean 'days'"),
        (b"day,name,x,y,x\n1,a,1,1,2\n", "columns 3 and 5 are both named 'x'"),
        (b"day,name,x,y\n1,a,,1\n", "column 'x' has no values"),
        (b"day,name,x,y\n1,a,1,1\n2,,1,1\n", "line 3, column 'name': a blank is not an id"),
        (b"day,name,x,y\n1,#N/A,1,1\n", "line 2, column 'name': '#N/A' is not an id"),
        (b"day,name,x,y\n1,a,1,1\n,a,1,1\n", "line 3, column 'day': a blank"),
        (b"day,name,x,y,\n1,a,1,1,\n2,a,1,200,1,\n3,a,1,1,\n", "line 3 has more cells"),
    ],
)
def test_broken_files_are_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(EsnfedError, match=message):
        read_panel(saved(tmp_path, content), JOB)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(EsnfedError, match=r"Cannot read .*absent\.csv"):
        read_panel(tmp_path / "absent.csv", JOB)
    with pytest.raises(EsnfedError, match="folder with no Parquet parts"):
        read_panel(tmp_path, JOB)


def test_a_wide_file_has_one_entity_per_column(tmp_path):
    job = DataSettings(time="day", entity="name", target="y", wide=True)
    path = saved(tmp_path, "day,Beta,007,\n2024-01-16,1,2,\n2024-01-12,,3,\nTotal,1,5,\n")
    expected = [("007", date(2024, 1, 12), 3), ("007", date(2024, 1, 16), 2), ("Beta", date(2024, 1, 16), 1)]
    assert rows_of(path, job) == expected
    assert rows_of(read_panel(path, job).to_frame(job), job) == expected
    with pytest.raises(EsnfedError, match="line 3, column 'B': 'x'"):
        read_panel(saved(tmp_path, "day,A,B\n1,1,1\n2,2,x\n"), job)
    with pytest.raises(EsnfedError, match="wide = true"):
        read_panel(path, job.model_copy(update={"wide": None}))


def test_a_wide_header_may_be_very_long(tmp_path):
    names = [f"{'counterparty ' * 80}{number}" for number in range(400)]
    path = saved(tmp_path, f"Exposures\nday,{','.join(names)}\n1{',2.5' * 400}\n")
    panel = read_panel(path, DataSettings(time="day", entity="name", target="y", wide=True))
    assert (panel.entities.to_list(), panel.target.sum()) == (sorted(names), 1000)


def test_timestamps_in_a_long_file_with_a_footer(tmp_path):
    times = pl.datetime_range(datetime(2024, 1, 1), datetime(2024, 1, 2), "1m", eager=True)
    content = pl.DataFrame({"t": times, "y": 1}).write_csv()
    job = DataSettings(time="t", target="y")
    assert read_panel(saved(tmp_path, f"{content}Total,1441\n"), job).times.equals(times)
    assert read_panel(saved(tmp_path, f"{content}3 Jan 2024,1\n"), job).times[-1] == datetime(2024, 1, 3)


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number + 2, 1, row)
    return path


def test_a_workbook_keeps_every_digit_and_finds_its_sheet(tmp_path):
    rows = [["Exposures"], ["name", "day", "x", "y"], [7, date(2024, 1, 12), 1e-13 / 3, "N/A"]]
    rows += [["007", datetime(2024, 1, 16), "1.5", 1 / 3]]
    path = write_workbook(tmp_path / "book.xlsx", {"Notes": [["Read me"]], "Empty": [], "Data": rows})
    first, second = rows_of(path)
    assert first == ("7", date(2024, 1, 12), pytest.approx(1e-13 / 3, rel=1e-15, abs=0), None)
    assert second == ("007", date(2024, 1, 16), 1.5, 1 / 3)


def test_the_decimal_mark_is_for_a_workbooks_text_and_not_its_numbers(tmp_path):
    job = DataSettings(target="y")
    path = write_workbook(
        tmp_path / "book.xlsx", {"Data": [["y"], [1.234], ["1.234"], ["1,5"], ["2,5"], [2]]}
    )
    assert read_panel(path, job, file=FileSettings(decimal=",")).target.tolist() == [1.234, 1234, 1.5, 2.5, 2]
    with pytest.raises(EsnfedError, match="row 4"):
        read_panel(path, job)


def test_a_workbook_is_refused_where_it_is_doubtful(tmp_path):
    header = ["name", "day", "x", "y"]
    sheets = {"Old": [header, ["a", 1, date(2024, 5, 1), 1]], "New": [header, ["a", 1, 1.5, 1]]}
    path = write_workbook(tmp_path / "book.xlsx", sheets)
    assert rows_of(path, file=FileSettings(sheet="New")) == [("a", 1, 1.5, 1)]
    for sheet, message in [(None, "several sheets"), ("Odd", "no sheet 'Odd'"), ("Old", "row 4, column 'x'")]:
        with pytest.raises(EsnfedError, match=message):
            read_panel(path, JOB, file=FileSettings(sheet=sheet))


def test_parquet_and_data_frames_read_like_csv(tmp_path):
    frame = pl.DataFrame(ROWS, schema=["name", "day", "x", "y"], orient="row").reverse()
    frame.cast({"name": pl.Categorical, "x": pl.Decimal(10, 2)}).write_parquet(tmp_path / "data")
    assert rows_of(tmp_path / "data") == rows_of(frame) == ROWS
    assert rows_of(pd.DataFrame(frame.to_dict(as_series=False)).set_index(["name", "day"])) == ROWS


def test_nan_is_missing_in_every_source(tmp_path):
    columns = {"day": [1, 2], "name": [7.0, 7.0], "x": [1, np.nan], "y": [1, 2]}
    frame = pl.DataFrame(columns, strict=False)
    frame.write_parquet(tmp_path / "data.parquet")
    frame.cast({"name": int}).write_csv(tmp_path / "data.csv")
    for source in (pd.DataFrame(columns), pd.DataFrame(columns).convert_dtypes(), frame, *tmp_path.iterdir()):
        assert rows_of(source) == [("7", 1, 1, 1), ("7", 2, None, 2)]


def test_infinity_is_refused_until_it_is_listed_as_missing():
    frame = pl.DataFrame({"day": [1, 2, 3], "name": "a", "x": [1.0, np.inf, -np.inf], "y": 1})
    with pytest.raises(EsnfedError, match=r"row 1 .*column 'x': 'inf'.*data.missing"):
        read_panel(frame, JOB)
    listed = JOB.model_copy(update={"missing": {"x": ("inf", "-inf")}})
    np.testing.assert_array_equal(read_panel(frame, listed).inputs[:, 0], [1, np.nan, np.nan])


def test_ids_that_a_float_has_rounded_are_refused():
    frame = pd.DataFrame({"day": [1, 2], "name": [float(2**60), float(2**60 + 1)], "x": 1, "y": 1})
    with pytest.raises(EsnfedError, match="as text if it is a long number"):
        read_panel(frame, JOB)


def test_written_text_is_never_a_formula(tmp_path):
    cells = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\tx", " =1", "-12", "plain"]
    write_csv(pl.DataFrame({"=name": cells, "value": -1.5}), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "value"]
    assert rows == [[f"'{cell}", "-1.5"] for cell in cells[:-2]] + [["-12", "-1.5"], ["plain", "-1.5"]]
