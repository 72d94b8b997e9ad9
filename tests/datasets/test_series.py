"""Generators, embedded data and task helpers, against their equations and the esnfed library."""

from pathlib import Path

import numpy as np
import pytest
from esnfed import datasets as reference
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from esnfed_core import datasets
from esnfed_core.errors import EsnfedError

INPUTS = Path(__file__).parents[1] / "tables" / "inputs"


def test_narma10_is_finite_and_obeys_its_equation_for_every_seed():
    redrawn = 0
    for seed in range(1000):
        u, y = (column[:, 0] for column in datasets.narma10(600, seed, warmup=0))
        memory = sliding_window_view(y[:-1], 10).sum(axis=1)
        expected = 0.3 * y[9:-1] + 0.05 * y[9:-1] * memory + 1.5 * u[:-10] * u[9:-1] + 0.1
        assert np.abs(y[10:] - expected).max() < 1e-12
        assert y.max() <= 2
        redrawn += not np.array_equal(u, np.random.default_rng(seed).uniform(0, 0.5, 600))
    assert 0 < redrawn < 50


def test_narma10_gives_esnfeds_series():
    assert_allclose(datasets.narma10(500, 3), reference.narma10(500, 3))


def test_rossler_follows_an_independent_solver():
    def slope(_, p):
        return [-p[1] - p[2], p[0] + 0.2 * p[1], 0.2 + p[2] * (p[0] - 5.7)]

    times = np.arange(2000) * 0.005
    exact = solve_ivp(slope, (0, 10), [-1, 0, 3], t_eval=times, rtol=1e-11, atol=1e-12).y.T
    assert_allclose(datasets.rossler(2000, raw=True), exact, atol=1e-7)


@pytest.mark.parametrize("name", ["mackey_glass", "lorenz"])
def test_chaotic_series_have_esnfeds_shape_and_rhythm(name):
    u, y = getattr(datasets, name)(5000, seed=1)
    theirs = getattr(reference, name)(5000, seed=1)
    assert u.shape == y.shape == theirs[0].shape
    assert_array_equal(u[1:], y[:-1])
    assert_array_equal(u, getattr(datasets, name)(5000, seed=1)[0])
    # The two libraries integrate differently, so only the statistics agree.
    assert_allclose([u.std(), (y - u).std()], [theirs[0].std(), (theirs[1] - theirs[0]).std()], rtol=0.15)


@pytest.mark.parametrize("predict", ["next", "change"])
@pytest.mark.parametrize("normalize", [True, False])
def test_a_task_from_prices_is_esnfeds(predict, normalize):
    options, prices = (
        {"predict": predict, "normalize": normalize},
        datasets.crude_oil_frame()["price"].to_numpy(),
    )
    assert_allclose(
        datasets.from_array(prices, **options), reference.from_array(prices, **options), atol=1e-9
    )


def test_a_series_by_its_name():
    assert_array_equal(datasets.make_dataset("narma10", 50, rng=1), datasets.narma10(50, rng=1))
    with pytest.raises(EsnfedError, match="mackey_glass"):
        datasets.make_dataset("mackey", 50)


def test_helpers_cut_where_esnfeds_do():
    u = np.arange(23.0)[:, None]
    for ours, theirs in zip(datasets.split(u, -u, 0.6), reference.split(u, -u, 0.6), strict=True):
        assert_array_equal(ours, theirs)
    for ours, theirs in zip(datasets.partition_iid(u, -u, 5), reference.partition_iid(u, -u, 5), strict=True):
        assert_array_equal(ours, theirs)


def test_the_embedded_tables_have_their_published_sizes():
    credit = datasets.load_credit_default()
    assert credit.shape == (180_000, 7)
    assert credit.filter(month=6)["default"].sum() == 6636
    assert credit.filter(account=1)["bill"].to_list() == [0, 0, 0, 689, 3102, 3913]
    vowels = datasets.load_japanese_vowels()
    lengths = [len(utterance) for utterance in (*vowels.X_train, *vowels.X_test)]
    assert (len(vowels.y_test), min(lengths), max(lengths), vowels.X_train[0].shape) == (370, 7, 29, (20, 12))
    clients = datasets.group_clients(vowels.X_train, vowels.y_train, vowels.groups_train)
    assert [(len(X), set(y)) for X, y in clients] == [(30, {speaker}) for speaker in range(9)]


@pytest.mark.parametrize("path", sorted(INPUTS.glob("[!r]*.csv")), ids=lambda path: path.stem)
@pytest.mark.parametrize("column", ["spread", 1])
def test_load_csv_reads_forwards_in_time(path, column):
    u, y = datasets.load_csv(path, column, normalize=False)
    assert (u[:, 0].tolist(), y[:, 0].tolist()) == ([1.5, 1.7, 1.6], [1.7, 1.6, 2.0])


@pytest.mark.parametrize(
    "content",
    [
        "1.5\n2.5\n3.5\n",
        "2024-01-03,x,3.5\n2024-01-02,x,2.5\n2024-01-01,x,1.5\n",
        ",0\n0,1.5\n1,2.5\n2,3.5\n",
        "year,month,level,note\n2023,12,1.5,a\n2024,1,2.5,b\n2024,2,3.5,c\n",
    ],
)
def test_load_csv_takes_the_last_numbers_and_needs_no_header(tmp_path, content):
    (tmp_path / "series.csv").write_text(content)
    assert datasets.load_csv(tmp_path / "series.csv", normalize=False)[0].tolist() == [[1.5], [2.5]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: datasets.narma10(0), "n must be at least 1, but is 0"),
        (lambda: datasets.lorenz(100, dt=1), "dt must"),
        (lambda: datasets.from_array(np.ones((5, 2))), r"shape \(5, 2\)"),
        (lambda: datasets.from_array([1, np.inf, 2]), "position 1"),
        (lambda: datasets.from_array([1, 2], predict="level"), "'level'"),
        (lambda: datasets.split(np.ones(5), np.ones(5), 70), "train_frac.*70"),
        (lambda: datasets.partition_iid(np.ones(5), np.ones(4), 2), "u has 5, y has 4"),
        (lambda: datasets.load_csv(INPUTS / "refuse_ambiguous_dates.csv"), "day_first"),
        (lambda: datasets.load_csv(INPUTS / "refuse_duplicate_date.csv"), "2024-01-16"),
        (lambda: datasets.load_csv(INPUTS / "refuse_text_in_numbers.csv"), "1.7x"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(EsnfedError, match=message):
        call()
