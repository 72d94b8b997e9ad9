"""In a private run, no record decides whether a file can be read, or how another record is read."""

import numpy as np
import polars as pl
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.tables import read_panel
from esnfed_core.tables.settings import DataSettings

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
