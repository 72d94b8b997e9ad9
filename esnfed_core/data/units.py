"""A site's records as units of privacy: whole customers, whole entities, or blocks of a single series.

What a unit adds to an answer is computed from its own rows and from public numbers, and from nothing else.
The hub sees how long an answer takes, and its job decides which rows count. So every row is worked on.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from pydantic import Field

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.data.dataset import Dataset, batches
from esnfed_core.data.study import Study
from esnfed_core.errors import Refusal
from esnfed_core.features.base import FeatureMap, Rows
from esnfed_core.preparation.histogram import LARGEST_VALUE
from esnfed_core.preparation.scaling import RawRows, Scaling
from esnfed_core.tables import Panel
from esnfed_core.tasks.base import Ranges
from esnfed_core.tasks.splits import UNUSED, cut, hash_ids
from esnfed_core.wire import Wire

# With every number from the hub below this, no unit's values can make anything overflow.
LARGEST = 1e9
# A unit is read up to its last so many rows, so that no unit's length can exhaust a site's memory.
MAX_UNIT_ROWS = 10_000
_STEPS_TO_REST = 300
_ROWS_OF_A_BLANK = 16


class Blocks(Wire):
    """How a single series is cut: at multiples of `span` on its clock, never by counting rows."""

    span: int = Field(ge=1, lt=1 << 62)
    washout: int = Field(ge=0, le=MAX_UNIT_ROWS)


def parts_are_disjoint(study: Study) -> bool:
    """Whether each unit lies wholly in training or wholly in the held-out part."""
    return study.validation.first is None and (study.data.held_out is None or study.task.per_entity)


@dataclass(frozen=True)
class Chunk:
    """Examples of whole units. Entity i has those from starts[i] on, at least one, and is in units[i].

    Examples that must add nothing stand as entities of their own, whose unit is UNUSED.
    """

    features: Floats
    targets: Floats
    starts: Integers
    units: Integers

    @cached_property
    def lengths(self) -> Integers:
        return np.diff(self.starts, append=len(self.features))

    def sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts)

    def means(self, values: Floats) -> Floats:
        return self.sums(values) / self.lengths[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Units(Dataset):
    """A data set on which nothing can fail or overflow, whatever its rows hold and whatever the hub sends."""

    names: pl.Series  # of each entity's unit; a unit's entities stand together
    is_series: bool
    n_blank_rows: int = 0  # at the panel's end

    @classmethod
    def of(
        cls,
        study: Study,
        panel: Panel,
        ranges: Ranges,
        blocks: Blocks | None,
        *,
        by_customer: bool,
        cache_bytes: int,
    ) -> Self:
        """With `by_customer`, the panel's groups are the units. Without `blocks`, a series' times are."""
        study = study.model_copy(update={"task": study.task.for_units()})
        if is_series := panel.entities is None:
            panel = _as_blocks(panel, blocks.span if blocks else 1)
            task = study.task.model_copy(update={"washout": blocks.washout if blocks else 0})
            study, by_customer = study.model_copy(update={"task": task}), False
        assert panel.entities is not None
        panel = (
            _by_customer(panel)
            if by_customer
            else replace(panel, groups=panel.entities.gather(panel.entity_of_rows()))
        )
        panel = _within_ranges(_latest_rows(panel), study, ranges)
        assert panel.groups is not None
        names = panel.groups.gather(panel.offsets[:-1])
        return cls(study, panel, cache_bytes=cache_bytes, names=names, is_series=is_series)

    def padded_to(self, n_rows: int) -> Self:
        """With blank entities in place of the rows that were left out, such as those with no time."""
        panel, n_blank = self.panel, n_rows - self.panel.n_rows
        if n_blank <= 0:
            return self
        starts = np.arange(panel.n_rows, n_rows, _ROWS_OF_A_BLANK)
        names = "\n\n" + pl.Series(starts).cast(pl.String)  # as no id begins
        assert panel.entities is not None
        padded = Panel(
            pl.concat([panel.entities, names]),
            np.concatenate([panel.offsets[:-1], starts, [n_rows]]),
            pl.concat([panel.times, pl.zeros(n_blank, pl.Int32, eager=True).cast(panel.times.dtype)]),
            np.pad(panel.inputs, ((0, n_blank), (0, 0))),
            np.pad(panel.target, (0, n_blank), constant_values=np.nan),
            None if panel.held_out is None else np.pad(panel.held_out, (0, n_blank)),
        )
        return replace(self, panel=padded, names=pl.concat([self.names, names]), n_blank_rows=n_blank)

    def holding_out(self, names: pl.Series) -> Self:
        """With these units marked, and no others."""
        marks = np.repeat(self.names.is_in(names.implode()).to_numpy(), np.diff(self.panel.offsets))
        return replace(self, panel=replace(self.panel, held_out=marks))

    @property
    def marked(self) -> Flags:
        """The entities whose unit's last row is marked as held out."""
        assert self.panel.held_out is not None
        return self.panel.held_out[self.panel.offsets[np.searchsorted(self.units, self.units, "right")] - 1]

    @cached_property
    def units(self) -> Integers:
        """Each entity's."""
        return self.names.rle_id().cast(pl.Int64).to_numpy()

    @cached_property
    def parts(self) -> Integers:
        """By the hash of each unit's name, or its marks. A part may be empty."""
        study, examples, marked = self.study, self.examples, self.panel.held_out
        usable, counts = examples.usable, np.diff(examples.example_offsets)
        if marked is not None and parts_are_disjoint(study):
            marked = self.marked
        elif marked is not None:
            marked, at_the_end = (np.roll(marked, -ahead) for ahead in study.task.target_rows)
            usable = usable & (marked == at_the_end)
        parts, first = (
            cut(np.repeat(hash_ids(self.names), counts), usable, marked, study.validation),
            study.held_out_from,
        )
        return parts if first is None else study.task.split_at(examples, parts, first, study.validation.folds)

    def part(self, held_out: bool) -> Flags:
        return self.held_out if held_out else self.training

    def prepared(self, scaling: Scaling, rows: RawRows) -> Floats:
        with np.errstate(all="ignore"):
            return _moderated(super().prepared(scaling, rows))

    def targets(self, scaling: Scaling, chosen: Integers | slice = slice(None)) -> Floats:
        with np.errstate(all="ignore"):
            return _moderated(super().targets(scaling, chosen))

    def chunk(self, features: Floats, targets: Floats, entities: Integers, chosen: Flags) -> Chunk:
        """The arguments have a row for each example. Those that are not chosen go last."""
        order = np.argsort(~chosen, kind="stable")
        entities, units = entities[order], np.where(chosen, self.units[entities], UNUSED)[order]
        starts = np.flatnonzero(np.diff(entities, prepend=UNUSED) | np.diff(units, prepend=UNUSED))
        return Chunk(features[order], targets[order], starts, units[starts])

    def raw(self, features: Floats, targets: Floats, held_out: bool) -> Iterator[Chunk]:
        """Of one part, from values for each row of the panel."""
        if len(features):
            chosen = self.examples.rows_of(self.part(held_out))
            yield self.chunk(features, targets, self.panel.entity_of_rows(), chosen)

    def projected(self, features: FeatureMap, projection: Floats, held_out: bool) -> Iterator[Chunk]:
        """F = Z · projection and Y of one part, a few megabytes at a time. Kept for next time if they fit."""
        chunks = self._projected(features, projection, held_out)
        if 8 * len(self.examples.targets) * projection.shape[1] > self.cache_bytes:
            return chunks
        return iter(self.kept((features.digest, projection.tobytes(), held_out), lambda: list(chunks)))

    def _projected(self, features: FeatureMap, projection: Floats, held_out: bool) -> Iterator[Chunk]:
        chosen, counts = self.part(held_out), np.diff(self.examples.example_offsets)
        width = max(projection.shape[1], features.n_features * features.holds_z)
        loads = self.loads(np.arange(len(counts)), features.scaling, width)
        firsts = np.flatnonzero(np.diff(self.units, prepend=UNUSED, append=UNUSED))
        # Blocks are short. From rest rather than from zero, a block's states soon match the whole series'.
        rest = _resting_state(features) if self.is_series else None
        for some in batches(np.bincount(self.units, loads).astype(np.float64)):
            own, examples, rows, _ = self.piece(features, np.arange(firsts[some.start], firsts[some.stop]))
            if rest is not None:
                rows = rows._replace(states=np.tile(rest, (len(own), 1)))
            projected, targets = (
                features.product(rows, projection)[0],
                self.targets(features.scaling, examples),
            )
            yield self.chunk(projected, targets, np.repeat(own, counts[own]), chosen[examples])


