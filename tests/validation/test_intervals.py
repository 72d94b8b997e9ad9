"""The AUC's 95% interval covers the truth, on shapes of score that its constant was not chosen on."""

import numpy as np
import pytest
from scipy.special import expit

from esnfed_core.scores.calibration import histogram
from esnfed_core.scores.classes import PROBABILITY_EDGES, ClassMetric
from esnfed_core.scores.noisy import noisy_auc
from esnfed_core.scores.ranking import auc, auc_interval
from esnfed_core.statistics.noisy.base import spread_over

# Log-odds of defaults, where those of survivors are standard logistic, less 5.
SHAPES = {
    "no skill": lambda rng, n: rng.logistic(0, 1, n),
    "fair": lambda rng, n: rng.gumbel(1, 1.5, n),
    "strong": lambda rng, n: rng.logistic(4, 1, n),
    "one in ten unforeseen": lambda rng, n: rng.logistic(5 * (rng.random(n) > 0.1), 1, n),
}


def ranks_of(rng, shape, n_survivors, n_defaults):
    scores = rng.logistic(0, 1, n_survivors), SHAPES[shape](rng, n_defaults)
    return np.array([histogram(expit(each - 5), PROBABILITY_EDGES) for each in scores])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("n_defaults", [5, 10, 30, 300])
def test_coverage(shape, n_defaults):
    rng = np.random.default_rng(n_defaults)
    truth = auc(ranks_of(rng, shape, 200_000, 200_000))
    samples = (ranks_of(rng, shape, 1000, n_defaults) for _ in range(500))
    low, high = np.array([auc_interval(auc(each), each, each.sum(axis=1)) for each in samples]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    assert n_defaults < 300 or np.mean(high - low) < 1.2 * 2 * 1.96 * np.std(high + low) / 2


@pytest.mark.parametrize("shape", ["fair", "one in ten unforeseen"])
@pytest.mark.parametrize(("n_defaults", "n_knots"), [(150, 5), (2000, 9)])
def test_coverage_under_privacy_noise(shape, n_defaults, n_knots):
    rng, covered = np.random.default_rng(0), []
    truth = auc(ranks_of(rng, shape, 200_000, 200_000))
    for _ in range(300):
        pds = [expit(each - 5) for each in (rng.logistic(0, 1, 5000), SHAPES[shape](rng, n_defaults))]
        levels = np.sin(np.pi / 2 * np.linspace(0.04, 0.96, n_knots))
        knots = np.array([0, *np.quantile(np.concatenate(pds), levels), 1])
        counts = np.array([[spread_over(knots, each, np.ones(len(each))) for each in pds]])
        low, high = noisy_auc(counts + rng.normal(0, 7, counts.shape), 7)["auc_interval"]
        covered.append(low <= truth <= high)
    assert np.mean(covered) >= 0.92
    assert noisy_auc(counts, n_defaults)["auc"] is None


def test_rows_that_repeat_a_name_do_not_narrow_it():
    rng, metric = np.random.default_rng(0), ClassMetric(2)
    labels = np.arange(500.0) < 20
    pds = expit(rng.normal(2 * labels - 3))
    answers = np.column_stack([1 - pds, pds])
    once = metric.tally([answers], labels)
    monthly = metric.tally([answers.repeat(12, axis=0)], labels.repeat(12), np.arange(0, 6000, 12))
    assert metric.scores(monthly, 0)["auc_interval"] == pytest.approx(metric.scores(once, 0)["auc_interval"])
