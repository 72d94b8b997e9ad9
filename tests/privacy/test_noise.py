"""The accounting and the sampler, against theory and Google's dp-accounting."""

import math
import os

import dp_accounting
import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution
from scipy import stats

from esnfed_core.errors import EsnfedError
from esnfed_protocols.privacy import PrivacySettings, epsilon_of, gaussian_sigma, rho_of, sampler
from esnfed_protocols.privacy.mechanism import GRID, site_deviation, with_noise

BUDGETS = [(0.1, 1e-5), (1, 1e-5), (3, 1e-8), (8, 1e-3)]
# The noise cannot be seeded, so each statistical check is one that fails by chance once in 10⁹ runs.
CHANCE = 1e-9


@pytest.mark.parametrize(("epsilon", "delta"), BUDGETS)
def test_analytic_sigma_matches_dp_accounting(epsilon, delta):
    expected = 2.5 * dp_accounting.get_sigma_gaussian(epsilon, delta)
    assert gaussian_sigma(epsilon, delta, 2.5) == pytest.approx(expected, rel=1e-6)


def test_classic_sigma_is_the_textbook_one_and_only_where_it_is_proven():
    assert gaussian_sigma(0.5, 1e-5, 1, method="classic") == pytest.approx(9.6896, rel=1e-4)
    with pytest.raises(EsnfedError, match="analytic"):
        gaussian_sigma(2, 1e-5, 1, method="classic")


@pytest.mark.parametrize("arguments", [(0, 1e-5, 1), (1, 0, 1), (1, 1, 1), (1, 1e-5, -1), (math.nan, 0.1, 1)])
def test_sigma_refuses_what_is_no_budget(arguments):
    with pytest.raises(EsnfedError):
        gaussian_sigma(*arguments)


@pytest.mark.parametrize(("epsilon", "delta"), BUDGETS)
def test_a_budget_split_among_releases_composes_to_its_epsilon(epsilon, delta):
    rho = PrivacySettings(epsilon=epsilon, delta=delta).rho
    deviations = [site_deviation(1, share * rho, 1) for share in (0.01, 0.05, 0.2, 0.67, 0.07)]
    releases = dp_accounting.ComposedDpEvent([dp_accounting.GaussianDpEvent(each) for each in deviations])
    accountant = dp_accounting.rdp.RdpAccountant(np.geomspace(1.1, 1000, 500)).compose(releases)
    assert 0.99 * epsilon < accountant.get_epsilon(delta) <= epsilon
    assert epsilon_of(rho_of(epsilon, delta), delta) == pytest.approx(epsilon)


def test_the_bound_holds_for_the_discrete_gaussian_and_wastes_little():
    exact = privacy_loss_distribution.from_discrete_gaussian_mechanism(
        sigma=site_deviation(3, rho_of(1, 1e-5), 1), sensitivity=3
    )
    assert 0.9 < exact.get_epsilon_for_delta(1e-5) <= 1


@pytest.mark.parametrize("sigma", [1, 3, 10])
@pytest.mark.parametrize("most_words", [40, 1 << 18])
def test_draws_follow_the_discrete_gaussian(monkeypatch, sigma, most_words):
    """With 40 words at a time, about every second draw runs out of them and is replayed."""
    monkeypatch.setattr(sampler, "_MOST_WORDS", most_words)
    draws = sampler.discrete_gaussian(sigma, 300_000 if most_words > 40 else 30_000)
    values = np.arange(-20 * sigma, 20 * sigma + 1)
    chances = np.exp(-(values**2) / (2 * sigma**2))
    expected = np.bincount(values.clip(-3 * sigma, 3 * sigma) + 3 * sigma, chances / chances.sum())
    observed = np.bincount(draws.clip(-3 * sigma, 3 * sigma) + 3 * sigma)
    assert stats.chisquare(observed, expected * len(draws)).pvalue > CHANCE


def test_wide_noise_is_gaussian_with_no_gaps_in_its_low_bits():
    steps = (with_noise(np.full(200_000, 0.1), 7.0) / GRID).astype(np.int64)
    assert stats.kstest((steps * GRID - 0.1) / 7, "norm").pvalue > CHANCE
    assert stats.chisquare(np.bincount(steps % 256)).pvalue > CHANCE
    assert stats.pearsonr(steps[1:], steps[:-1]).pvalue > CHANCE


def test_the_operating_system_is_the_only_source_of_noise(monkeypatch):
    def draws():
        monkeypatch.setattr(os, "urandom", np.random.default_rng(0).bytes)
        return sampler.discrete_gaussian(1000, 50).tolist()

    np.random.seed(0)
    first = sampler.discrete_gaussian(1000, 50).tolist()
    np.random.seed(0)
    assert first != sampler.discrete_gaussian(1000, 50).tolist()
    assert draws() == draws()
