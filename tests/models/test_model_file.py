from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file

from esnfed_core import stored
from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_core.models.model import Model, load_model
from esnfed_simulations import simulate
from support.samples import NARMA_JOB, narma_frame


@pytest.fixture(scope="module")
def model():
    return simulate(NARMA_JOB, narma_frame(900), sites=3).model


def test_a_saved_model_predicts_the_same(model, tmp_path):
    model.save(tmp_path / "m.safetensors")
    frame = narma_frame(100, seed=1).drop("y")
    assert load_model(tmp_path / "m.safetensors").predict(frame).equals(model.predict(frame))
    assert "member0.weights" in load_file(tmp_path / "m.safetensors")


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:100],
        lambda content: content[:-1],
        lambda content: content[:-900] + bytes([content[-900] ^ 1]) + content[-899:],
        lambda content: content.replace(b"regress", b"regresz"),
    ],
)
def test_a_damaged_file_is_refused(model, damage):
    with pytest.raises(EsnfedError, match="cut short, damaged"):
        Model.from_bytes(damage(model.to_bytes()))


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(EsnfedError, match=r"format 99\. Upgrade"):
        Model.from_bytes(stored.pack("model", 99, {}, {}))


def test_only_warm_up_rows_are_blank(model):
    blank = model.predict(narma_frame(100))["prediction"].is_null()
    assert 0 < model.warm_up <= 30
    assert blank.to_list() == [at < model.warm_up for at in range(100)]


def test_fifty_and_fifty_rows_equal_a_hundred(model):
    frame, scorer = narma_frame(100, seed=2), model.scorer()
    halves = pl.concat([scorer.score(frame[:50]), scorer.score(frame[50:])])
    np.testing.assert_allclose(halves.to_numpy(), model.predict(frame).to_numpy(), atol=1e-10)
    assert scorer.score(frame).is_empty()


def test_entities_resume_on_their_own():
    frame = pl.concat(narma_frame(300, seed).with_columns(id=pl.lit(f"00{seed}")) for seed in range(3))
    model = simulate(NARMA_JOB | {"data": NARMA_JOB["data"] | {"entity": "id"}}, frame).model
    scorer = model.scorer()
    pieces = [scorer.score(frame.filter(pl.col("t") < 120, pl.col("id") != "000")), scorer.score(frame)]
    joined, whole = pl.concat(pieces).sort("id", "t"), model.predict(frame)
    assert joined.select("id", "t").equals(whole.select("id", "t"))
    np.testing.assert_allclose(joined["prediction"], whole["prediction"], atol=1e-10)


def test_a_state_belongs_to_one_model(model, tmp_path):
    model.scorer().save(tmp_path / "state")
    with pytest.raises(EsnfedError, match="another model"):
        simulate(NARMA_JOB, narma_frame(300, seed=5)).model.scorer(tmp_path / "state")


def test_a_state_is_refused_by_another_readout_or_task_on_the_same_reservoir(tmp_path):
    job = NARMA_JOB | {"task": {"kind": "forecast"}}
    model = simulate(job, narma_frame(900)).model
    model.scorer().save(tmp_path / "state")
    replace(model, about={}).scorer(tmp_path / "state")
    (member,) = model.members
    for changes in (
        {"members": (replace(member, weights=member.weights + 1),)},
        {"interval": 2 * model.interval},
        {"task": model.task.model_copy(update={"horizon": 5})},
        {"task": model.task.model_copy(update={"predict": "change"})},
        {"data": model.data.model_copy(update={"target": "other"})},
    ):
        with pytest.raises(EsnfedError, match="another model"):
            replace(model, **changes).scorer(tmp_path / "state")


def test_a_failed_write_touches_no_file(tmp_path):
    (tmp_path / "first").write_bytes(b"old")
    with pytest.raises(EsnfedError, match="Cannot write"):
        write_atomically({tmp_path / "first": b"new", tmp_path / "first" / "second": b"new"})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"first": b"old"}
