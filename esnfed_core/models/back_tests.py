"""A hazard model's tests through time: by period, by grade and by horizon, and its migration matrix.

Windows that overlap would count one default several times, so the tests of grades and horizons follow
cohorts: the names of one period, then those a whole horizon later, and so on.
"""

from typing import Annotated, Self

import numpy as np
from pydantic import Field

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.models.readouts import Readouts
from esnfed_core.scores.calibration import histogram
from esnfed_core.scores.classes import PROBABILITY_EDGES, calibration_curve
from esnfed_core.scores.grades import back_test, migration_tests
from esnfed_core.scores.metric import Scores, Shapes, Tallies
from esnfed_core.scores.ranking import ranking
from esnfed_core.tasks.hazard import Exposures, Hazard
from esnfed_core.tasks.periods import name_of
from esnfed_core.wire import Wire

MAX_SPANS, MAX_COHORTS = 40, 4096
SAMPLE = ("names", "defaults", "rows_in_default", "rows_without_outcome")
_EDGES = PROBABILITY_EDGES[::2]
Index = Annotated[int, Field(gt=-(1 << 50), lt=1 << 50)]


class BackTests(Wire):
    """Which periods are tallied apart. Its tallies add up across sites."""

    spans: Annotated[tuple[tuple[Index, Index], ...], Field(min_length=1, max_length=MAX_SPANS)]
    starts: Annotated[
        tuple[Index, ...], Field(min_length=1, max_length=MAX_COHORTS)
    ]  # that a cohort may have

    @classmethod
    def over(cls, periods: Integers, covered: Integers | None = None) -> Self:
        """`periods` have examples, and `covered` ones at enough sites to be summed by themselves.

        Any other goes with the covered one before it. That one then starts no cohort, or the difference of
        two totals would give the other away.
        """
        covered = periods if covered is None else np.intersect1d(covered, periods)
        covered = covered if len(covered) else periods[:1]
        owners = (np.searchsorted(covered, periods, "right") - 1).clip(0)
        groups = owners // -(-len(covered) // MAX_SPANS)
        spans = [periods[groups == group][[0, -1]].tolist() for group in np.unique(groups)]
        alone = covered[np.bincount(owners) == 1]
        return cls(spans=tuple(spans), starts=(alone if len(alone) else covered)[-MAX_COHORTS:].tolist())

    def shapes(self, model: Readouts) -> Shapes:
        task, n_bins = _task(model), len(_EDGES) - 1
        n_grades, n_horizons = len(task.master_scale), len(task.horizons_on(model.data))
        return {
            "sample": (len(SAMPLE),),
            "periods.ranks": (len(self.spans), 2, n_bins),
            "periods.expected": (len(self.spans),),
            "periods.repeats": (len(self.spans), 2),
            "horizons.ranks": (n_horizons, 2, n_bins),
            "horizons.expected": (n_horizons,),
            "by_grade": (3, n_grades),
            "migration": (n_grades, n_grades + 2),
        }

    def tally(self, model: Readouts, examples: Exposures, chosen: Flags, answers: Floats) -> Tallies:
        """`answers` are for all rows of the entities that have a chosen one."""
        task, rows, horizons = _task(model), np.flatnonzero(chosen), examples.horizons.tolist()
        entities = np.searchsorted(examples.offsets, rows, "right") - 1
        periods, pds, failed = examples.periods[rows], answers[rows, 0], examples.waits[rows] <= horizons[0]
        spans = (np.searchsorted([first for first, _ in self.spans], periods, "right") - 1).clip(0)
        in_spans = [spans == at for at in range(len(self.spans))]
        cohorts = [rows[self._in_cohorts(examples, rows, horizon)] for horizon in horizons]
        by_horizon = [
            (answers[own, at], examples.waits[own] <= horizons[at]) for at, own in enumerate(cohorts)
        ]
        events = np.unique(np.column_stack([entities, periods + examples.waits[rows]])[failed], axis=0)
        left_out = examples.in_default.sum(), (~examples.usable & ~examples.in_default).sum()
        tallies = {
            "sample": [len(np.unique(entities)), len(events), *left_out],
            "periods.ranks": [_ranks(pds[own], failed[own]) for own in in_spans],
            "periods.expected": [pds[own].sum() for own in in_spans],
            "periods.repeats": [
                [_repeats(entities[own & (failed == hit)]) for hit in (0, 1)] for own in in_spans
            ],
            "horizons.ranks": [_ranks(*each) for each in by_horizon],
            "horizons.expected": [each.sum() for each, _ in by_horizon],
            "by_grade": task.master_scale.tally(by_horizon[0][0], by_horizon[0][1].astype(np.float64)),
            "migration": self._migration(task, examples, cohorts[0], answers[:, 0]),
        }
        return {name: np.array(tally, np.float64) for name, tally in tallies.items()}

    def summarise(self, model: Readouts, tallies: Tallies) -> Scores:
        """Keys for a summary of scores, which replace its tests of grades on windows that overlap."""
        task, horizons = _task(model), _task(model).horizons_on(model.data)

        def named(*periods: int) -> str:
            return " to ".join(dict.fromkeys(name_of(each, model.data.period) for each in periods))

        def tested(table: str, at: int) -> Scores:
            ranks = tallies[f"{table}.ranks"][at]
            sizes = ranks.sum(axis=1)
            draws = sizes**2 / tallies["periods.repeats"][at].clip(1) if table == "periods" else sizes
            return back_test(sizes.sum(), tallies[f"{table}.expected"][at], sizes[1]) | ranking(
                ranks[None], draws[None]
            )

        by_period = ({"period": named(*span)} | tested("periods", at) for at, span in enumerate(self.spans))
        by_horizon = ({"horizon": horizon} | tested("horizons", at) for at, horizon in enumerate(horizons))
        grades, moves = task.master_scale.tests(tallies["by_grade"]), tallies["migration"]
        sample = dict(zip(SAMPLE, map(round, tallies["sample"].tolist()), strict=True))
        return {
            "sample": {"periods": named(self.spans[0][0], self.spans[-1][1]), **sample},
            **grades,
            **calibration_curve(grades["grades"]),
            "cohorts": [named(each) for each in self._cohorts(horizons[0], horizons[0])] * (horizons[0] > 1),
            "by_period": [each for each in by_period if each["names"]],
            "term_structure": [each for each in by_horizon if each["names"]],
            "migration": migration_tests(moves) if moves.any() else None,
        }

    def _cohorts(self, horizon: int, first_horizon: int) -> list[int]:
        """Their windows end within those of the last start, whose outcomes enough sites know."""
        found: list[int] = []
        for start in self.starts:
            if start + horizon <= self.starts[-1] + first_horizon and (
                not found or start >= found[-1] + horizon
            ):
                found.append(start)
        return found

    def _in_cohorts(self, examples: Exposures, rows: Integers, horizon: int) -> Flags:
        periods = examples.periods[rows]
        is_start = np.isin(periods, self._cohorts(horizon, examples.horizons[0])) | (horizon == 1)
        return is_start & (periods + horizon <= examples.observed_until)

    def _migration(self, task: Hazard, examples: Exposures, rows: Integers, pds: Floats) -> Floats:
        """From each row's grade to its entity's a horizon later, or to default, or to having no row then."""
        scale, horizon, periods, ahead = (
            task.master_scale,
            examples.horizons[0],
            examples.periods,
            task.event == "next",
        )
        rows = rows[periods[rows] <= min(self.starts[-1], examples.observed_until - horizon) - ahead]
        # Rows are in order of entity and then of period, and so are these keys.
        distinct = np.union1d(periods, periods[rows] + horizon)
        firsts = np.repeat(np.arange(len(examples.offsets) - 1) * len(distinct), np.diff(examples.offsets))
        keys, wanted = (
            firsts + np.searchsorted(distinct, periods),
            firsts[rows] + np.searchsorted(distinct, periods[rows] + horizon),
        )
        later = np.searchsorted(keys, wanted).clip(None, len(keys) - 1)
        ends = np.where(keys[later] == wanted, scale.grade(pds[later]) - 1, len(scale) + 1)
        ends[examples.waits[rows] <= horizon] = len(scale)
        counts = np.zeros((len(scale), len(scale) + 2))
        np.add.at(counts, (scale.grade(pds[rows]) - 1, ends), 1)
        return counts


def _task(model: Readouts) -> Hazard:
    assert isinstance(model.task, Hazard)
    return model.task


def _ranks(pds: Floats, failed: Flags) -> list[Floats]:
    return [histogram(pds[~failed], _EDGES), histogram(pds[failed], _EDGES)]


def _repeats(entities: Integers) -> int:
    return int((np.unique(entities, return_counts=True)[1] ** 2).sum())
