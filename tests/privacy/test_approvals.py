"""The two kinds of job that a site answers: private ones for its own unit, and those that it approved."""

import json
import shutil
import stat
import tomllib
from datetime import date, timedelta

import pytest
import tomli_w
from typer.testing import CliRunner

from esnfed_cli.main import app
from esnfed_client import release
from esnfed_client.guards.approvals import Approvals
from esnfed_client.guards.audit import AUDIT_FILE, AuditLog
from esnfed_client.guards.policy import Policy
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.settings import Settings
from esnfed_protocols.digest import job_digest, without_paths
from esnfed_protocols.job import Job
from esnfed_server.run import train
from support.fallible_sites import Consortium, StandInHub, assert_refused
from support.private import RANGES, table_for

EXACT = {
    "data": {"time": "t", "entity": "id", "inputs": ["a", "b"], "target": "y"},
    "task": {"kind": "regress", "washout": 0},
    "reservoir": {"size": 10, "input_scaling": 0.3},
    "federation": {"timeout": 0.05, "wait": 0.05},
}
PRIVATE = EXACT | {"privacy": {"epsilon": 1, "ranges": RANGES}}


def changed(job, **tables):
    return job | {name: job.get(name, {}) | table for name, table in tables.items()}


def without_entity(job):
    return job | {"data": {key: value for key, value in job["data"].items() if key != "entity"}}


def digest_of(job):
    return job_digest(without_paths(Job.of(job)))


def esnfed(*arguments, typed=None):
    done = CliRunner().invoke(app, list(map(str, arguments)), input=typed)
    if isinstance(done.exception, EsnfedError):
        raise done.exception
    assert done.exit_code == 0, done.output
    return done.output


