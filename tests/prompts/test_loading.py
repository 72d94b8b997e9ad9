"""Opening language models, and scoring saved controllers through them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from esnfed_core.errors import EsnfedError
from esnfed_server import language_model
from esnfed_server.language_model import link_of, open_language_model
from esnfed_simulations import simulate
from support.language_models import WORDS, save_tiny, tiny_network
from support.samples import CREDIT_JOB


@pytest.fixture
def folder(tmp_path):
    return Path(save_tiny(tmp_path / "tiny"))


def configure(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


def test_class_tokens_are_chosen_or_named(folder):
    assert open_language_model(str(folder), 3).wiring.class_words == ("A", "B", "C")
    named = open_language_model(str(folder), 2, ["bad", "good"]).wiring
    assert named.class_tokens == (WORDS.index("bad"), WORDS.index("good"))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["good", "very bad"], "'very bad' is not a single token"),
        (["good", "good bad"], "not a single token"),
        (["good", "unheard"], "not a single token"),
        (["good", ""], "not a single token"),
        (["good", "GOOD"], "the same token as 'good'"),
    ],
)
def test_class_words_must_be_distinct_single_tokens(folder, words, complaint):
    with pytest.raises(EsnfedError, match=complaint):
        open_language_model(str(folder), 2, words)


def test_too_few_letters_asks_for_words(folder):
    with pytest.raises(EsnfedError, match="class_words"):
        open_language_model(str(folder), 27)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(language_model, "find_spec", lambda name: None)
    with pytest.raises(EsnfedError, match=r"esnfed-flower\[llm\]"):
        open_language_model("any/model", 2)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(EsnfedError, match="neither a folder nor a model"):
        open_language_model(str(tmp_path / "absent"), 2)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"model_type": "t5"}, "not a causal language model"),
        ({"quantization_config": {"quant_method": "mxfp4"}}, "quantised"),
        ({"n_layer": 3}, "lacks weights"),
        ({"n_embd": 32}, "cannot be read"),
    ],
)
def test_unusable_models_are_explained(folder, settings, complaint):
    configure(folder, **settings)
    with pytest.raises(EsnfedError, match=complaint):
        open_language_model(str(folder), 2)


def test_a_model_s_own_code_never_runs(folder):
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    configure(folder, model_type="own", auto_map={"AutoConfig": "own.A", "AutoModelForCausalLM": "own.B"})
    with pytest.raises(EsnfedError, match="no code of its own"):
        open_language_model(str(folder), 2)
    assert not (folder / "ran").exists()


def test_pickled_weights_are_never_read(folder, monkeypatch):
    for name in ("pytorch_model.bin", "adapter_model.bin"):
        torch.save(tiny_network("gpt2").state_dict(), folder / name)
    configure(folder, transformers_weights="adapter_model.bin")
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("a pickle was opened"))
    open_language_model(str(folder), 2)
    (folder / "model.safetensors").unlink()
    with pytest.raises(EsnfedError, match="no safetensors weights"):
        open_language_model(str(folder), 2)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, credit_sample):
    name = save_tiny(tmp_path_factory.mktemp("tiny"))
    strategy = {"name": "fedresprompt", "model": name, "rounds": 2, "tokens": 2, "loss": "vocabulary"}
    return simulate(CREDIT_JOB | {"strategy": strategy}, credit_sample, sites=3).model, name


def test_a_moved_model_scores_the_same_and_a_changed_one_is_refused(trained, credit_sample, tmp_path):
    model, name = trained
    moved = str(shutil.copytree(name, tmp_path / "moved"))
    here, there = (model.predict(credit_sample, link=link_of(model, place)) for place in (None, moved))
    assert here.equals(there) and here["p_1"].std() > 0.01
    with pytest.raises(EsnfedError, match="weights have changed"):
        link_of(model, save_tiny(tmp_path / "other", seed=1))


def test_a_model_file_that_does_not_add_up_is_refused(trained):
    model, _ = trained
    wiring, arrays = model.about["language_model"], model.attachments
    for changes in (
        {"about": {}},
        {"about": {"language_model": wiring | {"class_tokens": [1]}}},
        {"about": {"language_model": wiring | {"class_tokens": [1, 10**6]}}},
        {"about": {"language_model": wiring | {"start_token": -1}}},
        {"attachments": {}},
        {"attachments": arrays | {"projection": np.ones((2, 3))}},
        {"attachments": arrays | {"mean_prompt": arrays["mean_prompt"] * np.nan}},
    ):
        with pytest.raises(EsnfedError):
            link_of(replace(model, **changes))
