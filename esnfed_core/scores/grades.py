"""Rating grades, and the tests of them in the ECB's instructions for reporting validation results (2019)."""

import math
from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, Field

from esnfed_core.arrays import Floats, Integers
from esnfed_core.scores.metric import Scores

_CLEARLY, _MATERIALLY = 0.01, 1.2  # a p-value, and a ratio
MAX_GRADES = 40


def _rising_probabilities(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise((0, *bounds, 1))):
        raise ValueError(
            "give the PDs at which one grade ends and the next begins, rising and between 0 and 1, "
            f"as in [0.001, 0.01, 0.1]. Write 2% as 0.02. These are {list(bounds)}."
        )
    return bounds


GradeBounds = Annotated[
    tuple[float, ...], Field(min_length=1, max_length=MAX_GRADES - 1), AfterValidator(_rising_probabilities)
]


@dataclass(frozen=True)
class MasterScale:
    """Grade 1 holds the PDs up to the first bound, and the last grade those above the last bound."""

    # From 0.025% to 51.2%, each twice the one before: 13 grades.
    bounds: tuple[float, ...] = tuple(2**step / 4000 for step in range(12))

    def __len__(self) -> int:
        return len(self.bounds) + 1

    def grade(self, pds: Floats) -> Integers:
        return np.searchsorted(self.bounds, pds) + 1

    def tally(self, pds: Floats, defaults: Floats) -> Floats:
        """For each grade: its names, the sum of their PDs, and their defaults."""
        places = self.grade(pds) - 1
        return np.array([np.bincount(places, each, len(self)) for each in (None, pds, defaults)], np.float64)

    def tests(self, tally: Floats) -> Scores:
        grades = [
            {"grade": at, "up_to": bound} | back_test(*counts)
            for at, (bound, counts) in enumerate(zip((*self.bounds, 1.0), tally.T, strict=True), 1)
        ]
        return {
            "grades": grades,
            "portfolio": back_test(*tally.sum(axis=1)),
            "concentration": concentration(tally[0]),
        }


def back_test(names: float, expected: float, defaults: float) -> Scores:
    """The Jeffreys test. A small p-value says that the PD is too low; the interval is the default rate's."""
    from scipy.special import betainc, betaincinv

    names, defaults = round(names), round(defaults)
    if not names:
        return {"names": 0, "defaults": 0}
    pd, shape = min(max(float(expected) / names, 0), 1), (defaults + 0.5, names - defaults + 0.5)
    low, high = betaincinv(*shape, [0.025, 0.975]).tolist()
    return {
        "names": names,
        "defaults": defaults,
        "pd": pd,
        "rate": defaults / names,
        "interval": [low if defaults else 0.0, high if defaults < names else 1.0],
        "jeffreys": float(betainc(*shape, pd)),
    }


def understatement(metrics: Scores | None) -> list[str]:
    """A note, if the portfolio had clearly more defaults than its PDs foresaw."""
    test = (metrics or {}).get("portfolio", {})
    if test.get("jeffreys", 1) < _CLEARLY and test["rate"] > _MATERIALLY * test["pd"]:
        return [f"The PDs were too low: their mean was {test['pd']:.2%}, and {test['rate']:.2%} defaulted."]
    return []


def concentration(names: Floats, initial: Floats | None = None) -> Scores | None:
    """The Herfindahl index: 0 if all grades are as full, and 1 if one holds everyone.

    Given the `initial` distribution, a small p-value says that concentration has risen since.
    """
    if not names.any():
        return None
    n_grades, now = len(names), _variation(names)
    scores = {"herfindahl": _herfindahl(now, n_grades), "largest_share": float(names.max() / names.sum())}
    if initial is not None and now > 0:
        then = _variation(initial)
        z = math.sqrt(n_grades - 1) * (now - then) / math.sqrt(now**2 * (0.5 + now**2))
        scores |= {"initial_herfindahl": _herfindahl(then, n_grades), "p_value": NormalDist().cdf(-z)}
    return scores


def _variation(names: Floats) -> float:
    return float(names.std() / names.mean())


def _herfindahl(variation: float, n_grades: int) -> float:
    return 1 + math.log((variation**2 + 1) / n_grades) / math.log(n_grades)


def psi(expected: Floats, actual: Floats) -> float:
    """The population stability index of two rows of counts. A bin that only one fills has ½ in the other."""
    counts = np.array([expected, actual])[:, expected + actual > 0]
    before, after = np.maximum(counts, 0.5) / counts.sum(axis=1, keepdims=True)
    return float((after - before) @ np.log(after / before))


def migration_tests(counts: Floats) -> Scores:
    """`counts` has a row for each grade, and columns for each grade, for default, and for having left.

    The weighted bandwidths say how far the moves to worse and to better grades go, from 0 to 1. A row's
    shares should fall away from the diagonal: `out_of_order` lists the cells whose z-test says otherwise.
    """
    n_grades, names = len(counts), counts.sum(axis=1, keepdims=True)
    start, end = np.indices((n_grades, n_grades))
    moves, farthest = counts[:, :n_grades], np.maximum(start, n_grades - 1 - start)
    bandwidths = {
        name: float((np.abs(end - start) * moves)[side].sum() / (farthest * moves)[side].sum())
        if moves[side].any()
        else None
        for name, side in (("upper_bandwidth", end > start), ("lower_bandwidth", end < start))
    }
    shares = moves / np.maximum(names, 1)
    inner = shares[start, end + np.sign(start - end)]
    variance = (shares * (1 - shares) + inner * (1 - inner) + 2 * shares * inner) / np.maximum(names, 1)
    out_of_order = inner - shares < NormalDist().inv_cdf(0.05) * np.sqrt(variance)
    return {
        "counts": counts.round().astype(np.int64).tolist(),
        **bandwidths,
        "out_of_order": (np.argwhere(out_of_order) + 1).tolist(),
    }