class Banks(Consortium):
    """Three sites as `esnfed site init` makes them, whose operators approve nothing unasked."""

    def __init__(self, folder, *options):
        super().__init__(folder, approving=False)
        for seed, name in enumerate(self.names):
            esnfed("site", "init", folder / name, *options)
            table = table_for(Job.of(EXACT), 1500, seed)
            table = table.with_columns(owner=table["id"] // 3)
            self.replace(name, table, Policy.load(folder / name / "policy.toml"))

    def file_of(self, job):
        (self.folder / "job.toml").write_text(tomli_w.dumps(job))
        return self.folder / "job.toml"

    def approve(self, job, names="abc"):
        return [esnfed("site", "approve", self.folder / name, self.file_of(job), "--yes") for name in names]

    def train(self, job, out="out"):
        train(Job.of(job), self, self.roster, self.folder / out)
        return json.loads((self.folder / out / "run.json").read_text())


@pytest.fixture
def banks(tmp_path):
    return Banks(tmp_path, "--entity", "id")


@pytest.fixture
def tables_opened(monkeypatch):
    """The arguments of each workspace made. Only a workspace reads a site's table."""
    opened, workspace = [], release.Workspace
    monkeypatch.setattr(
        release, "Workspace", lambda *given, **named: opened.append(named) or workspace(*given, **named)
    )
    return opened


def save_reservoir(path, seed=0):
    ReservoirSettings(size=10, seed=seed).build(2).save(path)
    return {"reservoir": {"file": str(path)}}


# Each way to read records, as what the sites had approved beforehand and the job that the hub then sends.
@pytest.mark.parametrize(
    "attack",
    [
        pytest.param(lambda folder: ([EXACT], EXACT | save_reservoir(folder / "r")), id="its own reservoir"),
        pytest.param(lambda _: ([EXACT], changed(EXACT, strategy={"name": "huber"})), id="gradient weights"),
        pytest.param(
            lambda _: ([EXACT], changed(EXACT, validation={"holdout": 0.2 + 2e-10})), id="a near holdout"
        ),
        pytest.param(lambda _: ([], EXACT), id="retraining on two more customers"),
        pytest.param(
            lambda _: ([EXACT], changed(EXACT, task={"kind": "classify"})), id="provoking a refusal"
        ),
        pytest.param(lambda _: ([EXACT], without_entity(PRIVATE)), id="privacy for single rows"),
        pytest.param(lambda _: ([], changed(PRIVATE, privacy={"epsilon": 4})), id="all the budget at once"),
        pytest.param(lambda _: ([], changed(PRIVATE, privacy={"delta": 0.01})), id="a large delta"),
    ],
)
def test_a_default_site_refuses_before_it_opens_its_table(banks, tables_opened, tmp_path, attack):
    approved, job = attack(tmp_path)
    for each in approved:
        banks.approve(each)
    with pytest.raises(EsnfedError, match="needs its approval"):
        banks.train(job)
    assert not tables_opened
    assert len(banks.replies("refused")) == 3


def test_a_private_job_for_the_sites_unit_needs_no_approval(banks, tables_opened, tmp_path):
    assert banks.train(PRIVATE)["privacy"]["epsilon"] == 1
    assert len(tables_opened) == 3
    assert "without an approval" in banks.approve(PRIVATE, "a")[0]
    assert "no job" in esnfed("site", "approvals", tmp_path / "a")
    assert "Spent: ε = 1 of 4" in esnfed("budget", tmp_path / "a")


def test_a_site_with_no_unit_says_how_to_name_one(tmp_path):
    with pytest.raises(EsnfedError, match=r"named no unit.*require_entity.*--entity"):
        Banks(tmp_path).train(PRIVATE)


def test_a_series_is_a_unit_too(tmp_path):
    esnfed("site", "init", tmp_path, "--series", "t", "--name", "a")
    policy = Policy.load(tmp_path / "policy.toml")
    assert policy.approval_needed(Job.of(without_entity(PRIVATE))) is None
    assert "no data.entity" in policy.approval_needed(Job.of(PRIVATE)).unless


def test_the_customer_reaches_the_workspace_the_ledger_and_the_log(tmp_path, tables_opened):
    Banks(tmp_path, "--entity", "id", "--customer", "owner").train(PRIVATE)
    assert [each["customer"] for each in tables_opened] == ["owner"] * 3
    assert (
        json.loads((tmp_path / "a/ledger.json").read_text())["charges"][0]["unit"] == "all rows of one owner"
    )
    assert "private for all rows of one owner" in esnfed("audit", tmp_path / "a")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--entity", "id", "--series", "t"], "not both"),
        (["--customer", "owner"], "Add --entity"),
        (["--entity", " "], "no column's name"),
    ],
)
def test_a_unit_that_makes_no_sense_makes_no_site(tmp_path, options, words):
    with pytest.raises(EsnfedError, match=words):
        esnfed("site", "init", tmp_path / "a", *options)
    assert not (tmp_path / "a").exists()


def test_the_refusal_names_every_site_that_lacks_the_approval_and_both_ways_on(banks):
    banks.approve(EXACT, "b")
    with pytest.raises(EsnfedError, match=r"^a refused.*site approve.*epsilon = 1.* c also refused") as error:
        banks.train(EXACT)
    assert "b refused" not in str(error.value)
    banks.approve(EXACT, "ac")
    assert banks.train(EXACT)["sites"] == list("abc")


def test_approving_shows_the_risk_and_asks(banks, tmp_path):
    arguments = ("site", "approve", tmp_path / "a", banks.file_of(EXACT))
    for answer in ("n\n", "\n", ""):
        with pytest.raises(EsnfedError, match="Nothing was approved"):
            esnfed(*arguments, typed=answer)
    assert not Approvals(tmp_path / "a").listed()
    shown = esnfed(*arguments, typed="y\n")
    for words in ('kind = "regress"', "id, t, a, b, y", "Gram", "cheats could read", "two exact runs"):
        assert words in shown
    assert digest_of(EXACT)[:16] in esnfed("site", "approvals", tmp_path / "a")


