"""Whole runs through the stand-in model, with sites that behave and sites that do not."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from esnfed_client.guards.policy import Policy
from esnfed_client.site import Site
from esnfed_core.errors import EsnfedError
from esnfed_core.models import monitoring
from esnfed_core.models.model import load_model
from esnfed_core.prompts import Controller
from esnfed_protocols import messages as m
from esnfed_protocols.answer import decode_query
from esnfed_protocols.job import Job
from esnfed_protocols.pieces import join_pieces
from esnfed_protocols.prompts import Prompts
from esnfed_protocols.roster import make_identities
from esnfed_server.estimators.fedresprompt.estimator import RIDGE
from esnfed_server.federation.federation import Federation
from esnfed_server.language_model import link_of
from esnfed_server.run import train
from esnfed_simulations import simulate
from support.fallible_sites import approve_on_opening
from support.samples import CREDIT_COLUMNS, CREDIT_JOB, NARMA_JOB


def make_job(**strategy):
    strategy = {"name": "fedresprompt", "model": "linear", "rounds": 3, "patience": 7} | strategy
    data = CREDIT_COLUMNS | {"held_out": "test"}
    return Job.of(CREDIT_JOB | {"data": data, "strategy": strategy})


@pytest.fixture(scope="module")
def accounts(credit_sample):
    return credit_sample.with_columns(test=pl.col("account") % 10 < 3)


class Consortium:
    """A transport that records the split exchange. `meddle(self, site, query)` returns True to drop one."""

    def __init__(self, job, accounts, folder, n_sites=3, meddle=lambda *_: False, policy=None):
        self.job, self.folder, self.meddle = job, folder, meddle
        names = [f"s{at}" for at in range(n_sites)]
        self.identities = {each.name: each for each in make_identities(names, allows_absences=True)}
        self.data = {
            f"s{at}": accounts.filter(pl.col("account") // 10 % n_sites == at) for at in range(n_sites)
        }
        self.policy = policy or Policy.permitting(job, n_sites)
        self.sites, self.dead, self.asked, self.timeouts = {}, set(), [], set()
        self.forgetful, self.pieces = False, {name: {} for name in self.identities}
        for name in self.identities:
            self.restart(name)

    def restart(self, name):
        self.sites[name] = Site(self.identities[name], self.data[name], self.policy, self.folder / name)

    def connected(self):
        return [name for name in self.sites if name not in self.dead]

    def exchange(self, requests, timeout):
        for name, content in requests.items():
            request = m.unpack_request(content)
            query = None
            if isinstance(request, m.Ask | m.Upload):
                query = decode_query(join_pieces(request.query, self.pieces[name])[0])
            if (query and self.meddle(self, name, query)) or name in self.dead:
                self.timeouts.add(timeout)
                continue
            if self.forgetful:
                snapshot = self.sites[name].snapshot()
                self.restart(name)
                self.sites[name].restore(snapshot)
            approve_on_opening(self.sites[name], request)
            reply = self.sites[name].handle(content)
            if query:
                self.asked.append((name, query, m.unpack_reply(reply).outcome))
            yield name, reply

    @property
    def roster(self):
        return self.identities["s0"].roster

    def train(self):
        train(self.job, self, self.roster, self.folder)
        self.model = load_model(self.folder)
        return json.loads((self.folder / "run.json").read_text())

    def turns(self, name):
        return [entry for entry in self.asked if is_turn(entry[1], name)]


def is_turn(query, name, **fields):
    turn = getattr(query, "turn", None)
    return turn is not None and turn.name == name and all(getattr(turn, k) == v for k, v in fields.items())


def once(site, happens, action):
    done = []

    def meddle(consortium, name, query):
        if name == site and happens(query) and not done:
            done.append(action(consortium))

    return meddle


@pytest.fixture(scope="module")
def plain(accounts, tmp_path_factory):
    consortium = Consortium(make_job(), accounts, tmp_path_factory.mktemp("plain"))
    return consortium, consortium.train()


def test_the_saved_model_scores_as_the_report_says(plain, accounts):
    consortium, record = plain
    again = monitoring.evaluate(consortium.model, accounts.filter("test"), link=link_of(consortium.model))
    assert record["metrics"]["examples"] == again["metrics"]["examples"] == 450
    assert record["metrics"]["brier"] == pytest.approx(again["metrics"]["brier"], rel=1e-9)
    assert record["metrics"]["auc"] > 0.65


def test_its_ridge_baseline_is_the_ridge_strategy(plain, accounts):
    consortium, record = plain
    ridge = simulate(CREDIT_JOB | {"data": CREDIT_COLUMNS | {"held_out": "test"}}, consortium.data)
    assert record["metrics"]["baselines"][RIDGE]["brier"] == pytest.approx(ridge.metrics["brier"])
    assert "Ridge is the better tool" in (consortium.folder / "report.html").read_text()


def test_bytes_are_measured_beside_lora_s(plain):
    record = plain[1]
    ours, lora = record["costs"]["fedresprompt"], record["costs"]["federated_lora"]
    for way, total in record["bytes"].items():
        assert sum(stage[way] for stage in ours["bytes"].values()) == total
    prompts = 3 * 3 * 2 * 32 * 64 * 8  # sites, rounds, steps, batch, width, float64
    assert prompts < ours["bytes"]["split_exchange"]["from_sites"] < 1.05 * prompts
    assert sum(lora["bytes"].values()) == 3 * 3 * 2 * (4 * 8 * 64) * 4
    assert lora["site_flops_per_example"] == 4 * 256 * 64 * 6 > ours["site_flops_per_example"] > 0


def test_only_prompts_leave_unmasked(plain):
    consortium, _ = plain
    for _, query, outcome in consortium.asked:
        assert isinstance(outcome, m.Uploaded) == query.summed
        assert query.summed or set(query.shapes(consortium.job)) <= {"prompts", "total"}


def test_sending_labels_changes_the_traffic_but_not_the_model(plain, accounts, tmp_path):
    consortium = Consortium(make_job(send_labels=True), accounts, tmp_path)
    consortium.train()
    assert {query.kind for _, query, _ in consortium.turns("begin")} == {"labelled-prompts"}
    np.testing.assert_allclose(
        consortium.model.attachments["projection"], plain[0].model.attachments["projection"], atol=1e-5
    )


def test_a_round_averages_the_sites_controllers_by_their_examples(accounts, tmp_path):
    uneven = accounts.filter((pl.col("account") // 10 % 3 > 0) | (pl.col("account") < 500))
    found = {}

    def look(consortium, name, query):
        if query.kind == "prompt-average":
            ((run, _),) = consortium.sites[name]._runs.values()
            found[name] = run.state.released.memory["round.projection"].copy()

    consortium = Consortium(make_job(rounds=1), uneven, tmp_path, meddle=look)
    consortium.train()
    counts = [consortium.data[name].filter(~pl.col("test"))["account"].n_unique() for name in found]
    assert max(counts) > 2 * min(counts) and not np.allclose(found["s0"], found["s1"])
    expected = np.average(list(found.values()), axis=0, weights=counts)
    np.testing.assert_allclose(consortium.model.attachments["projection"], expected, atol=1e-9)


def test_sites_that_start_afresh_for_each_message_give_the_same_model(plain, accounts, tmp_path):
    consortium = Consortium(make_job(), accounts, tmp_path)
    consortium.forgetful = True
    assert consortium.train()["fit"]["curve"] == pytest.approx(plain[1]["fit"]["curve"], rel=1e-9)


def test_a_late_site_is_waited_for_only_once_a_round(accounts, tmp_path):
    def late(_, name, query):
        return name == "s1" and query.kind == "prompts" and query.turn.name in ("begin", "feedback")

    consortium = Consortium(make_job(), accounts, tmp_path, meddle=late)
    record = consortium.train()
    assert consortium.timeouts == {7}
    assert [name for name, *_ in consortium.turns("feedback")] == ["s0", "s2"] * 6
    assert "s1 was late or away in 3 of 3 rounds" in record["notes"][0]
    assert record["metrics"]["examples"] == 450


@pytest.mark.parametrize(
    ("moment", "scored"),
    [
        (lambda query: is_turn(query, "feedback", round=1, step=1), 450),
        (lambda query: query.kind == "prompt-average", 450),
        (lambda query: is_turn(query, "held-out") and query.turn.count, 450),
        (lambda query: is_turn(query, "verdicts"), 450),
        (lambda query: query.kind == "prompt-scores", 300),
    ],
)
def test_a_site_may_restart_at_any_moment(accounts, tmp_path, moment, scored):
    meddle = once("s1", moment, lambda consortium: consortium.restart("s1"))
    record = Consortium(make_job(), accounts, tmp_path, meddle=meddle).train()
    assert (record["rounds"], record["metrics"]["examples"]) == (3, scored)
    assert any("300 of 450" in note for note in record["notes"]) == (scored < 450)


def test_the_others_finish_when_a_site_dies(accounts, tmp_path):
    job = make_job()
    job = job.model_copy(update={"federation": job.federation.model_copy(update={"timeout": 0.2})})
    meddle = once("s3", lambda query: is_turn(query, "feedback", round=1), lambda c: c.dead.add("s3"))
    consortium = Consortium(job, accounts, tmp_path, n_sites=4, meddle=meddle)
    record = consortium.train()
    assert record["sites"] == ["s0", "s1", "s2"]
    alone = simulate(make_job(), {name: consortium.data[name] for name in record["sites"]})
    assert record["fit"]["curve"] == pytest.approx(alone.record["fit"]["curve"], rel=1e-6)


def test_silence_from_every_site_is_an_error(accounts, tmp_path):
    consortium = Consortium(make_job(), accounts, tmp_path, meddle=lambda _, __, query: not query.summed)
    with pytest.raises(EsnfedError, match=r"Raise strategy\.patience"):
        consortium.train()


@pytest.mark.parametrize(
    ("policy", "send_labels"), [(Policy(), False), (Policy(unsummed_queries=("prompts",)), True)]
)
def test_a_policy_must_permit_what_leaves(accounts, tmp_path, policy, send_labels):
    with pytest.raises(EsnfedError, match=r"does not permit \S*prompts"):
        Consortium(make_job(send_labels=send_labels), accounts, tmp_path, policy=policy).train()


def test_a_refit_is_refused_rather_than_skipped(accounts):
    job = make_job().model_dump() | {"validation": {"refit": True}}
    with pytest.raises(EsnfedError, match="cannot refit"):
        simulate(job, accounts, sites=3)


def test_a_bad_job_fails_before_any_site_is_asked(accounts, tmp_path):
    consortium = Consortium(make_job(class_words=["no", "y"]), accounts, tmp_path)
    with pytest.raises(EsnfedError, match="'no' is not a single token"):
        consortium.train()
    assert not consortium.asked


def test_the_hub_names_a_site_whose_prompts_are_too_large(accounts, tmp_path, monkeypatch):
    honest = Controller.prompts

    def inflate(_):
        monkeypatch.setattr(Controller, "prompts", lambda self, features: 1e9 * honest(self, features))

    meddle = once("s2", lambda query: is_turn(query, "begin"), inflate)
    with pytest.raises(EsnfedError, match="A prompt from s2 is too large"):
        Consortium(make_job(), accounts, tmp_path, meddle=meddle).train()


def test_a_site_refuses_turns_that_do_not_fit(plain, accounts, tmp_path):
    begin, feedback, held_out, verdicts = (
        plain[0].turns(name)[0][1].turn for name in ("begin", "feedback", "held-out", "verdicts")
    )
    consortium = Consortium(make_job(), accounts, tmp_path)
    wide = begin.prompter.model_copy(update={"readout": np.tile(begin.prompter.readout, 2)})
    with Federation(consortium.job, consortium, consortium.roster, run_id="run") as federation:
        with pytest.raises(EsnfedError, match="not for the prompts"):
            federation.each({"s0": Prompts(turn=feedback)})
        federation.each({"s0": Prompts(turn=begin)})
        for turn, change, complaint in (
            (feedback, {"step": 1}, "not for the prompts"),
            (feedback, {"gradients": feedback.gradients[:5]}, "shape of its prompts"),
            (feedback, {"gradients": feedback.gradients[0, 0, 0]}, "tokens, width"),
            (feedback, {"margins": np.ones((32, 2))}, "shape of its prompts"),
            (begin, {"round": 3}, "this many rounds"),
            (begin, {"prompter": wide}, "job's shape"),
            (held_out, {"count": 151}, "fewer held-out"),
            (held_out, {"count": 1 << 30}, "too large"),
            (verdicts, {"trained": verdicts.trained[1:]}, "one row of logits"),
        ):
            with pytest.raises(EsnfedError, match=complaint):
                federation.each({"s0": Prompts(turn=turn.model_copy(update=change))})


@pytest.mark.parametrize(
    ("job", "strategy", "complaint"),
    [
        (NARMA_JOB, {}, "only classifies"),
        (CREDIT_JOB, {"class_words": ["a"]}, "one word for each"),
        (CREDIT_JOB | {"task": {"kind": "classify", "classes": [0, 1, 2]}}, {"bottleneck": 2}, "at least 3"),
        (CREDIT_JOB | {"task": {"kind": "classify", "classes": list(range(63))}}, {}, "up to 62"),
    ],
)
def test_jobs_that_cannot_work_are_refused(job, strategy, complaint):
    with pytest.raises(EsnfedError, match=complaint):
        Job.of(job | {"strategy": {"name": "fedresprompt", **strategy}})


def test_a_wide_bottleneck_and_no_holdout_train_without_torch():
    strategy = {"name": "fedresprompt", "model": "linear", "rounds": 2, "bottleneck": 5, "tokens": 3}
    job = CREDIT_JOB | {"strategy": strategy, "validation": {"holdout": 0}}
    script = f"""
import sys
from esnfed_core.datasets import load_credit_default
from esnfed_simulations import simulate
run = simulate({job}, load_credit_default().head(1800), sites=3)
assert run.metrics is None and run.model.attachments["projection"].shape == (5, 3, 64)
assert run.model.attachments["projection"][2:].any()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
