"""Quantiles from pooled counts, against NumPy's from the pooled values."""

import numpy as np
import polars as pl
import pytest

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.preparing import take_census
from esnfed_core.statistics.base import LocalSums
from esnfed_core.tables import read_panel

N = 20_000
COLUMNS = {
    "normal": lambda rng: rng.normal(size=N),
    "amounts": lambda rng: np.exp(3 * rng.normal(size=N)),
    "signed amounts": lambda rng: np.exp(2 * rng.normal(size=N)) * rng.choice([-1, 1, 1], N),
    "far from zero": lambda rng: 1e9 + rng.normal(size=N),
    "tiny": lambda rng: 1e-25 * rng.normal(size=N),
    "huge": lambda rng: 1e30 * rng.normal(size=N),
}


def scaling_of(values, kind="classify"):
    data = {"entity": "id", "inputs": ["x"], "target": "y"}
    study = Study.parse({"data": data, "task": {"kind": kind}, "validation": {"holdout": 0}}, "")
    frame = pl.DataFrame({"id": np.arange(len(values)), "x": values, "y": np.arange(len(values)) % 2})
    return take_census(study, LocalSums(Dataset(study, read_panel(frame, study.data)))).scaling


@pytest.mark.parametrize("name", COLUMNS)
def test_bounds_cuts_and_moments_are_those_of_the_values(name):
    values = COLUMNS[name](np.random.default_rng(0))
    scaling = scaling_of(values)
    (low,), (high,) = scaling.bounds
    assert 0.0012 < np.mean(values < low) <= 0.002
    assert 0.0012 < np.mean(values > high) <= 0.002
    shares = [np.mean(values <= cut) for cut in scaling.cuts[0]]
    np.testing.assert_allclose(shares, [0.048, 0.202, 0.5, 0.798, 0.952], atol=0.03)
    levels = scaling.standardised(values[:, None])
    np.testing.assert_allclose([levels.mean(), levels.std()], [0, 1], atol=1e-6)
    assert (scaling.knees[0] > 0) == ("amounts" in name)
    if "amounts" in name:
        assert np.mean(np.abs(values) <= scaling.knees[0]) == pytest.approx(
            0.065, abs=0.02
        )  # 5%, rounded up to an edge


@pytest.mark.parametrize("values", [[0, 1], [-2, -1, 0, 3, 7]])
def test_small_whole_numbers_are_found_exactly(values):
    scaling = scaling_of(np.random.default_rng(0).choice(values, N).astype(float))
    assert scaling.bounds.ravel().tolist() == [values[0], values[-1]]
    assert set(scaling.cuts[0]) <= set(values)


def test_a_flag_that_is_rarer_than_the_tail_is_kept():
    assert scaling_of(1.0 * (np.arange(N) < 10)).bounds.ravel().tolist() == [0, 1]


@pytest.mark.parametrize("kind", ["classify", "regress"])
@pytest.mark.parametrize("value", [0, 0.1, -7e12])
def test_a_constant_column_stays_still_whatever_one_cell_holds(kind, value):
    values = np.full(500, float(value))
    values[3] = 1e308
    assert np.abs(scaling_of(values, kind).standardised(values[:, None])).max() < 1e-9


@pytest.mark.parametrize("name", COLUMNS)
def test_no_true_value_of_a_signal_is_cut_off(name):
    values = COLUMNS[name](np.random.default_rng(1))
    assert not scaling_of(values, "regress").outside(values[:, None]).any()
