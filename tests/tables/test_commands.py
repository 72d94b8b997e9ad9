"""`esnfed check` and `esnfed draft`."""

import json
import tomllib
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from esnfed_cli.main import app
from esnfed_core import datasets
from esnfed_core.tables.drafting import draft_job
from esnfed_core.tables.settings import Hints

INPUTS = Path(__file__).parent / "inputs"


def run(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.parametrize("path", sorted(INPUTS.glob("[!r]*.csv")), ids=lambda path: path.stem)
def test_a_drafted_job_reads_its_file(path, tmp_path):
    (tmp_path / "job.toml").write_text(run("draft", path, "--target", "spread").stdout, encoding="utf-8")
    summary = json.loads(run("check", tmp_path / "job.toml", path, "--json").stdout)
    spread = next(column for name, column in summary["columns"].items() if name.upper() == "SPREAD")
    assert (summary["first"], summary["last"]) == ("2024-01-12", "2024-01-18")
    assert (spread["count"], spread["mean"]) == (4, pytest.approx(1.7))


def test_drafts_find_the_roles_in_panels(tmp_path):
    datasets.load_credit_default().head(600).write_csv(tmp_path / "credit.csv")
    assert tomllib.loads(run("draft", tmp_path / "credit.csv").stdout) == {
        "data": {
            "time": "month",
            "entity": "account",
            "inputs": ["status", "bill", "paid", "limit"],
            "target": "default",
        },
        "task": {"kind": "classify", "classes": [0, 1]},
    }
    datasets.japanese_vowels_frame().write_parquet(tmp_path / "vowels.parquet")
    job = tomllib.loads(run("draft", tmp_path / "vowels.parquet").stdout)
    assert [job["data"][role] for role in ("entity", "target", "held_out")] == [
        "utterance",
        "speaker",
        "test",
    ]
    assert job["task"]["classes"] == list(range(1, 10))


def test_check_counts_what_it_filled_and_uses_the_policys_names(tmp_path):
    job = '[data]\ntime="t"\nentity="id"\ninputs=["[b]x"]\ntarget="y"\n[task]\nkind="classify"\n'
    (tmp_path / "job.toml").write_text(job)
    (tmp_path / "policy.toml").write_text('[file.columns]\nid = "Kunde"\n')
    columns = {"Kunde": "a", "t": [1, 2, 3, 4], "[b]x": [None, 2, None, None], "y": [0, 0, None, 1]}
    pl.DataFrame(columns).write_csv(tmp_path / "data.csv")
    arguments = ("check", tmp_path / "job.toml", tmp_path / "data.csv", "--policy", tmp_path / "policy.toml")
    summary = json.loads(run(*arguments, "--json").stdout)
    assert [summary[key] for key in ("rows", "skipped_rows")] == [3, 1]
    assert summary["columns"]["[b]x"] == {
        "count": 1,
        "mean": 2,
        "min": 2,
        "max": 2,
        "missing": 2,
        "carried_forward": 1,
    }
    assert summary["classes"] == {"0": 0, "1": 1}
    text = run(*arguments).stdout
    assert all(words in text for words in ("Read 3 rows", "[b]x", "masked"))


def test_draft_takes_a_rare_label_for_the_event(tmp_path):
    rows = (
        f"{at},{month},{at * month}.5,{'ausgefallen' if at < 2 else 'laufend'}"
        for at in range(40)
        for month in (1, 2)
    )
    (tmp_path / "loans.csv").write_text("\n".join(["loan,month,balance,Ausfall", *rows]))
    tables = draft_job(tmp_path / "loans.csv", None, Hints()).tables
    assert tables["task"] == {"kind": "classify", "classes": ["laufend", "ausgefallen"]}
    assert tables["strategy"] == {"name": "logistic"}
