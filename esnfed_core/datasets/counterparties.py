"""A made-up counterparty panel, whose true probabilities of default are known.

Each name follows a Markov chain. Its state is its sector, its band of leverage, which way that band has
just moved, whether it makes a loss, and whether it reports this period. All of these can be read from its
row and the one before. So the chain's exact probability of default is the best that a model can do.
"""

from collections.abc import Sequence
from datetime import date
from itertools import product
from typing import Literal

import numpy as np
import polars as pl

from esnfed_core import checks
from esnfed_core.arrays import Floats, Integers, Seed

SECTORS = ("construction", "energy", "manufacturing", "retail", "services")
_SECTOR_LOG_ODDS = np.array([0.6, 0.3, -0.3, 0.2, -0.6])
_STEPS = {"month": "1mo", "quarter": "1q", "year": "1y"}
_ACCOUNTS = ("assets", "debt", "income", "revenue", "cash")

_BANDS = 16
_MOVES = (-1, 0, 1)
_CURED_BAND = 11
_REPORTS, _EXITS = 0.97, 0.008  # a period's probabilities for a performing name
_STAYS_IN_DEFAULT, _CURES = 0.45, 0.15

# A state is (sector, status, band, move, loss). After these comes one more, for a name that has left.
_REPORTING, _SILENT, _IN_DEFAULT = range(3)
_SHAPE = (len(SECTORS), 3, _BANDS, len(_MOVES), 2)
_GONE = int(np.prod(_SHAPE))
_SECTOR, _STATUS, _BAND, _MOVE, _LOSS = np.indices(_SHAPE).reshape(len(_SHAPE), -1)


def make_counterparties(
    n_names: int,
    n_periods: int,
    *,
    seed: Seed = None,
    horizons: Sequence[int] = (1, 2, 4),
    period: Literal["month", "quarter", "year"] = "quarter",
    n_inputs: int = len(_ACCOUNTS),
) -> pl.DataFrame:
    """Made-up accounts: name, date, sector, assets, debt, income, revenue, cash, default, true_pd_<h>.

    `default` is 1 if the name is in default on the row's date. `true_pd_<h>` is the probability of such a row
    within h periods, and is null while in default. A name that leaves first has not defaulted.

    Dates are the ends of periods from 2000 on. Names enter late, skip periods, leave and are cured, so
    there are fewer than `n_names * n_periods` rows. Revenue and cash have gaps.
    Inputs past the fifth are named x6, x7 and so on. Every third echoes leverage, and the rest are noise.
    """
    checks.whole("n_names", n_names, 1)
    checks.whole("n_periods", n_periods, 1, 5000)
    checks.whole("n_inputs", n_inputs, len(_ACCOUNTS))
    for horizon in horizons:
        checks.whole("Each horizon", horizon, 1, 5000)
    step = _STEPS[checks.one_of("period", period, tuple(_STEPS))]
    rng = np.random.default_rng(seed)
    successors, probabilities = _transitions()
    paths = _walk(successors, probabilities, n_names, n_periods, rng)
    names, times = np.nonzero(np.append(_STATUS != _SILENT, False)[paths])
    states = paths[names, times]

    starts = pl.date_range(date(2000, 1, 1), date(9000, 1, 1), step, eager=True).head(n_periods)
    columns = {
        "name": ("N" + pl.Series(np.arange(n_names) + 1).cast(pl.String).str.zfill(7)).gather(names),
        "date": starts.dt.offset_by(step).dt.offset_by("-1d").gather(times),
        "sector": pl.Series(SECTORS).gather(_SECTOR[states]),
        **_accounts(states, rng.normal(11, 1.8, n_names)[names], n_inputs, rng),
        "default": pl.Series((_STATUS == _IN_DEFAULT)[states], dtype=pl.Int8),
    }
    for horizon in horizons:
        pds = np.where(_STATUS == _IN_DEFAULT, np.nan, _default_within(horizon, successors, probabilities))
        columns[f"true_pd_{horizon}"] = pl.Series(pds[states], nan_to_null=True)
    return pl.DataFrame(columns)


