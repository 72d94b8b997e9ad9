import math
import os
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from esnfed_core.errors import EsnfedError
from esnfed_core.precision import ANY_UNITS, STANDARDISED, Precision
from esnfed_protocols.roster import MAX_SITES
from esnfed_protocols.secure_sum.packing import Overflow, Packing, RunningTotal

# Rings of 2, 3, 4, 6, 8, 9, 15 and 127 bytes, among four sites.
PRECISIONS = [*(Precision.of(1000, bits) for bits in (13, 21, 29, 45, 61, 62)), STANDARDISED, ANY_UNITS]


def uploads_of(packing, rows):
    """Each site shares a mask with the next."""
    keys = [os.urandom(32) for _ in rows]
    return [
        packing.mask(row, [(keys[at], 1), (keys[at - 1], -1)], overflowed=not packing.holds(row))
        for at, row in enumerate(np.array(rows, float))
    ]


def total_of(packing, uploads):
    total = RunningTotal(packing)
    for upload in uploads:
        total.add_masked(upload)
    return total.read()


def test_a_ring_is_as_narrow_as_the_cohort_allows():
    def width(precision, n_sites):
        return Packing([(1, precision)], n_sites).n_bytes - 8

    assert [width(precision, 4) for precision in PRECISIONS] == [2, 3, 4, 6, 8, 9, 15, 127]
    assert [width(Precision.of(1, 21), n_sites) for n_sites in (1, 4, 5, 1024, 1025)] == [3, 3, 4, 4, 5]


def test_totals_are_the_exact_sum_of_the_rounded_values_with_masks_or_without():
    rng, count = np.random.default_rng(0), 1100
    sizes = [each.bound * 2 ** rng.uniform(-each.bits, 0, (4, count)) for each in PRECISIONS]
    rows = np.hstack(sizes) * rng.choice([-0.99, 0.99], (4, count * len(PRECISIONS)))
    steps = np.repeat([each.step for each in PRECISIONS], count)
    exact = [
        float(sum(round(Fraction(value) / Fraction(step)) for value in column) * Fraction(step))
        for column, step in zip(rows.T, steps, strict=True)
    ]
    packing = Packing([(count, each) for each in PRECISIONS], 4)
    masked, plain = total_of(packing, uploads_of(packing, rows)), RunningTotal(packing)
    np.testing.assert_allclose(masked, exact, rtol=3e-16)
    for row in rows[::-1]:
        plain.add_plain(row)
    np.testing.assert_array_equal(plain.read(), masked)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_byte_of_an_upload_is_uniform(precision):
    packing = Packing([(50_000, precision)], 4)
    upload = packing.mask(np.zeros(50_000), [(os.urandom(32), -1)])
    numbers = upload[:-8].reshape(50_000, -1)
    for column in numbers.T:
        assert stats.chisquare(np.bincount(column, minlength=256)).pvalue > 1e-9
    assert (numbers[1:] == numbers[0]).all(axis=1).sum() < 12, "a stream was begun twice"


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("n_sites", [4, 5, MAX_SITES])
def test_sites_at_the_bound_do_not_overflow(precision, n_sites):
    largest = math.nextafter(precision.bound - precision.step, 0)
    packing = Packing([(2, precision)], n_sites)
    total = total_of(packing, [packing.mask(np.array([largest, -largest]), [])] * n_sites)
    np.testing.assert_allclose(total, [largest * n_sites, -largest * n_sites], rtol=1e-12)


@pytest.mark.parametrize("value", [1024, -1024, 1e300, np.inf, np.nan])
def test_a_value_past_the_bound_leaves_no_total_of_the_others(value):
    packing = Packing([(1000, Precision.of(1000, 29))], 3)
    uploads = uploads_of(packing, [[1.0] * 1000, [2.0] * 999 + [value], [4.0] * 1000])
    with pytest.raises(Overflow):
        total_of(packing, uploads)
    assert len(np.unique(sum(upload[:-8].view("<u4") for upload in uploads))) > 990


def test_a_mask_left_on_is_noticed():
    packing = Packing([(4, STANDARDISED)], 3)
    with pytest.raises(EsnfedError, match="did not cancel"):
        total_of(packing, uploads_of(packing, np.ones((3, 4)))[:2])