def clock(panel: Panel) -> Integers:
    """Dates and timestamps alike in microseconds, so that one row's time of day changes no other's."""
    times = panel.times.dt.epoch("us") if panel.times.dtype.is_temporal() else panel.times
    return times.cast(pl.Int64).to_numpy()


def _moderated(values: Floats) -> Floats:
    return np.nan_to_num(values).clip(-LARGEST, LARGEST)


def _as_blocks(panel: Panel, span: int) -> Panel:
    """Of several rows with one time, the first counts."""
    times, rows = np.unique(clock(panel), return_index=True)
    numbers, starts = np.unique(times // span, return_index=True)
    entities = pl.Series(numbers).cast(pl.String)
    return replace(panel.take(rows), entities=entities, offsets=np.append(starts, len(rows)))


def _by_customer(panel: Panel) -> Panel:
    """An account that changes hands is two histories. One with no customer is a customer of its own."""
    if panel.groups is None or panel.entities is None:
        raise Refusal("its table was not read with its policy's customer column")
    keys = pl.DataFrame(
        {"customer": panel.groups.cast(pl.String), "account": panel.entities.gather(panel.entity_of_rows())}
    )
    named = pl.when(pl.col("customer") != "").then("customer").otherwise("\n" + pl.col("account"))
    keys = keys.with_columns(customer=named).with_row_index().sort("customer", "account", "index")
    rows = keys["index"].to_numpy()
    starts = np.flatnonzero(keys.select(pl.struct("customer", "account").is_first_distinct()).to_series())
    return Panel(
        keys["account"].gather(starts),
        np.append(starts, len(rows)),
        panel.times.gather(rows),
        panel.inputs[rows],
        panel.target[rows],
        None if panel.held_out is None else panel.held_out[rows],
        keys["customer"],
    )


def _latest_rows(panel: Panel) -> Panel:
    assert panel.groups is not None
    units = panel.groups.rle_id().to_numpy()
    ends = np.cumsum(np.bincount(units))[units]
    return panel.take(np.flatnonzero(ends - np.arange(panel.n_rows) <= MAX_UNIT_ROWS))


def _within_ranges(panel: Panel, study: Study, ranges: Ranges) -> Panel:
    anything = -LARGEST_VALUE, LARGEST_VALUE
    low, high = np.array([ranges.get(name, anything) for name in study.data.columns]).reshape(-1, 2).T
    inputs = panel.inputs.clip(low, high)
    target = (
        panel.target if study.task.labels else panel.target.clip(*ranges.get(study.data.target, anything))
    )
    return replace(panel, inputs=inputs, target=target)


def _resting_state(features: FeatureMap) -> Floats | None:
    still = Rows(np.zeros((_STEPS_TO_REST, features.scaling.width)), np.array([0, _STEPS_TO_REST]))
    return features.product(still, np.zeros((features.n_features, 1)), keep_states=True)[1]