def test_a_withdrawal_stops_a_run_and_is_logged(banks, tmp_path):
    banks.approve(EXACT)

    def withdraw_after_one_answer(name, request):
        if name == "b" and banks.replies("uploaded") and Approvals(tmp_path / "b").listed():
            esnfed("site", "withdraw", tmp_path / "b", digest_of(EXACT)[:16])

    banks.before = withdraw_after_one_answer
    with pytest.raises(EsnfedError, match=r"^b refused.*needs its approval"):
        banks.train(EXACT)
    logged = [(entry.what, entry.request_sha256) for entry in AuditLog(tmp_path / "b" / AUDIT_FILE).entries()]
    assert {("approved", digest_of(EXACT)), ("withdrawn", digest_of(EXACT))} < set(logged)
    for digest in ("*", "", digest_of(PRIVATE)):
        with pytest.raises(EsnfedError, match="No approval has"):
            esnfed("site", "withdraw", tmp_path / "a", digest)


def test_require_epsilon_sets_the_ceiling_and_no_approval_lifts_it(banks, tmp_path):
    banks.approve(EXACT)
    (tmp_path / "a/policy.toml").write_text('require_epsilon = 2\nrequire_entity = "id"')
    banks.replace("a", policy=Policy.load(tmp_path / "a/policy.toml"))
    assert banks.policies["a"].approval_needed(Job.of(changed(PRIVATE, privacy={"epsilon": 2}))) is None
    with pytest.raises(EsnfedError, match=r"^a refused.*requires differential privacy"):
        banks.train(EXACT)
    with pytest.raises(EsnfedError, match="even if it were approved"):
        banks.approve(EXACT, "a")


def test_a_damaged_approval_approves_nothing(banks, tmp_path):
    banks.approve(EXACT)
    next((tmp_path / "c/approvals").iterdir()).write_text("{")
    with pytest.raises(EsnfedError, match=r"^c refused: it cannot read its approval"):
        banks.train(EXACT)


def test_a_site_approves_a_resumed_job_without_the_hubs_folder(banks, tmp_path):
    banks.approve(EXACT)
    first = banks.train(EXACT, "first")["run"]
    shown = banks.approve(changed(EXACT, strategy={"resume": "/srv/at-the-hub"}), "a")[0]
    assert f'resume = "{first}"' in shown
    update = changed(EXACT, strategy={"resume": str(tmp_path / "first")})
    assert digest_of(update) in Approvals(tmp_path / "a")
    banks.train(EXACT, "first")
    assert digest_of(update) not in Approvals(tmp_path / "a")


def test_the_digest_follows_a_reservoirs_content_and_not_its_path(tmp_path):
    job = EXACT | save_reservoir(tmp_path / "here")
    moved = EXACT | {"reservoir": {"file": str(shutil.copy(tmp_path / "here", tmp_path / "there"))}}
    assert digest_of(job) == digest_of(moved)
    save_reservoir(tmp_path / "there", seed=1)
    assert digest_of(job) != digest_of(moved)


def test_the_digest_ignores_timeouts_spelling_and_order():
    same = [
        changed(EXACT, federation={"timeout": 9, "wait": 9}),
        changed(EXACT, validation={"folds": 4}, strategy={"name": "ridge"}, reservoir={"size": [10]}),
        {name: dict(reversed(table.items())) for name, table in reversed(EXACT.items())},
        json.loads(Job.of(EXACT).model_dump_json()),
        tomllib.loads(tomli_w.dumps(Job.of(EXACT).model_dump(mode="json", exclude_none=True))),
    ]
    assert set(map(digest_of, same)) == {digest_of(EXACT)}
    whole, decimal = (
        changed(EXACT, reservoir={"leaking_rate": one}, strategy={"l2": one}) for one in (1, 1.0)
    )
    assert digest_of(whole) == digest_of(decimal)


def test_any_other_change_gives_another_digest():
    others = [
        changed(EXACT, data={"inputs": ["b", "a"]}),
        changed(EXACT, task={"washout": 1}),
        changed(EXACT, reservoir={"input_scaling": 0.30000000000000004}),
        changed(EXACT, strategy={"name": "lasso"}),
        changed(EXACT, strategy={"name": "elastic-net"}),
        changed(EXACT, privacy={"secure_aggregation": False}),
        changed(EXACT, federation={"min_sites": 3}),
    ]
    assert len(set(map(digest_of, [EXACT, *others]))) == len(others) + 1


