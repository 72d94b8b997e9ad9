"""A table after reading: entities one after another, each in time order."""

import signal
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.tables.settings import DataSettings, fold

# Importing polars makes system calls restart after Ctrl-C, so whatever waits on a socket would ignore it.
if hasattr(signal, "siginterrupt"):
    signal.siginterrupt(signal.SIGINT, True)


def level_names(data: DataSettings, category: str) -> list[str]:
    """A name for each index in a category's column. The last is for any other value."""
    names = [str(level) for level in data.categories[category]]
    taken, other = {fold(str(name)) for name in (*names, *data.missing.get(category, ()))}, "other"
    while other in taken:
        other = f"({other})"
    return [*names, other]


@dataclass(frozen=True, eq=False)
class Panel:
    """Entity i holds rows offsets[i] to offsets[i + 1]. A single series is one entity."""

    entities: pl.Series | None
    offsets: Integers
    times: pl.Series  # Date, Datetime or Int64; the row's number if the job has no time column
    # A column for each of `data.columns`. A missing value is NaN.
    # A category's holds its level's index, `len(levels)` for any other value, and NaN for a blank.
    inputs: Floats
    target: Floats  # NaN where missing; with classes, the class's index
    held_out: Flags | None = None
    groups: pl.Series | None = None  # per row, the column that `read_panel` was asked to keep
    skipped_rows: int = 0  # holidays, notes and totals that reading left out

    @property
    def n_rows(self) -> int:
        return len(self.target)

    @property
    def n_entities(self) -> int:
        return len(self.offsets) - 1

    def ticks(self) -> Integers:
        """The times as whole numbers, in their own unit."""
        return self.times.to_physical().to_numpy().astype(np.int64, copy=False)

    def entity_of_rows(self) -> Integers:
        return np.repeat(np.arange(self.n_entities), np.diff(self.offsets))

    def latest_rows(self, column: int) -> Integers:
        """For each row, the last one of its entity so far that has a value of this input, or −1."""
        latest = np.maximum.accumulate(np.where(np.isnan(self.inputs[:, column]), -1, np.arange(self.n_rows)))
        return np.where(latest >= np.repeat(self.offsets[:-1], np.diff(self.offsets)), latest, -1)

    def take(self, rows: Integers) -> "Panel":
        """The panel of these rows, which must ascend. Entities left with no row are gone."""
        bounds = np.searchsorted(rows, self.offsets)
        kept = np.flatnonzero(np.diff(bounds))
        return Panel(
            entities=None if self.entities is None else self.entities.gather(kept),
            offsets=np.append(bounds[kept], len(rows)),
            times=self.times.gather(rows),
            inputs=self.inputs.take(rows, axis=0),
            target=self.target[rows],
            held_out=None if self.held_out is None else self.held_out[rows],
            groups=None if self.groups is None else self.groups.gather(rows),
        )

    def to_frame(self, data: DataSettings, classes: Sequence[int | str] | None = None) -> pl.DataFrame:
        """A long table that reads back to this panel."""
        columns: dict[str, pl.Series] = {}
        if data.entity is not None and self.entities is not None:
            columns[data.entity] = self.entities.gather(self.entity_of_rows())
        if data.time is not None:
            columns[data.time] = self.times
        for name, values in zip(data.columns, self.inputs.T, strict=True):
            columns[name] = pl.Series(values, nan_to_null=True)
        for name in data.categories:
            columns[name] = pl.Series(level_names(data, name)).gather(columns[name].cast(pl.Int64))
        target = pl.Series(self.target, nan_to_null=True)
        if classes is not None:
            target = pl.Series(list(classes), strict=False).gather(target.cast(pl.Int64))
        columns[data.target] = target
        if data.held_out is not None and self.held_out is not None:
            columns[data.held_out] = pl.Series(self.held_out)
        return pl.DataFrame(columns)
