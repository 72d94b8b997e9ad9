"""In a private run, no record decides whether a file can be read, or how another record is read."""

import numpy as np
import polars as pl
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.tables import read_panel
from esnfed_core.tables.settings import DataSettings, FileSettings

DATA = DataSettings(entity="name", inputs=("pay",), target="y")
PEOPLE = pl.DataFrame({"name": ["Ada", "Bob"], "pay": [5200, 3100], "y": [1, 0]})


def read(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    return read_panel(tmp_path / "table.csv", DATA, classes=(0, 1), lenient=True)


@pytest.mark.parametrize("write", [pl.DataFrame.write_csv, pl.DataFrame.write_excel])
def test_a_record_cannot_be_found_by_naming_its_cells_as_columns(tmp_path, write):
    write(PEOPLE, path := tmp_path / "table.xlsx")
    assert read_panel(path, DATA, lenient=True).n_rows == 2
    for guess in ("5200", "5201"):
        with pytest.raises(EsnfedError, match="header on the first line"):
            read_panel(path, DataSettings(inputs=(guess,), target="Ada"), lenient=True)


def test_nor_can_the_first_record_of_a_file_without_a_header(tmp_path):
    (path := tmp_path / "table.csv").write_text("17,5200\n18,3100\n")
    assert read_panel(path, DataSettings(inputs=("column 1",), target="column 2"), lenient=True).n_rows == 2
    with pytest.raises(EsnfedError, match="no column"):
        read_panel(path, DataSettings(inputs=("17",), target="5200"), lenient=True)


def test_one_bad_label_changes_no_other(tmp_path):
    good, bad = (read(tmp_path, f"name,pay,y\nAda,1,1e0\nBob,1,1.0\nCy,1,{last}\n") for last in "0x")
    np.testing.assert_array_equal(good.target[:2], bad.target[:2])
    assert good.target[1] == 1


@pytest.mark.parametrize("after", ["", "Zoe,1,1\n", "Total,2,1\n"])
def test_whether_a_row_is_a_total_depends_on_that_row_alone(tmp_path, after):
    names = read(tmp_path, f"name,pay,y\nAda,1,1\nMax Li,1,0\n{after}").entities
    assert set(names) - {"Zoe"} == {"Ada", "Max Li"}


def test_one_date_in_a_sparse_column_does_not_fail_the_read():
    table = PEOPLE.with_columns(died=pl.Series(["01/02/2024", None]))
    assert read_panel(table, DATA.model_copy(update={"time": "died"}), lenient=True).n_rows == 0


def others_rows(tmp_path, lines, data, header="name,t,pay,y"):
    """All that is read of everyone but Zoe."""
    (path := tmp_path / "table.csv").write_text("\n".join([header, *lines, ""]), encoding="utf-8")
    panel = read_panel(path, data, classes=(0, 1), lenient=True)
    return panel.to_frame(data).filter(pl.col("name") != "Zoe").rows()


TIMED = DATA.model_copy(update={"time": "t"})
ODD_TIMES = [
    *("x", "5 Jan 2024", "²", "50 ①", "0000-01-01", "-0001-01-01", "+12345-01-01", "0000-01-01 00:00:00"),
    *("2024-01-01 23:59:60", "2024-01-05 1:2:3", "0001-01-01T00:00:00+23:00", str(-(2**63)), "0" * 20 + "7"),
]


@pytest.mark.parametrize("usual", ["3", "2024-01-11", "2024-01-11 10:00:00", "2024-01-11T10:00:00Z"])
def test_an_odd_time_fails_no_read_and_changes_no_other(tmp_path, usual):
    lines = [f"{number},{usual},1,0" for number in range(1100)]
    data = TIMED.model_copy(update={"day_first": True})

    def kept(more):
        (path := tmp_path / "table.csv").write_text("\n".join(["name,t,pay,y", *lines, *more]), "utf-8")
        return set(read_panel(path, data, classes=(0, 1), lenient=True).entities) - {"Zoe"}

    for odd in ODD_TIMES:
        assert kept([f"Ada,{odd},1,0"]) == kept([f"Ada,{odd},1,0", "Zoe,6 Jan 2024,1,0"]), odd


@pytest.mark.parametrize(
    ("twice", "line"),
    [({"time": "NAME"}, "007,1,1,1"), ({"time": "PAY"}, "7,1,1e1,1"), ({"inputs": ("Y",)}, "7,1,1,1e0")],
)
def test_a_column_in_two_roles_is_read_alike_whatever_another_record_holds(tmp_path, twice, line):
    data, lines = TIMED.model_copy(update=twice), [line, "8,1,1,1"]
    assert others_rows(tmp_path, lines, data) == others_rows(tmp_path, [*lines, "Zoe,x,x,x"], data)


@pytest.mark.parametrize("zoe", ["Zoe,1,1,1,a note", "Zoe,1,1,1,too,long"])
def test_one_record_does_not_decide_whether_an_unnamed_column_exists(tmp_path, zoe):
    plain, noted = [f"{number},1,1,0," for number in range(250)], ["Ada,1,5,1,a note"]
    for lines in (plain + noted, noted + plain):
        alone, joined = (
            others_rows(tmp_path, each, TIMED, "name,t,pay,y,") for each in (lines, [zoe, *lines])
        )
        assert alone == joined
        assert ("Ada", 1, 5, 1) in alone


@pytest.mark.parametrize("never", ["0000-01-01", "0001-01-01"])
def test_a_year_of_zeros_is_no_time(tmp_path, never):
    rows = others_rows(tmp_path, ["Ada,2024-01-11,1,0", f"Bob,{never},1,0"], TIMED)
    assert [name for name, *_ in rows] == ["Ada"]


def test_the_customer_column_is_the_files_own_whatever_a_job_calls_others():
    """The job's "id" is this file's account, and the file's own "id" is its customer."""
    table = PEOPLE.rename({"name": "account"}).with_columns(id=pl.lit("one owner"))
    data, file = DATA.model_copy(update={"entity": "id"}), FileSettings(columns={"id": "account"})
    assert read_panel(table, data, file=file, lenient=True, group="id").groups.to_list() == ["one owner"] * 2
    with pytest.raises(EsnfedError, match="no column 'id'"):
        read_panel(table.drop("id"), data, file=file, lenient=True, group="id")
