import itertools
import math
import os
from fractions import Fraction

import numpy as np
import pytest

from esnfed_core.errors import EsnfedError, Refusal
from esnfed_protocols.roster import MAX_SITES
from esnfed_protocols.secure_sum import masks, ring, shamir

NARROW, WIDE = ring.ring_for(raw_units=False), ring.ring_for(raw_units=True)


def masked_sum(field, rows):
    keys = [os.urandom(32) for _ in rows]
    total = np.zeros(field.shape(len(rows[0])), np.uint32)
    for key, row in zip(keys, rows, strict=True):
        ring.add(total, field.mask(np.array(row, float), [(key, 1)]))
    return field.unmask(total, [(key, -1) for key in keys])


def test_small_and_large_values_add_up():
    assert masked_sum(NARROW, [[0.5], [9], [2000]]).tolist() == [2009.5]


@pytest.mark.parametrize(("field", "powers"), [(NARROW, (-3, 15)), (WIDE, (-130, 150))])
def test_totals_are_the_exact_sum_rounded(field, powers):
    rng = np.random.default_rng(0)
    rows = rng.uniform(1, 2, (7, 20_000)) * rng.choice([-1, 1], (7, 20_000))
    rows *= 10 ** rng.uniform(*powers, 20_000)
    exact = [math.fsum(column) for column in rows.T]
    np.testing.assert_allclose(masked_sum(field, rows), exact, rtol=3e-16)


@pytest.mark.parametrize("field", [NARROW, WIDE])
def test_limbs_are_twos_complement_fixed_point(field):
    values = np.array([-1.0, 1 / 3, -(2.0**-64), -12345.678, 0.0])
    for value, limbs in zip(values, field.mask(values, []), strict=False):
        expected = round(Fraction(value) * 2 ** (32 * field.words)) % 2 ** (64 * field.words)
        assert int.from_bytes(limbs.tobytes(), "little") == expected


@pytest.mark.parametrize("field", [NARROW, WIDE])
def test_the_most_sites_at_the_bound_do_not_overflow(field):
    largest = field.bound * (1 - 1e-12)
    total = masked_sum(field, [[largest, -largest]] * MAX_SITES)
    np.testing.assert_allclose(total, [largest * MAX_SITES, -largest * MAX_SITES], rtol=3e-16)


@pytest.mark.parametrize("value", [NARROW.bound, -NARROW.bound, np.inf, np.nan])
def test_a_value_past_the_bound_is_refused(value):
    with pytest.raises(Refusal, match="cannot hold"):
        NARROW.mask(np.array([1.0, value]), [])


def test_a_mask_left_on_is_noticed():
    with pytest.raises(EsnfedError, match="did not cancel"):
        NARROW.unmask(NARROW.mask(np.ones(4), [(os.urandom(32), 1)]), [])


def test_any_threshold_of_shares_rebuilds_a_secret_and_fewer_do_not():
    secret = shamir.random_secret()
    shares = shamir.split(secret, holders=6, threshold=4)
    for size in (3, 4, 5):
        for holders in itertools.combinations(range(6), size):
            rebuilt = shamir.combine([shares[holder] for holder in holders], shamir.weights(holders))
            assert (rebuilt == secret) == (size >= 4)


def test_the_threshold_is_two_thirds_rounded_up():
    assert [masks.threshold(n) for n in (1, 2, 3, 4, 5, 6, 10, 100)] == [1, 2, 2, 3, 4, 4, 7, 67]
