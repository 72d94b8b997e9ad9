"""Prepared columns and the features made of them, against plain loops over the rows."""

import math
from dataclasses import replace

import numpy as np
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.features import feature_map_from
from esnfed_core.features.base import Rows
from esnfed_core.features.scorecard_echo_state import RESERVOIR_DEFAULTS, ScorecardEchoState
from esnfed_core.preparation.changes import SCORES, Changes
from esnfed_core.preparation.scaling import RawRows, Scaling
from esnfed_core.reservoir.settings import ReservoirSettings

SCALING = Scaling(
    np.array([0.5, 1.0]),
    np.array([2.0, 3.0]),
    np.zeros(1),
    np.ones(1),
    bounds=np.array([[-2.0, 0.0], [2.0, 30.0]]),
    knees=np.array([0, 0.1]),
    cuts=np.array([[-1.0, 0, 0], [0.5, 1, 4]]),
    patience=np.array([2.0]),
    n_levels=np.array([3]),
    flagged=np.array([0, 2]),
    changes=Changes(np.array([0, 1, 0]), np.array([1, 1, 3]), np.outer([1, 2, 3], SCORES), clipped=False),
)


def histories(seed=0, n=30):
    """With gaps in the values and in the calendar."""
    rng = np.random.default_rng(seed)
    periods = [np.flatnonzero(rng.random(rng.integers(1, 14)) < 0.8) - 5 for _ in range(n)]
    periods = [each for each in periods if len(each)]
    offsets = np.cumsum([0, *map(len, periods)])
    noise = rng.normal(size=(2, offsets[-1]))
    raw = np.column_stack([1.5 * noise[0], np.exp(2 * noise[1]), rng.integers(3, size=offsets[-1])])
    raw[rng.random(raw.shape) < 0.35] = np.nan
    return RawRows(raw, offsets, np.concatenate(periods))


def one_by_one(rows):
    def bent(a, b):
        return np.array([a, math.asinh(b / 0.1)])

    for first, end in zip(rows.offsets, rows.offsets[1:], strict=False):
        seen, filled = [{}, {}], {}
        for (*numbers, level), now in zip(rows.inputs[first:end], rows.periods[first:end], strict=True):
            for values, number in zip(seen, numbers, strict=True):
                values.update({} if math.isnan(number) else {now: number})
            fresh = [
                values[max(values)] if now - max(values, default=-99) <= 2 else np.nan for values in seen
            ]
            filled[now] = bent(*fresh)
            levels = (bent(*np.clip(fresh, *SCALING.bounds)) - SCALING.center) / SCALING.scale
            moves = [filled[now] - filled.get(now - lag, filled[now]) for lag in (1, 3)]
            changes = np.clip([moves[0][0], moves[0][1] / 2, moves[1][0] / 3], SCORES[0], SCORES[-1])
            flags, absent = np.isnan([numbers[0], level]), [now - lag not in filled for lag in (1, 3)]
            yield np.nan_to_num([*levels, *(level == np.arange(3)), *flags, *changes, *absent])


def features(pool=None, **settings):
    return ScorecardEchoState.of(SCALING, pool, ReservoirSettings(**RESERVOIR_DEFAULTS | settings))


def sweep(features, rows):
    return features.sweep(Rows(SCALING.inputs(rows), rows.offsets))


def test_prepared_columns_follow_their_definitions():
    rows = histories()
    np.testing.assert_allclose(SCALING.inputs(rows), list(one_by_one(rows)), atol=1e-12)
    assert [column.source for column in SCALING.columns] == [0, 1, 2, 2, 2, 0, 2, 0, 1, 0, None, None]


def test_compressing_is_the_inverse_hyperbolic_sine_to_rounding():
    sizes = np.concatenate([np.geomspace(1e-300, 1e36, 5001), np.linspace(0, 9, 5001), [np.nan]])
    numbers = np.column_stack([sizes, -sizes])
    for knees in ([1.0, 0.3], [1e-200, 7.0]):
        compressed = replace(SCALING, knees=np.array(knees)).compressed(numbers, clip=False)
        np.testing.assert_allclose(compressed, np.arcsinh(numbers / knees), rtol=1e-15)


