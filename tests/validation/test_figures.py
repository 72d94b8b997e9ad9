"""Each figure from tallies that add up, against the same figure found from the rows another way."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import average_precision_score, roc_auc_score

from esnfed_core.scores.classes import ClassMetric
from esnfed_core.scores.grades import MasterScale, concentration, migration_tests, psi


def portfolio(n, level, seed=0):
    rng = np.random.default_rng(seed)
    pds = 1 / (1 + np.exp(-rng.normal(level, 1.8, n)))
    return pds, (rng.random(n) < pds).astype(float)


def summary_of_three_sites(pds, defaults):
    metric = ClassMetric(2, MasterScale())
    sites = [metric.tally([np.column_stack([1 - pds, pds])[at::3]], defaults[at::3]) for at in range(3)]
    assert {name: each.shape for name, each in sites[0].items()} == metric.shapes(1)
    return metric.summarise({name: sum(site[name] for site in sites) for name in sites[0]}, [])


@pytest.mark.parametrize("level", [-9, -6, -1])
def test_ranking_agrees_with_scikit_learn_and_scipy(level):
    pds, defaults = portfolio(150_000, level)
    scores, area = summary_of_three_sites(pds, defaults), roc_auc_score(defaults, pds)
    assert scores["auc"] == pytest.approx(area, abs=3e-4)
    assert scores["gini"] == pytest.approx(2 * area - 1, abs=6e-4)
    assert scores["ks"] == pytest.approx(stats.ks_2samp(pds[defaults == 0], pds[defaults == 1])[0], abs=0.005)
    assert scores["average_precision"] == pytest.approx(average_precision_score(defaults, pds), abs=0.002)


def test_each_grade_has_its_counts_and_the_jeffreys_test():
    pds, defaults = portfolio(20_000, -5)
    scores, floor = summary_of_three_sites(pds * 0.7, defaults), 0
    for row in scores["grades"]:
        inside, floor = (floor < pds * 0.7) & (pds * 0.7 <= row["up_to"]), row["up_to"]
        names, failed = inside.sum(), defaults[inside].sum()
        posterior = stats.beta(failed + 0.5, names - failed + 0.5)
        assert (row["names"], row["defaults"]) == (names, failed)
        assert row["jeffreys"] == pytest.approx(posterior.cdf(0.7 * pds[inside].mean()))
        assert row["interval"][1] == pytest.approx(posterior.ppf(0.975))
    assert scores["portfolio"]["names"] == 20_000
    assert scores["portfolio"]["jeffreys"] < 0.001
    assert max(names for names, _ in scores["reliability_counts"]) < 4000


def test_concentration_follows_the_ecb():
    now, then = np.array([5.0, 20, 400, 60, 15]), np.array([80.0, 120, 150, 100, 50])
    cv_now, cv_then = (math.sqrt(5 * sum((n / sum(each) - 1 / 5) ** 2 for n in each)) for each in (now, then))
    found = concentration(now, then)
    assert found["herfindahl"] == pytest.approx(1 + math.log(sum((now / 500) ** 2), 5))
    z = math.sqrt(4) * (cv_now - cv_then) / math.sqrt(cv_now**2 * (0.5 + cv_now**2))
    assert found["p_value"] == pytest.approx(stats.norm.sf(z))
    assert [concentration(each)["herfindahl"] for each in (np.ones(4), np.eye(4)[1])] == pytest.approx([0, 1])


def test_psi_is_the_symmetric_divergence():
    before, after = np.array([100.0, 300, 0, 600]), np.array([50.0, 40, 0, 110])
    assert psi(before, after) == pytest.approx(stats.entropy(before, after) + stats.entropy(after, before))
    assert 1 < psi(np.array([100.0, 0]), np.array([0.0, 100])) < math.inf


def test_migration_follows_the_ecb():
    counts = np.random.default_rng(0).integers(1, 60, (6, 8)).astype(float)
    found, names, cells = migration_tests(counts), counts.sum(axis=1), list(np.ndindex(6, 6))
    p = counts / names[:, None]
    for key, side in (("upper_bandwidth", 1), ("lower_bandwidth", -1)):
        moves = [(i, j) for i, j in cells if np.sign(j - i) == side]
        norm = sum(max(abs(i + 1 - 6), i) * names[i] * p[i, j] for i, j in moves)
        assert found[key] == pytest.approx(sum(abs(i - j) * names[i] * p[i, j] for i, j in moves) / norm)
    failed = []
    for i, j in cells:
        own, inner = p[i, j], p[i, j + 1 if j < i else j - 1]
        z = (inner - own) / math.sqrt((own * (1 - own) + inner * (1 - inner) + 2 * own * inner) / names[i])
        failed += [[i + 1, j + 1]] if i != j and stats.norm.cdf(z) < 0.05 else []
    assert found["out_of_order"] == failed != []
