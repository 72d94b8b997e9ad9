"""The solvers on plain arrays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esnfed_core import solvers
from esnfed_core.errors import EsnfedError
from esnfed_core.solvers import losses
from esnfed_core.solvers.sparse import kkt_residual, solve_elastic_net

RNG = np.random.default_rng(0)
Z = np.column_stack([np.ones(2000), RNG.normal(size=(2000, 12))])
TRUE = np.array([[3.0, 2, -1, 0.5, *[0] * 9]]).T
NOISE = RNG.normal(size=(2000, 1))


@pytest.mark.parametrize(
    "fit", [solvers.fit_ridge, solvers.fit_lasso, solvers.fit_elastic_net, solvers.fit_huber]
)
@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_defaults_recover_known_weights_in_any_units(fit, unit):
    solution = fit(Z, unit * (Z @ TRUE + 0.1 * NOISE))
    assert solution.converged
    np.testing.assert_allclose(solution.weights / unit, TRUE, atol=0.02)


@pytest.mark.parametrize("fit", [solvers.fit_huber, lambda *data: solvers.fit_quantile(*data, [0.5])])
def test_robust_losses_shrug_off_outliers_a_million_times_the_noise(fit):
    targets = Z @ TRUE + 0.1 * NOISE
    targets[::30] = 1e5
    np.testing.assert_allclose(fit(Z, targets).weights, TRUE, atol=0.02)


def test_quantiles_of_normal_noise_shift_only_the_intercept():
    solution = solvers.fit_quantile(Z, Z @ TRUE + NOISE, [0.1587, 0.5, 0.8413])
    np.testing.assert_allclose(solution.weights, TRUE + np.eye(13, 1) * [-1, 0, 1], atol=0.12)
    assert (np.diff(solution.predict(1000 * Z)) >= 0).all()


def test_logistic_learns_labels_that_come_sorted():
    order = np.argsort(Z[:, 1])
    labels = np.array(["a", "b", "c"])[np.digitize(Z[order, 1], [-0.5, 0.5])]
    chosen = solvers.fit_logistic(Z[order], labels).predict(Z[order]).argmax(axis=1)
    assert np.mean(np.array(["a", "b", "c"])[chosen] == labels) > 0.98


@pytest.mark.parametrize("fit", [solvers.fit_lasso, solvers.fit_huber, solvers.fit_quantile])
@pytest.mark.parametrize("constant", [0.0, 7.0])
def test_a_constant_target_is_fitted_by_the_intercept(fit, constant):
    np.testing.assert_allclose(fit(Z[:200], np.full(200, constant)).predict(Z), constant, atol=1e-6)


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(3, 40), st.integers(-8, 2), st.sampled_from([0.0, 1e-6, 1.0]))
def test_the_active_set_is_exact_with_repeated_columns_and_too_few_rows(seed, n_rows, log_l1, l2):
    rng = np.random.default_rng(seed)
    columns = np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, 12)), np.zeros(n_rows)])
    joined = np.column_stack([columns, columns[:, :3], rng.normal(size=(n_rows, 2))])
    gram, penalised = joined.T @ joined, np.append(0, np.ones(16))
    weights = solve_elastic_net(gram, penalised, 10.0**log_l1, l2)
    assert kkt_residual(gram, penalised, 10.0**log_l1, l2, weights) < 1e-10
    assert kkt_residual(gram, penalised, 10.0**log_l1, l2, weights + 0.01) > 1e-8


@pytest.mark.parametrize(
    ("loss", "n_outputs"),
    [
        (lambda scores, targets: losses.huber(scores, targets, 0.7), 1),
        (lambda scores, targets: losses.pinball(scores, targets, 0.9, 0.2), 1),
        (losses.logistic, 1),
        (losses.logistic, 3),
    ],
)
def test_gradients_and_curvatures_are_the_losss_derivatives(loss, n_outputs):
    scores, targets = Z[:50, 1 : 1 + n_outputs], np.eye(3)[np.arange(50) % 3, :n_outputs]
    step = 1e-6 * np.eye(n_outputs)[0]
    below, at, above = (loss(scores + sign * step, targets) for sign in (-1, 0, 1))
    np.testing.assert_allclose(
        (above.values - below.values).sum(axis=1) / 2e-6, at.gradients[:, 0], atol=1e-6
    )
    np.testing.assert_allclose(
        (above.gradients - below.gradients)[:, 0] / 2e-6, at.curvatures[:, 0], atol=1e-6
    )


def test_running_out_of_rounds_warns():
    with pytest.warns(RuntimeWarning, match="before it converged"):
        assert not solvers.fit_huber(Z, NOISE, delta=0.1, l2=1.0, rounds=2).converged


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solvers.fit_lasso(Z[:, 1:], NOISE), "column of ones"),
        (lambda: solvers.fit_lasso(Z, NOISE[1:]), "shape"),
        (lambda: solvers.fit_lasso(Z, NOISE, l1=-1), "l1"),
        (lambda: solvers.fit_huber(Z, NOISE * np.nan), "NaN"),
        (lambda: solvers.fit_huber(Z, Z[:, :2]), "shape"),
        (lambda: solvers.fit_quantile(Z, NOISE, [0.9, 0.1]), "rises"),
        (lambda: solvers.fit_logistic(Z, np.ones(2000)), "two classes"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(EsnfedError, match=message):
        call()