def _transitions() -> tuple[Integers, Floats]:
    """For each state, the states that can follow it and their probabilities."""

    def state(status: int, band: Integers | int, move: Integers | int, loss: int) -> Integers:
        return np.asarray(np.ravel_multi_index((_SECTOR, status, band, move + 1, loss), _SHAPE))

    last_move, performs = _MOVE - 1, _STATUS != _IN_DEFAULT
    log_odds = -8.6 + 0.33 * _BAND + 0.6 * last_move + (0.9 + 0.5 * (last_move > 0)) * _LOSS
    defaults = np.where(performs, 1 / (1 + np.exp(-log_odds - _SECTOR_LOG_ODDS[_SECTOR])), _STAYS_IN_DEFAULT)
    goes_on = performs * (1 - defaults) * (1 - _EXITS)
    # Leverage tends to keep its direction, and losses push it up.
    rises, falls = 0.16 + 0.25 * (last_move > 0) + 0.15 * _LOSS, 0.21 + 0.25 * (last_move < 0)
    loses = 0.03 + 0.012 * _BAND + 0.45 * _LOSS
    outcomes = [
        (state(_IN_DEFAULT, _BAND, 0, 1), defaults),
        (state(_REPORTING, _CURED_BAND, 0, 0), ~performs * _CURES),
    ]
    for move, loss, status in product(_MOVES, (0, 1), (_REPORTING, _SILENT)):
        band = np.clip(_BAND + move, 0, _BANDS - 1)
        probability = (falls, 1 - falls - rises, rises)[move + 1] * (loses if loss else 1 - loses)
        probability *= _REPORTS if status == _REPORTING else 1 - _REPORTS
        # A move that no pair of rows shows has no effect.
        outcomes.append(
            (state(status, band, (band - _BAND) * (_STATUS == _REPORTING), loss), goes_on * probability)
        )
    outcomes.append((np.full(_GONE, _GONE), 1 - sum(probability for _, probability in outcomes)))
    successors, probabilities = (np.column_stack(part) for part in zip(*outcomes, strict=True))
    return successors, probabilities


def _default_within(horizon: int, successors: Integers, probabilities: Floats) -> Floats:
    pds = np.zeros(_GONE)
    for _ in range(horizon):
        reached = np.append(np.where(_STATUS == _IN_DEFAULT, 1, pds), 0)
        pds = (probabilities * reached[successors]).sum(axis=1)
    return pds


def _walk(
    successors: Integers, probabilities: Floats, n_names: int, n_periods: int, rng: np.random.Generator
) -> Integers:
    """Each name's state in each period. Two names in three are there from the start."""
    entries = rng.integers(n_periods, size=n_names) * (rng.random(n_names) < 1 / 3)
    sectors, bands = rng.integers(len(SECTORS), size=n_names), rng.integers(_BANDS - 2, size=n_names)
    firsts = np.ravel_multi_index((sectors, _REPORTING, bands, 1, rng.random(n_names) < 0.15), _SHAPE)
    thresholds = probabilities.cumsum(axis=1)[:, :-1]
    paths, states = np.empty((n_names, n_periods), np.int64), np.full(n_names, _GONE)
    for time in range(n_periods):
        present = np.flatnonzero(states != _GONE)
        outcomes = (rng.random((len(present), 1)) >= thresholds[states[present]]).sum(axis=1)
        states[present] = successors[states[present], outcomes]
        paths[:, time] = states = np.where(entries == time, firsts, states)
    return paths


def _accounts(
    states: Integers, sizes: Floats, n_inputs: int, rng: np.random.Generator
) -> dict[str, pl.Series]:
    """Raw amounts. Debt over assets lies within the state's band, and income has the state's sign."""
    n, bands = len(states), _BAND[states]

    def lognormal(centre: Floats | float, spread: float) -> Floats:
        return np.exp(centre + spread * rng.standard_normal(n))

    assets = 100 + lognormal(sizes, 0.03)
    amounts = (
        assets,
        assets * np.exp(-2.3 + 0.16 * (bands + rng.uniform(0.05, 0.95, n))),
        (1 + assets * lognormal(-4, 0.9)) * (1 - 2 * _LOSS[states]),
        np.where(rng.random(n) < 0.03, np.nan, assets * lognormal(-1.4, 0.5)),
        np.where(rng.random(n) < 0.08, np.nan, assets * lognormal(-1.8 - 0.1 * bands, 0.8)),
    )
    columns = {
        name: pl.Series(amount.round(1), nan_to_null=True)
        for name, amount in zip(_ACCOUNTS, amounts, strict=True)
    }
    echo = (bands / _BANDS).astype(np.float32)
    for number in range(len(_ACCOUNTS) + 1, n_inputs + 1):
        columns[f"x{number}"] = pl.Series(rng.standard_normal(n, np.float32) + echo * (number % 3 == 0))
    return columns
