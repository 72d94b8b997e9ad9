"""One calendar for all sites, and its split into training and held-out periods.

No window that is trained on reaches into the periods that judge it. A boundary falls only in a period that
enough sites cover, so that no total is one site's alone. Other periods go with their neighbours.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from esnfed_core.arrays import Integers
from esnfed_core.data.study import Study
from esnfed_core.errors import EsnfedError
from esnfed_core.statistics.base import Answer, Sums
from esnfed_core.statistics.calendar import MAX_CELLS, SPACINGS, Calendar
from esnfed_core.statistics.hazard import Span
from esnfed_core.tables.settings import Period
from esnfed_core.tasks.periods import name_of

ENOUGH_SITES = 3
EVER = 1 << 45
# The share of the training periods on which penalties are judged.
_JUDGING_SHARE = 0.35
# With less than this share of the periods left to train on, a split in time would judge a stunted model.
_LEAST_TRAINING_SHARE = 0.2


class Split(NamedTuple):
    trained: Span
    judged: Span


@dataclass(frozen=True)
class Timeline:
    covered: Integers  # the periods in which enough sites have examples
    occupied: Integers  # those in which any site has
    observed_until: int  # the last period whose outcomes any site knows
    n_names: int
    n_examples: int
    n_longest: int  # examples whose longest horizon is known
    n_defaults: int
    n_defaulters: int  # examples that default within the longest horizon

    def held_out_from(self, study: Study, horizons: tuple[int, ...]) -> int | None:
        """None if whole entities must be held out instead, or nothing is."""
        first, period = study.held_out_from, study.data.period
        if first is None:
            by_time = study.holds_out and study.data.held_out is None
            return _boundary(self.covered, study.validation.holdout, horizons) if by_time else None
        if not len(self.covered) or not self.covered[0] + horizons[-1] <= first <= self.covered[-1]:
            raise EsnfedError(
                f"validation.from is {study.validation.first}, but {self._room(horizons[-1], period)}"
            )
        return first

    def tuning_splits(self, trained: Span, horizon: int) -> list[Split]:
        """Ways to choose a penalty within the training examples, the better first."""
        *fitted, judged = trained.parts
        by_entity = Split(
            *(trained.model_copy(update={"parts": each}) for each in (tuple(fitted), (judged,)))
        )
        first = _boundary(self.covered[self.covered + horizon <= trained.until], _JUDGING_SHARE, (horizon,))
        by_time = Split(*(trained.model_copy(update={end: first}) for end in ("until", "first")))
        return [by_time] * (first is not None) + [by_entity] * bool(fitted)

    def _room(self, horizon: int, period: Period | None) -> str:
        if not len(self.covered) or self.covered[0] + horizon > self.covered[-1]:
            return "the sites share too few periods to split. Remove it, to hold out whole entities."
        earliest, latest = (
            name_of(int(each), period) for each in (self.covered[0] + horizon, self.covered[-1])
        )
        return (
            f"it must lie from {earliest} to {latest}: a whole horizon is needed before it, and enough sites "
            "with known outcomes after it."
        )


def shared_period(study: Study, total: Answer) -> Period | None:
    """From a first total of `Calendar`."""
    found = Counter(dict(zip(SPACINGS, total["spacing"].round().astype(int).tolist(), strict=True)))
    if len(+found) > 1:
        kinds = [f"{period or 'plain numbers'} at {count}" for period, count in (+found).items()]
        raise EsnfedError(
            f"The sites' periods differ: {', '.join(kinds)} of them. "
            "`esnfed check` shows each site its own. Export the same period at all of them."
        )
    return study.data.period or found.most_common(1)[0][0]


def survey_timeline(sums: Sums, total: Answer) -> Timeline:
    """From a first total of `Calendar`, and one more sum."""
    n_sites = round(total["spacing"].sum())
    first, last = (total["span"] / n_sites).round().astype(np.int64).tolist()
    # Sites that begin sooner or end later than the mean may still be enough to cover a period.
    start, length = first - (last - first) - 8, 3 * max(last - first, 0) + 17
    cell = -(-length // MAX_CELLS)
    covering = sums.sum(Calendar(start=start, cell=cell, n_cells=-(-length // cell)))
    counts, observed = covering["covered"].round(), covering["observed"].round()
    covered = start + cell * np.flatnonzero(counts >= min(ENOUGH_SITES, n_sites))
    observed_until = start + cell * int(np.flatnonzero(observed > 0).max(initial=0)) + cell - 1
    occupied = start + np.flatnonzero(counts.repeat(cell))
    return Timeline(covered, occupied, observed_until, *total["counts"].round().astype(np.int64).tolist())


def _boundary(periods: Integers, share: float, horizons: tuple[int, ...]) -> int | None:
    """The first of the last `share` of these periods, if enough are left before it."""
    if not len(periods):
        return None
    first = int(periods[-max(round(share * len(periods)), 1)])
    enough = (
        np.mean(periods + horizons[0] <= first) >= _LEAST_TRAINING_SHARE
        and periods[0] + horizons[-1] <= first
    )
    return first if enough else None


def timeline_record(
    period: Period | None, horizons: tuple[int, ...], held_out_from: int | None, observed_until: int
) -> dict[str, Any]:
    first = None if held_out_from is None else name_of(held_out_from, period)
    return {
        "period": period,
        "horizons": list(horizons),
        "held_out_from": first,
        "observed_until": name_of(observed_until, period),
    }
