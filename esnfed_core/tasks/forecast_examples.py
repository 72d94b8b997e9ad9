"""A forecast's examples: their inputs, their parts, and which of them may be scored."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.forecast import smoothing, wild
from esnfed_core.forecast.outlook import FARTHEST, Outlook, OwnOutlook, Series
from esnfed_core.forecast.seasons import PERIOD_OF_SEASON, skipped_periods
from esnfed_core.tables import Panel
from esnfed_core.tables.settings import DataSettings
from esnfed_core.tasks.examples import Examples
from esnfed_core.tasks.periods import periods_of
from esnfed_core.tasks.splits import UNUSED, ValidationSettings, split_by_rank

# With several horizons, gaps between the parts may cost this share of the examples.
_MOST_LOST_TO_GAPS = 1 / 3


@dataclass(frozen=True, kw_only=True)
class Forecasts(Examples):
    """`targets` are those of the last horizon, and are NaN unless every horizon's is known."""

    outlook: Outlook
    corrections: Floats  # what the readout should have said, for each horizon
    limit: float  # how far a correction may pull in training
    n_wild: int

    @cached_property
    def outcomes(self) -> Floats:
        return np.where(self.outlook.correctable[:, None], self.corrections.clip(-self.limit, self.limit), 0)

    def scored(self, chosen: Flags) -> Flags:
        """The forecasts made from the chosen ones on, once all that was learnt from had come to pass.

        They include each history's last ones, of which only the nearer horizons are known.
        """
        horizons, rows = self.outlook.horizons, np.arange(len(chosen))
        scored = chosen
        if len(horizons) > 1:
            starts, lengths = self.offsets[:-1], np.diff(self.offsets)
            first = np.repeat(np.minimum.reduceat(np.where(chosen, rows, len(rows)), starts), lengths)
            learnt = np.where(self.usable & (rows < first), rows, -horizons[-1])
            ready = np.maximum(first, np.repeat(np.maximum.reduceat(learnt, starts), lengths) + horizons[-1])
            scored = (rows >= ready) & ~np.isnan(self.corrections).all(axis=1)
        scored = scored & self.outlook.correctable
        return scored if scored.any() else chosen


class Viewpoint(NamedTuple):
    """How a task reads a panel, and what it must remember of each entity to go on after it."""

    kind: type[Outlook]
    horizons: tuple[int, ...]
    season: int
    screens: bool  # for wild cells

    def input_names(self, data: DataSettings) -> list[str]:
        own = [f"{data.target}: {name}" for name in self.kind.signal_names(self.horizons, self.season)]
        own += [f"{name}: {how}" for name in self.departing(data) for how in smoothing.DEPARTURES]
        return own + [name for name in data.columns if name != data.target]

    def departing(self, data: DataSettings) -> list[str]:
        """The inputs that are also seen against their own past, in case their size varies by series."""
        return [name for name in data.inputs if name != data.target and self.kind is OwnOutlook]

    def blank_memory(self, data: DataSettings, n_entities: int) -> list[Floats]:
        widths = [wild.MEMORY_WIDTH * self.screens, 2 * self._has_calendar(data)]
        widths += [smoothing.DEPARTURES_WIDTH] * len(self.departing(data))
        return [self.kind.blank_memory(n_entities, self.season), *(np.zeros((n_entities, n)) for n in widths)]

    def read(self, panel: Panel, data: DataSettings, memory: Floats | None) -> tuple[Outlook, Floats]:
        """The target's outlook, and all the inputs. Moves `memory` on."""
        kept = self.blank_memory(data, panel.n_entities)
        if memory is not None:
            ends = np.cumsum([each.shape[1] for each in kept[:-1]])
            kept = [each.copy() for each in np.hsplit(memory, ends)]
        values, offsets = np.ascontiguousarray(panel.target), panel.offsets
        screening = kept[1] if self.screens else np.zeros((panel.n_entities, wild.MEMORY_WIDTH))
        screened, restarts, mean_move = wild.screen(values, offsets, screening).T.copy()
        series = Series(screened if self.screens else values, restarts * self.screens, mean_move, offsets)
        if self._has_calendar(data):
            periods = np.ascontiguousarray(periods_of(panel.times, data.period))
            skipped = skipped_periods(periods, offsets, kept[2]).astype(np.int64)
            # Whole seasons change no phase. A gap of nothing else keeps one, so that it still shows.
            series = series._replace(skipped=np.where(skipped > 0, (skipped - 1) % self.season + 1, 0))
        outlook, columns = self.kind.of(series, self.horizons, kept[0]), []
        for name, own in zip(self.departing(data), kept[3:], strict=True):
            column = panel.inputs[:, data.columns.index(name)].copy()
            columns.append(smoothing.departures(column, offsets, own).clip(-FARTHEST, FARTHEST))
        if memory is not None:
            memory[:] = np.hstack(kept)
        others = [at for at, name in enumerate(data.columns) if name != data.target]
        inputs = np.hstack([outlook.inputs, *columns, panel.inputs[:, others]]) if others else outlook.inputs
        return outlook, inputs

    def _has_calendar(self, data: DataSettings) -> bool:
        return None not in (data.time, data.period) and PERIOD_OF_SEASON.get(self.season) == data.period


def split_forward(
    panel: Panel, usable: Flags, horizons: tuple[int, ...], validation: ValidationSettings
) -> Integers:
    """Blocks of time. A forecast is in the block of its last target, and counts only if its first is too.

    Short histories cannot spare those gaps. Their held-out scores still have one: see `Forecasts.scored`.
    """
    origins, predicted = np.flatnonzero(usable), np.zeros(panel.n_rows, np.bool_)
    predicted[origins + 1] = predicted[origins + horizons[-1]] = True
    blocks = split_by_rank(panel.ticks(), predicted, panel.held_out, validation)
    parts, last = np.full(panel.n_rows, UNUSED), blocks[origins + horizons[-1]]
    parts[origins] = np.where(blocks[origins + 1] == last, last, UNUSED)
    if len(horizons) > 1 and np.count_nonzero(parts[origins] == UNUSED) > _MOST_LOST_TO_GAPS * len(origins):
        predicted[:] = False
        predicted[origins + horizons[-1]] = True
        parts[origins] = split_by_rank(panel.ticks(), predicted, panel.held_out, validation)[
            origins + horizons[-1]
        ]
    return parts
