"""The manual's commands, code, jobs and links, as they stand. Deployment, Compose and Ray have own tests."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

from esnfed_client.guards.policy import _query_kinds
from esnfed_protocols.job import Job

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run(folder, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def desk(tmp_path, credit_sample):
    """The files that the pages speak of."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "examples/credit-default.toml", tmp_path / "job.toml")
    for name in ("accounts", "new-accounts"):
        credit_sample.write_csv(tmp_path / f"{name}.csv")
    for at, name in enumerate(("north", "south", "west")):
        credit_sample.filter(pl.col("account").cast(pl.Int64) % 3 == at).write_csv(tmp_path / f"{name}.csv")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/models.md", "docs/data.md", "docs/simulation.md"])
def test_the_commands_run(desk, page):
    scripts = [block for block in blocks(ROOT / page, "sh") if not re.search("make |RAY_|docker ", block)]
    assert scripts
    run(desk, "bash", "-euc", "\n".join(scripts))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_code_runs(desk, page):
    run(desk, sys.executable, "-c", "\n".join(blocks(page, "python")))


def test_every_whole_job_is_valid():
    tables = [tomllib.loads(block) for page in PAGES for block in blocks(page, "toml")]
    tables += [tomllib.loads(job.read_text()) for job in (ROOT / "examples").glob("*.toml")]
    jobs = [Job.of(table) for table in tables if {"data", "task"} <= table.keys()]
    assert len(jobs) >= 5


def test_every_kind_of_query_is_listed():
    listed = (ROOT / "docs/security.md").read_text().partition("### Query kinds")[2].partition("\n## ")[0]
    for kind in (*_query_kinds(summed=True), *_query_kinds(summed=False)):
        assert f"`{kind}`" in listed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
