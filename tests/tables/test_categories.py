"""Categories, and codes that mean "no value"."""

import numpy as np
import polars as pl
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.tables import read_panel
from esnfed_core.tables.settings import DataSettings, FileSettings

NAN = np.nan


def job(**keys):
    return DataSettings.parse({"time": "t", "target": "y", **keys}, "job")


def sources(folder, cells, workbook=False):
    frame = pl.DataFrame({"t": range(len(cells)), "c": cells, "x": 1.5, "y": 1})
    frame.write_csv(folder / "table.csv")
    frame.write_parquet(folder / "table.parquet")
    if workbook:
        frame.write_excel(folder / "table.xlsx")
    return [frame, *sorted(folder.glob("table.*"))]


@pytest.mark.parametrize(
    ("levels", "cells", "indices"),
    [
        (["energy", "Retail"], [" ENERGY", "retail ", "mining", None, "N/A", "XX"], [0, 1, 2, NAN, NAN, NAN]),
        (["retail", 1], ["ｒｅｔａｉｌ", "retail\0", "１"], [0, 0, 1]),
        ([1, "2"], ["1.0", "2.00", "01", "3", "-9.0"], [0, 1, 0, 2, NAN]),
        ([1, "2", 2.5], [1.0, 2.0, 2.5, -9.0], [0, 1, 2, NAN]),
        (["10.2", "10.20"], ["10.20", "10.2"], [1, 0]),
        (["N", "NA", "None", "other"], ["n", "na", "none", "0", "Other"], [0, 1, 2, 4, 3]),
        ([0, 1], [True, False], [1, 0]),
        ([False, True], ["TRUE", "0"], [1, 0]),
    ],
)
@pytest.mark.parametrize("lenient", [False, True])
def test_levels(tmp_path, levels, cells, indices, lenient):
    data = job(inputs=["x"], categories={"c": levels}, missing={"c": ["xx", -9]})
    assert data.columns == ("x", "c")
    for source in sources(tmp_path, cells * 30, workbook=lenient and 1 in levels):
        panel = read_panel(source, data, lenient=lenient)
        np.testing.assert_array_equal(panel.inputs[:, 1], indices * 30)
        np.testing.assert_array_equal(read_panel(panel.to_frame(data), data).inputs, panel.inputs)


@pytest.mark.parametrize(
    "cells",
    [
        ["1%", "9,999,999", "-999.90", " Unknown", ".A", "._"],
        pl.Series([0.01, 9999999, -999.9]),
        pl.Series([0.01, 9999999, -999.9], dtype=pl.Float32),
    ],
)
def test_codes_are_missing_however_they_are_spelt(tmp_path, cells):
    data = job(inputs=["x"], target="c", missing={"c": [9999999, "-999.9", "unknown"]})
    for source in sources(tmp_path, cells):
        np.testing.assert_allclose(read_panel(source, data).target, [0.01] + [NAN] * (len(cells) - 1), 1e-6)


def test_a_site_maps_its_own_name_for_a_category():
    frame = pl.DataFrame({"t": [1], "Branche": "b", "y": 1})
    file = FileSettings(columns={"sector": "Branche"})
    assert read_panel(frame, job(categories={"sector": ["a", "b"]}), file=file).inputs.tolist() == [[1]]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"categories": {"c": ["a", " A"]}}, "'a' twice"),
        ({"categories": {"c": []}}, "needs levels"),
        ({"categories": ["c"]}, "give each column a list"),
        ({"categories": {"y": ["a"]}}, "named twice"),
        ({"categories": {"c": list(range(2001))}}, "2,001 levels .* limit of 2,000"),
        ({"inputs": [f"x{at}" for at in range(5000)]}, "5,000 inputs .* limit of 1,000"),
        (
            {"inputs": [f"x{at}" for at in range(900)], "categories": {"c": list(range(800))}},
            "2,600 levels and",
        ),
        ({"inputs": ["ratio"], "missing": {"ratios": [0]}}, "Did you mean 'ratio'"),
        ({"period": "monthly"}, "'month'"),
    ],
)
def test_bad_settings_are_named(keys, message):
    with pytest.raises(EsnfedError, match=message):
        job(**keys)


@pytest.mark.parametrize("inputs", [["x"], ["c"]])
@pytest.mark.parametrize("last", [b"8", b"Ada", b"\xff"])
def test_no_record_changes_how_anothers_customer_is_read(tmp_path, inputs, last):
    (path := tmp_path / "table.csv").write_bytes(
        b"t,c,x,y\n1,007,1,1\n2, 7,1,1\n3,,1,1\n4," + last + b",1,1\n"
    )
    assert read_panel(path, job(inputs=inputs), lenient=True, group="c").groups[:3].to_list() == [
        "007",
        "7",
        "",
    ]


def test_one_stray_byte_changes_no_other_cell(tmp_path):
    (path := tmp_path / "table.csv").write_bytes("t,c,y\n1,Süd,1\n".encode() + b"2,\xff,1\n")
    assert read_panel(path, job(categories={"c": ["süd"]}), lenient=True).inputs.tolist() == [[0], [1]]
