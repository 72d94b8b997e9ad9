import json
import subprocess
import sys

import polars as pl
import pytest
import tomli_w

from esnfed_core.models.model import load_model
from support.samples import CREDIT_JOB, autoregressive, esnfed, forecast_job, series_frame


@pytest.fixture(scope="module")
def desk(tmp_path_factory, credit_sample):
    """A folder with a job, a file and the result of simulating it."""
    folder = tmp_path_factory.mktemp("desk")
    (folder / "job.toml").write_text(tomli_w.dumps(CREDIT_JOB))
    credit_sample.write_csv(folder / "bank.csv")
    done = esnfed("simulate", "job.toml", "bank.csv", "--sites", 3, "--out", "run", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "site-3" in done.stdout
    return folder


def test_a_run_records_what_it_did(desk):
    record = json.loads((desk / "run/run.json").read_text())
    assert record["sites"] == ["site-1", "site-2", "site-3"]
    assert record["bytes"]["from_sites"] > 0
    assert record["privacy"]["secure_aggregation"]


def test_predict_writes_what_python_gives(desk, credit_sample):
    assert esnfed("predict", "run/model.safetensors", "bank.csv", "--out", "p.csv", cwd=desk).returncode == 0
    written = pl.read_csv(desk / "p.csv", schema_overrides={"account": pl.String})
    assert written.columns == ["account", "prediction", "p_0", "p_1", "outside_range"]
    assert written.equals(load_model(desk / "run").predict(credit_sample))


def test_predict_says_when_most_names_are_outside_the_training_range(desk, credit_sample):
    credit_sample.with_columns(limit=2_000_000).write_csv(desk / "moved.csv")
    usual, moved = (
        esnfed("predict", "run", file, "--out", "p.csv", cwd=desk) for file in ("bank.csv", "moved.csv")
    )
    assert "training range" not in usual.stdout
    assert "In 1,500 an input is outside the training range" in moved.stdout


def test_inspect_and_evaluate(desk):
    assert json.loads(esnfed("inspect", "run", "--json", cwd=desk).stdout)["nodes"] == [30]
    assert "AUC" in esnfed("evaluate", "run", "bank.csv", "--out", "check", cwd=desk).stdout
    assert "Input drift" in (desk / "check/report.html").read_text()


def test_simulate_lists_a_site_that_has_no_mase(tmp_path):
    (tmp_path / "job.toml").write_text(tomli_w.dumps(forecast_job(season=4)))
    series_frame(autoregressive(400, 0.5)).write_csv(tmp_path / "moving.csv")
    series_frame([1.0, 2.0, 4.0, 3.0] * 100).write_csv(tmp_path / "repeating.csv")
    done = esnfed("simulate", "job.toml", "moving.csv", "repeating.csv", "--out", "run", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (row,) = (line.split() for line in done.stdout.splitlines() if line.strip().startswith("repeating "))
    assert row[-2:] == ["-", "-"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict job.toml bank.csv --out p.csv", "no esnfed model file"),
        ("predict run bank.csv --out bank.csv", "would overwrite"),
        ("evaluate run bank.csv --out run", "would be lost"),
        ("simulate job.toml bank.csv bank.csv --out run", "given twice"),
        ("simulate job.toml missing.csv --out run", "missing.csv"),
    ],
)
def test_a_mistake_gets_one_line(desk, arguments, message):
    done = esnfed(*arguments.split(), cwd=desk)
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_help_loads_no_heavy_library():
    probe = "import sys, esnfed_cli.main; print({'numpy', 'polars', 'pydantic', 'flwr'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == "set()"
