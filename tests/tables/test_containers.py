"""Archives, folders of Parquet, other programs' files, and files that would end the process."""

import gzip
import io
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from esnfed_core.errors import EsnfedError
from esnfed_core.tables import read_panel, reading
from esnfed_core.tables.settings import DataSettings

FAULTS = Path(__file__).parent / "faults"
PANEL = DataSettings(time="month", entity="account", inputs=("balance", "ratio"), target="default")
CSV = gzip.decompress((FAULTS / "panel.csv.gz").read_bytes())
FRAME = pl.read_csv(CSV, try_parse_dates=True).sort("account", "month")


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def read(folder, content):
    (folder / "data").write_bytes(content)
    return read_panel(folder / "data", PANEL)


def assert_whole(panel):
    assert panel.to_frame(PANEL).rows() == FRAME.rows()


@pytest.mark.parametrize(
    "name", ["panel.csv.gz", "unused_binary.parquet", "unused_offset_time.parquet", "unused_interval.parquet"]
)
def test_ordinary_forms_are_read(name):
    assert_whole(read_panel(FAULTS / name, PANEL))


@pytest.mark.parametrize(
    "write", [pl.DataFrame.write_csv, pl.DataFrame.write_parquet, pl.DataFrame.write_excel]
)
def test_a_zip_of_one_table(tmp_path, write):
    write(FRAME, table := io.BytesIO())
    assert_whole(read(tmp_path, zipped({"a/": "", "a/table": table.getvalue(), "__MACOSX/a/._table": "?"})))


def test_a_fault_in_an_archive_is_placed(tmp_path):
    with pytest.raises(EsnfedError, match="line 18, column 'ratio'"):
        read(tmp_path, gzip.compress(CSV + b"A9,2024-01-31,1,x,0\n"))


@pytest.mark.parametrize("key", ["month", "account"])
def test_a_folder_of_parquet_parts(tmp_path, key):
    folder = tmp_path / "ratio=1"
    for (value,), part in FRAME.group_by(key):
        (folder / f"{key}={value}").mkdir(parents=True)
        part.drop(key).reverse().write_parquet(folder / f"{key}={value}" / "part-0")
    (folder / "_SUCCESS").touch()
    (folder / ".part-0.crc").touch()
    assert_whole(read_panel(folder, PANEL))


def test_parts_may_differ_in_order_and_type_but_not_in_columns(tmp_path):
    FRAME[:9].write_parquet(tmp_path / "a.parquet")
    FRAME[9:].select(FRAME.columns[::-1]).cast({"default": pl.Int8}).write_parquet(tmp_path / "b.parquet")
    assert_whole(read_panel(tmp_path, PANEL))
    FRAME[1].with_columns(ratio=0.0).write_parquet(tmp_path / "c.parquet")
    with pytest.raises(EsnfedError, match=r"row 2 of a\.parquet and row 1 of c\.parquet"):
        read_panel(tmp_path, PANEL)
    FRAME.drop("ratio").write_parquet(tmp_path / "c.parquet")
    with pytest.raises(EsnfedError, match=r"c\.parquet has no column 'ratio'"):
        read_panel(tmp_path, PANEL)
    (tmp_path / "c.parquet").write_bytes(CSV)
    with pytest.raises(EsnfedError, match=r"c\.parquet is not Parquet"):
        read_panel(tmp_path, PANEL)
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(EsnfedError, match="deleted rows"):
        read_panel(tmp_path, PANEL)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((FAULTS / "panel.dta").read_bytes(), "a Stata file.*CSV"),
        (b"<stata_dta><header>", "a Stata file"),
        (bytes(12) + bytes.fromhex("c2ea8160b31411cf"), "a SAS file.*CSV"),
        (gzip.compress(b"X\n\0\0\0\3"), "an R file"),
        (b"<html><table>", "a web page"),
        (gzip.compress(CSV)[:-20], "cut short"),
        (gzip.compress(gzip.compress(CSV)), "Unpack it"),
        (zipped({"a.csv": CSV, "b.csv": CSV}), "a zip of 2 files"),
        (zipped({"xl/workbook.xml": "<"}), "cannot be opened as a workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    with pytest.raises(EsnfedError, match=message):
        read(tmp_path, content)


def test_a_date_at_infinity_is_no_date(tmp_path):
    days = pl.Series([*FRAME["month"].to_physical()[:-1], 2**31 - 1], dtype=pl.Int32).cast(pl.Date)
    with pytest.raises(EsnfedError, match=r"row 15 .*column 'month'"):
        read_panel(FRAME.with_columns(month=days), PANEL)


def test_a_panic_in_polars_is_an_ordinary_error(monkeypatch):
    def panic(*_):
        raise pl.exceptions.PanicException

    monkeypatch.setattr(reading, "read_table", panic)
    with pytest.raises(EsnfedError, match="Export it again"):
        read_panel(FRAME, PANEL)


def workbook(path, cells):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, FRAME.columns)
        for place, value in cells:
            sheet.write(place, value)


CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from esnfed_core.tables import read_panel
from esnfed_core.tables.settings import DataSettings
for path in sys.argv[1:]:
    try:
        print(read_panel(path, DataSettings(entity="account", target="ratio")).n_rows)
    except ValueError as error:
        print(error)
own = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(max(int(own.split()[1]), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) >> 10)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_small_files_that_would_fill_the_memory_are_refused(tmp_path):
    workbook(tmp_path / "spread.xlsx", [("XFD2", 1), ("A4000", 1)])
    workbook(tmp_path / "long.xlsx", [(f"A{row}", "x" * 32_000) for row in range(2, 40_000)])
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(bytes(1 << 24)) * 1000)
    (tmp_path / "bomb.zip").write_bytes(zipped({"a.csv": bytes(70 << 20)}))
    (tmp_path / "bomb.xlsx").write_bytes(zipped({"xl/workbook.xml": bytes(70 << 20)}))
    pl.select(account=pl.repeat(True, 3 * 10**7)).write_parquet(tmp_path / "rows", row_group_size=10**8)
    expected = {
        FAULTS / "stray_cell.xlsx": "XFD1048576",
        tmp_path / "spread.xlsx": "XFD2 and A4000",
        tmp_path / "long.xlsx": "limit of memory",
        **dict.fromkeys(tmp_path.glob("bomb.*"), "250 times its size"),
        tmp_path / "rows": "30,000,000 rows",
    }
    run = subprocess.run(
        [sys.executable, "-c", CAPPED, *expected], capture_output=True, text=True, check=True
    )
    *messages, megabytes = run.stdout.splitlines()
    for words, message in zip(expected.values(), messages, strict=True):
        assert words in message
    assert int(megabytes) < 700