def test_a_tie_among_changes_takes_the_middle_of_its_ranks():
    knots = np.minimum(SCORES - SCORES[10], 0)[None]
    ranked = np.array([[-1e-9, 0], [0, 0], [1e-9, 0]])
    Changes(np.array([0]), np.array([1]), knots, clipped=False).rank(ranked)
    np.testing.assert_allclose(ranked[:, 0], [SCORES[10], SCORES[10:].mean(), SCORES[-1]], atol=1e-8)


def test_scoring_period_by_period_gives_what_whole_histories_do():
    rows, made = histories(1), features()
    whole, owners = sweep(made, rows), np.repeat(np.arange(len(rows.offsets) - 1), np.diff(rows.offsets))
    memory, states = SCALING.blank_memory(owners[-1] + 1), np.zeros((owners[-1] + 1, made.n_states))
    for period in np.unique(rows.periods):
        now = np.flatnonzero(rows.periods == period)
        who, offsets = owners[now], np.arange(len(now) + 1)
        month = RawRows(rows.inputs[now], offsets, rows.periods[now], memory[who])
        prepared = Rows(SCALING.inputs(month), offsets, states[who])
        z, states[who] = made.product(prepared, np.eye(made.n_features), keep_states=True)
        memory[who] = month.memory
        np.testing.assert_array_equal(z, whole[now])


@pytest.mark.parametrize("pool", [None, "last", "mean", "both"])
def test_an_unchanged_borrower_is_the_same_from_its_fourth_row_on(pool):
    made, lengths = features(pool), [4, 5, 8, 32]
    rows = RawRows(np.tile([1.2, 7, 1], (sum(lengths), 1)), np.cumsum([0, *lengths]))
    z = sweep(made, rows)
    # The share of rows with no earlier one does depend on the length, and says so by name.
    kept = [column.role == "node" or column.source is not None or pool is None for column in made.columns]
    z = (z[rows.offsets[1:] - 1] if pool is None else z)[:, kept]
    np.testing.assert_allclose(z, np.broadcast_to(z[0], z.shape), atol=1e-7)


def test_pooled_features_are_the_last_and_the_mean_of_the_rows():
    rows = histories(2)
    z = sweep(features(), rows)
    means = np.add.reduceat(z, rows.offsets[:-1]) / np.diff(rows.offsets)[:, None]
    both = np.hstack([z[rows.offsets[1:] - 1], means[:, 1:]])
    np.testing.assert_allclose(sweep(features("both"), rows), both, atol=1e-12)
    assert np.abs(z).max() == 1


def test_a_columns_ramps_add_up_to_the_column():
    rows, scorecard = histories(3), features().without_nodes()
    low, high = scorecard.ends
    climbed = (sweep(scorecard, rows)[:, 1:] + 1) / 2 * (high - low)
    for at, column in enumerate(SCALING.inputs(rows).T):
        own = scorecard.of_columns == at
        np.testing.assert_allclose(low[own].min() + climbed[:, own].sum(axis=1), column, atol=1e-12)


def test_stored_arrays_are_refused_or_safe_whatever_is_done_to_them():
    made, rows, rng = features(size=8), histories(4, n=5), np.random.default_rng(0)
    stored = SCALING.to_arrays(), made.scorecard.to_arrays()
    refused = 0
    for part, name in [(part, name) for part, arrays in enumerate(stored) for name in arrays]:
        whole = stored[part][name].astype(float)
        spoiled = [None, whole[:0], whole.ravel()[0], whole[..., None], np.tile(whole, 2), whole[..., ::-1]]
        for value in (-1, 0, 0.5, 99, 1e9, 1e300, np.nan):
            spoiled.append(np.where(np.arange(whole.size) == rng.integers(whole.size), value, whole.ravel()))
            spoiled[-1] = spoiled[-1].reshape(whole.shape)
        for array in spoiled:
            arrays = [dict(each) for each in stored]
            arrays[part][name] = np.asarray(array)
            if array is None:
                del arrays[part][name]
            try:
                scaling = Scaling.from_arrays(arrays[0])
                scorecard = feature_map_from(scaling, None, arrays[1])
                with np.errstate(all="ignore"):
                    prepared = scaling.inputs(rows)
            except EsnfedError:
                refused += 1
                continue
            assert prepared.shape == (len(rows.inputs), scaling.width)
            assert np.abs(scorecard.sweep(Rows(np.nan_to_num(prepared), rows.offsets))).max() <= 1
    assert refused > 120
