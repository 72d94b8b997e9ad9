"""What `esnfed draft` makes of the tables that people bring, and what `esnfed check` points at."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from esnfed_cli.main import app
from esnfed_core.datasets import SECTORS, make_counterparties
from esnfed_core.errors import EsnfedError
from esnfed_core.tables.findings import suspicious_values

FAULTS = Path(__file__).parent / "faults"
LOANS = pl.read_csv(FAULTS / "one_row_each.csv")
PANEL = pl.read_csv(FAULTS / "panel.csv.gz")
KEYS = {"time": "month", "entity": "account", "inputs": ["balance", "ratio"], "target": "default"}


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


class Drafted:
    def __init__(self, folder, source, *options):
        if isinstance(source, pl.DataFrame):
            source.write_csv(source := folder / "table.csv")
        self.text = run("draft", source, *options)
        self.data, self.task = (tomllib.loads(self.text)[table] for table in ("data", "task"))
        (folder / "job.toml").write_text(self.text, encoding="utf-8")
        self.checked = run("check", folder / "job.toml", source)
        self.summary = json.loads(run("check", folder / "job.toml", source, "--json"))


@pytest.fixture
def draft(tmp_path):
    return lambda source, *options: Drafted(tmp_path, source, *options)


@pytest.mark.parametrize("name", ["loan_id", "LoanID", "contract"])
@pytest.mark.parametrize("days", [None, 20, 3000])
def test_one_row_for_each_borrower(draft, name, days):
    loans = LOANS.rename({"loan_id": name})
    if days:
        opened = pl.Series(np.random.default_rng(0).integers(days, size=len(loans))).cast(pl.Date)
        loans = loans.insert_column(1, opened.alias("opened"))
    job = draft(loans)
    assert job.task == {"kind": "classify", "classes": [0, 1]}
    grades = sorted(LOANS["grade"].drop_nulls().unique())
    assert job.data == {
        "entity": name,
        "inputs": ["income", "dti"],
        "categories": {"grade": grades},
        "target": "default",
    }
    assert ("Left out 'opened': it looks like a time" in job.text) == bool(days)


def test_a_panel_among_other_dates_ids_and_text(draft):
    panel = make_counterparties(60, 8, seed=0, horizons=()).with_columns(
        default=pl.col("default").max().over("name")
    )
    number = pl.col("name").str.slice(1).cast(pl.Int32)
    job = draft(
        panel.select(
            pl.int_range(pl.len()).alias("row_id"),
            number.cast(pl.Date).alias("founded"),
            pl.all(),
            legal="Firm " + pl.col("name"),
            currency=pl.lit("EUR"),
            spare=None,
        )
    )
    assert (job.data["time"], job.data["entity"], job.data["target"]) == ("date", "name", "default")
    assert job.data["inputs"] == ["assets", "debt", "income", "revenue", "cash"]
    assert job.data["categories"] == {"sector": list(SECTORS)}
    assert all(
        f"Left out {name!r}" in job.text for name in ("row_id", "founded", "legal", "currency", "spare")
    )
    assert sum(job.summary["categories"]["sector"]["levels"].values()) == job.summary["rows"]


@pytest.mark.parametrize(
    "name", ["unused_binary.parquet", "unused_interval.parquet", "dated_totals.csv", "sas_datetime.csv"]
)
def test_files_with_more_than_the_panel(draft, name):
    job = draft(FAULTS / name)
    assert job.data == KEYS
    assert [job.summary[key] for key in ("rows", "first", "last")] == [16, "2023-10-31", "2024-01-31"]


def test_a_few_duplicate_rows(draft):
    job = draft(pl.concat([PANEL, PANEL[:2]]))
    assert job.data == KEYS | {"drop_duplicates": True}
    assert job.summary["rows"] == 16
    series = pl.read_csv(FAULTS / "hole.csv")
    assert draft(pl.concat([series, series[:2]])).data == {
        "time": "date",
        "target": "rate",
        "drop_duplicates": True,
    }


@pytest.mark.parametrize("frame", [PANEL, LOANS], ids=["panel", "loans"])
def test_text_labels(draft, frame):
    labels = frame["default"].replace_strict({0: "Paid", 1: "Charged off"}).scatter([0, 1], ["NA", "paid "])
    assert draft(frame.drop("default").with_columns(status=labels)).task["classes"] == ["Paid", "Charged off"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (FAULTS / "years_across.csv", "run across the columns.*long form"),
        (FAULTS / "ddmmyy.csv", 'time_format.*entity = "account"'),
        (FAULTS / "rounded_ids.csv", "is not an id"),
        (FAULTS / "two_tables.csv", "second table"),
        (FAULTS.parent / "inputs" / "refuse_ambiguous_dates.csv", 'day_first.*time = "Date"'),
        (pl.concat([PANEL, PANEL[0].with_columns(ratio=0.0)]), 'line 2 and line 18.*entity = "account"'),
        (PANEL.with_columns(month=pl.col("month").str.slice(5)), 'is not a date.*entity = "account"'),
        (PANEL.drop("account"), "set `entity`"),
    ],
)
def test_no_job_is_written_that_check_would_refuse(draft, source, message):
    with pytest.raises(EsnfedError, match=f"(?s){message}"):
        draft(source)


def test_check_points_at_a_code_until_it_is_declared(draft, tmp_path):
    job = draft(PANEL.with_columns(PANEL["ratio"].clone().scatter(0, 9999999)))
    place = {"entity": "A0001", "time": "2023-10-31"}
    assert job.summary["suspicious"] == [{"column": "ratio", "value": 9999999, "rows": 1, **place}]
    advice = job.checked.partition("set missing")[2].partition(" under")[0]
    (tmp_path / "job.toml").write_text(job.text.replace("[data]", f"[data]\nmissing{advice}"))
    assert "9999999" not in run("check", tmp_path / "job.toml", tmp_path / "table.csv")


@pytest.mark.parametrize(
    "odd", [[], [999.0], [-1.0], [1e12], [-999.9, 9999998.0, 9999999.0], [-1e308, 1e308]]
)
def test_suspicious_values(odd):
    assert suspicious_values(np.append(np.linspace(0, 80, 50), [np.nan, *odd, *odd])) == odd


def test_a_code_among_large_amounts_shows_by_its_frequency():
    amounts = np.random.default_rng(0).lognormal(12, 2, 5000).round()
    assert amounts.max() > 9999999 and not suspicious_values(np.append(amounts, [9999999, *[0] * 500]))
    assert suspicious_values(np.append(amounts, [9999999] * 50)) == [9999999]


def test_heavy_tails_and_flags_are_not_suspicious():
    rng = np.random.default_rng(0)
    for values in (*rng.lognormal(10, 2, (50, 1000)), np.array([0, 1.0]), np.arange(-2, 10.0), np.zeros(0)):
        assert not suspicious_values(values)
    assert suspicious_values(np.array([0, 1, 9.0])) == [9]


def test_a_label_that_turns_on_makes_a_hazard_job(draft, tmp_path):
    job = draft(FAULTS / "default_event.csv")
    assert (job.data, job.task) == (KEYS, {"kind": "hazard", "horizons": [1]})
    assert [job.summary[key] for key in ("period", "defaults", "classes")] == ["month", 3, {"0": 1, "1": 3}]
    assert "Period: month" in job.checked
    for task, words in [
        ('kind = "classify"', 'changes over time: 3. .*"hazard"'),
        ('kind = "hazard"', "Horizons: 12. Defaults: 3.\n.*: 0. Shorten"),
    ]:
        (tmp_path / "job.toml").write_text(f"{job.text.partition('[task]')[0]}[task]\n{task}")
        assert re.search(words, run("check", tmp_path / "job.toml", FAULTS / "default_event.csv"))
    assert draft(make_counterparties(100, 20, seed=0, horizons=())).task == {"kind": "hazard"}


def test_text_that_turns_on_is_pointed_to_hazard(draft):
    events = pl.read_csv(FAULTS / "default_event.csv")
    job = draft(events.with_columns(pl.col("default").replace_strict({0: "Current", 1: "Late"})))
    assert job.task["kind"] == "classify"
    assert 'kind = "hazard"' in job.text


def test_check_gives_the_longest_gap(draft):
    job = draft(FAULTS / "hole.csv")
    assert job.summary["longest_gap"] == {
        "entity": None,
        "from": "2020-02-11",
        "to": "2021-06-02",
        "steps": 477,
    }
    assert "from 2020-02-11 to 2021-06-02" in job.checked
    months = pl.DataFrame({"month": [202310, 202311, 202312, 202401, 202404], "y": 1.5})
    assert draft(months).summary["longest_gap"] == {"entity": None, "from": 202401, "to": 202404, "steps": 3}