def test_a_later_key_counts_only_once_it_is_set():
    class LaterTable(Settings):
        key: int = 1

    class LaterJob(Job):
        later: LaterTable = LaterTable()

    assert job_digest(LaterJob.parse(EXACT, "")) == digest_of(EXACT)
    assert job_digest(LaterJob.parse(EXACT | {"later": {"key": 2}}, "")) != digest_of(EXACT)


def test_simulate_and_check_say_when_sites_would_need_to_approve(banks, tmp_path):
    banks.tables["a"].write_csv(data := tmp_path / "data.csv")
    for job, lines in ((EXACT, 1), (PRIVATE, 0)):
        for command in (["check"], ["simulate", "--sites", 3, "--out", tmp_path / "out"]):
            assert esnfed(*command, banks.file_of(job), data).count("would need to approve") == lines


def test_only_what_is_for_sharing_can_be_read_by_others(banks, tmp_path):
    banks.tables["a"].write_csv(data := tmp_path / "data.csv")
    out = tmp_path / "out"
    esnfed("simulate", banks.file_of(EXACT), data, "--sites", 3, "--out", out)
    esnfed("predict", out, data, "--out", out / "scores.csv", "--state", out / "state")
    files = {str(path.relative_to(out)): path.stat().st_mode for path in out.rglob("*") if path.is_file()}
    assert {"totals.safetensors", "scores.csv", "state", "sites/site-1/bookmark.safetensors"} < files.keys()
    shared = {name for name, mode in files.items() if stat.S_IMODE(mode) != 0o600}
    assert shared <= {"model.safetensors", "run.json", "report.html"}


def test_an_approval_for_two_runs_refuses_the_third(banks):
    banks.approve(EXACT, "bc")
    esnfed("site", "approve", banks.folder / "a", banks.file_of(EXACT), "--yes", "--runs", 2)
    with banks.federation(Job.of(EXACT), run_id="only-opened"):
        pass
    runs = [banks.train(EXACT)["run"]]
    assert "1 more of 2 runs" in esnfed("site", "approvals", banks.folder / "a")
    banks.restart("a")
    runs.append(banks.train(EXACT)["run"])
    with pytest.raises(EsnfedError, match=r"^a refused: .*its approval was for 2 runs"):
        banks.train(EXACT)
    assert [entry.run for entry in AuditLog(banks.folder / "a" / AUDIT_FILE).exact_runs()] == runs


def test_a_counted_run_cannot_be_opened_again_on_a_later_export(banks):
    banks.approve(EXACT, "bc")
    esnfed("site", "approve", banks.folder / "a", banks.file_of(EXACT), "--yes", "--runs", 1)

    def answer():
        """Under the same name and nonce each time."""
        banks.restart(*banks.names)
        return StandInHub(banks, Job.of(EXACT)).upload("a")

    assert [answer().kind, answer().kind] == ["uploaded"] * 2
    banks.replace("a", table_for(Job.of(EXACT), 1500, 9))
    assert_refused(answer(), "its approval was for 1 run")


def test_approving_shows_the_columns_that_the_reader_will_take(banks):
    policy = Policy(require_entity="id", file={"columns": {"A": "salary"}})
    (banks.folder / "a" / "policy.toml").write_bytes(policy.to_toml())
    assert "it reads: id, t, salary, b, y" in banks.approve(EXACT, "a")[0]


def test_an_approval_ends_after_its_last_day(banks, tables_opened):
    banks.approve(EXACT, "bc")
    command = ("site", "approve", banks.folder / "a", banks.file_of(EXACT), "--yes", "--until")
    today, yesterday = date.today(), date.today() - timedelta(1)
    with pytest.raises(EsnfedError, match="is past"):
        esnfed(*command, yesterday)
    assert f"(to {today})" in esnfed(*command, today)
    banks.train(EXACT)
    Approvals(banks.folder / "a").grant(without_paths(Job.of(EXACT)), until=yesterday)
    tables_opened.clear()
    with pytest.raises(EsnfedError, match=f"^a refused: .*its approval ended on {yesterday}"):
        banks.train(EXACT)
    assert "a" not in [workspace["site"] for workspace in tables_opened]
