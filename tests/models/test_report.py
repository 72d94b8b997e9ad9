import re
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

from esnfed_core.models.monitoring import evaluate
from esnfed_core.scores.calibration import SCORE_EDGES, class_histograms, fit_probabilities, probabilities
from esnfed_simulations import simulate
from support.samples import CREDIT_JOB, NARMA_JOB, narma_frame

HOSTILE = "<script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_names_stay_text_and_the_page_needs_nothing_else(credit_sample, tmp_path):
    labels = ["<b>good", "</style><img src=x>"]
    frame = credit_sample.with_columns(pl.col("default").replace_strict([0, 1], labels)).rename(
        {"default": HOSTILE}
    )
    job = CREDIT_JOB | {"data": CREDIT_JOB["data"] | {"target": HOSTILE}}
    simulate(job | {"task": {"kind": "classify", "classes": labels}}, frame, tmp_path, sites=3)
    for path, question in (
        ("report.html", "obvious alternative?"),
        ("sites/site-1/report.html", "worth joining?"),
    ):
        page = Page(tmp_path / path)
        assert all(text in page.text for text in (HOSTILE, *labels, question, "ROC curve", "Calibration"))
        assert not page.tags & {"script", "img", "b", "link"}
        assert not page.attributes & {"src", "href"}


def test_a_site_is_compared_with_itself_alone(tmp_path):
    run = simulate(NARMA_JOB | {"reservoir": {"size": 100}}, narma_frame(4000), tmp_path, sites=20)
    gains = [own["baselines"]["This site alone"]["model_gain"]["mean"] for own in run.own_scores.values()]
    assert np.mean(gains) > 0.3
    assert sum(own["examples"] for own in run.own_scores.values()) == run.metrics["examples"]
    assert not re.search(
        "alone", (tmp_path / "report.html").read_text() + (tmp_path / "run.json").read_text()
    )


def test_evaluation_scores_new_data_and_flags_drift():
    job = NARMA_JOB | {"data": NARMA_JOB["data"] | {"inputs": ["u", "noise"]}}

    def with_noise(frame, mean):
        return frame.with_columns(noise=np.random.default_rng(0).normal(mean, 1, len(frame)))

    model = simulate(job, with_noise(narma_frame(900), 0), sites=3).model
    new = with_noise(narma_frame(500, seed=3), 2)
    record, errors = evaluate(model, new), model.predict(new)["prediction"] - new["y"]
    assert record["metrics"]["rmse"] == pytest.approx((errors**2).mean() ** 0.5)
    assert {name: drift["drifted"] for name, drift in record["drift"].items()} == {"u": False, "noise": True}
    assert record["drift"]["noise"]["mean"] == pytest.approx(new["noise"].mean())


def test_calibration_recovers_known_probabilities():
    rng = np.random.default_rng(0)
    score = rng.uniform(0, 1, 100_000)
    chance = 1 / (1 + np.exp(-(6 * score - 4)))
    scores, labels = np.column_stack([1 - score, score]), rng.random(len(score)) < chance
    calibration = fit_probabilities(class_histograms(scores, labels, SCORE_EDGES))
    np.testing.assert_allclose(probabilities(scores, calibration)[:, 1], chance, atol=0.01)
