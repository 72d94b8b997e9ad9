"""A site's records as units of privacy: whole entities, or blocks of a single series.

What a unit adds to an answer is computed from its own rows and from public numbers, and from nothing else.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.errors import Refusal
from esnfed_core.learning.design import Design
from esnfed_core.learning.examples import Examples, positions
from esnfed_core.learning.folds import draw_lots
from esnfed_core.reservoir import Reservoir
from esnfed_core.tables import Panel
from esnfed_core.tables.ordering import carry_forward
from esnfed_protocols.job import Job
from esnfed_protocols.queries.private import (
    LARGEST,
    MAX_UNIT_ROWS,
    Blocks,
    Projected,
    check_bounded,
    parts_are_disjoint,
)

_CHUNK_VALUES = 1 << 21
_STEPS_TO_REST = 300


@dataclass(frozen=True)
class Chunk:
    """The usable examples of some units. Unit i has those from starts[i] on, and at least one."""

    features: Floats
    targets: Floats
    starts: Integers

    @property
    def lengths(self) -> Integers:
        return np.diff(self.starts, append=len(self.features))

    def by_length(self, *columns: Floats) -> Iterator[tuple[Integers, list[Floats]]]:
        """The units of each length, and their rows of each array as (units, rows, columns)."""
        lengths = self.lengths
        for length in np.unique(lengths):
            units = np.flatnonzero(lengths == length)
            rows = slice(None) if len(units) == len(lengths) else np.repeat(lengths == length, lengths)
            yield units, [array[rows].reshape(len(units), length, -1) for array in columns]

    def means(self, values: Floats) -> Floats:
        means: Floats = np.add.reduceat(values, self.starts) / self.lengths[:, None]
        return means


def clock(panel: Panel) -> Integers:
    """Dates and timestamps alike in microseconds, so that one row's time of day changes no other's."""
    times = panel.times.dt.epoch("us") if panel.times.dtype.is_temporal() else panel.times
    return times.cast(pl.Int64).to_numpy()


def cut_into_units(panel: Panel, job: Job, blocks: Blocks | None, held_out: bool) -> Examples:
    """One part's examples, with each unit as an entity: clipped to the ranges, and its gaps filled."""
    task = job.task
    if (blocks is None) == (panel.entities is None):
        raise Refusal("a single series is cut into blocks, and entities are not")
    if blocks is not None:
        panel, task = _as_blocks(panel, blocks.span), task.model_copy(update={"washout": blocks.washout})
    lengths = np.diff(panel.offsets)
    kept = np.repeat(lengths, lengths) - positions(panel.offsets) <= MAX_UNIT_ROWS
    if parts_are_disjoint(job):
        kept &= np.repeat(_held_out_units(panel, job) == held_out, lengths)
    panel = _within_ranges(panel.take(np.flatnonzero(kept)), job)
    examples = Examples.of(panel, job.data, task)
    if panel.held_out is None or parts_are_disjoint(job):
        return examples
    wanted = panel.held_out == held_out
    if task.kind == "forecast":
        wanted = np.roll(wanted, -1) & np.roll(wanted, -task.horizon)
    return replace(examples, targets=np.where(wanted, examples.targets, np.nan))


def project(examples: Examples, query: Projected, job: Job) -> Iterator[Chunk]:
    """F and Y, a few megabytes at a time."""
    reservoir, scaling = query.features.reservoir, query.features.scaling(job)
    check_bounded(reservoir, len(scaling.center))
    # Blocks are short. From rest rather than from zero, a block's states soon match the whole series'.
    rest = None if query.blocks is None else _resting_state(reservoir)
    for some in _split(examples, _CHUNK_VALUES // query.projection.shape[1]):
        design = Design(some, scaling, reservoir)
        with np.errstate(all="ignore"):
            design.inputs = np.nan_to_num(design.inputs).clip(-LARGEST, LARGEST)
            usable = np.flatnonzero(some.usable)
            targets = np.nan_to_num(design.targets(usable)).clip(-LARGEST, LARGEST)
        if not len(usable):
            continue
        if some.per_entity:
            yield Chunk(design.scores(query.projection)[usable], targets, np.arange(len(usable)))
            continue
        states = None if rest is None else np.tile(rest, (len(some.offsets) - 1, 1))
        features = reservoir.read_out(design.inputs, some.offsets, query.projection, states)[0]
        yield Chunk(features[usable], targets, np.unique(np.searchsorted(usable, some.offsets))[:-1])


def _as_blocks(panel: Panel, span: int) -> Panel:
    """Of several rows with one time, the first counts."""
    times, rows = np.unique(clock(panel), return_index=True)
    numbers, starts = np.unique(times // span, return_index=True)
    entities = pl.Series(numbers).cast(pl.String)
    return replace(panel.take(rows), entities=entities, offsets=np.append(starts, len(rows)))


def _held_out_units(panel: Panel, job: Job) -> Flags:
    if panel.held_out is not None:
        return panel.held_out[panel.offsets[1:] - 1]
    assert panel.entities is not None
    return draw_lots(panel.entities) >= 1 - job.validation.holdout


def _within_ranges(panel: Panel, job: Job) -> Panel:
    ranges = job.privacy.ranges
    low, high = np.array([ranges[name] for name in job.data.inputs]).reshape(-1, 2).T
    inputs = panel.inputs.clip(low, high)
    carry_forward(inputs, panel.offsets, list(range(len(low))))
    target = panel.target if job.task.kind == "classify" else panel.target.clip(*ranges[job.data.target])
    return replace(panel, inputs=inputs, target=target)


def _split(examples: Examples, n_rows: int) -> Iterator[Examples]:
    """Runs of whole units, of about `n_rows` rows."""
    offsets = examples.offsets
    cuts = np.unique(np.searchsorted(offsets, [*range(0, offsets[-1], n_rows), offsets[-1]]))
    for first, last in pairwise(cuts):
        rows = slice(offsets[first], offsets[last])
        targets = examples.targets[first:last] if examples.per_entity else examples.targets[rows]
        yield Examples(examples.task, examples.inputs[rows], offsets[first : last + 1] - rows.start, targets)


def _resting_state(reservoir: Reservoir) -> Floats:
    return reservoir.harvest(np.zeros((_STEPS_TO_REST, reservoir.n_inputs)))[1]
