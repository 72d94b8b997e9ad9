"""Dealing a site's examples into parts: folds 0 to F − 1 for training, and part F held out."""

import zlib

import numpy as np
import polars as pl

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.errors import Refusal
from esnfed_core.learning.examples import Examples
from esnfed_core.learning.task import ValidationSettings
from esnfed_core.tables import Panel

UNUSED = -1
# With fewer entities than this, a regression is validated on blocks of time instead.
MIN_ENTITIES_TO_DEAL = 30


def assign_parts(panel: Panel, examples: Examples, validation: ValidationSettings, min_rows: int) -> Integers:
    """Each example's part. Every part has at least `min_rows` rows behind it, or the site refuses.

    A site never leaves a part empty, because that part's total could then be one other site's alone.
    """
    usable = examples.usable
    marked = panel.held_out
    if marked is not None and examples.per_entity:
        marked = marked[panel.offsets[1:] - 1]
    n_parts = validation.folds + (marked is not None or validation.holdout > 0)

    def enough(parts: Integers) -> bool:
        rows = np.diff(examples.offsets)[parts >= 0] if examples.per_entity else None
        return bool(np.bincount(parts[parts >= 0], rows, n_parts).min() >= max(min_rows, 1))

    if examples.task.kind == "forecast":
        parts = _forward_parts(panel, usable, marked, validation, examples.task.horizon)
    elif panel.entities is not None and (examples.per_entity or len(panel.entities) >= MIN_ENTITIES_TO_DEAL):
        lots = draw_lots(panel.entities)
        lots = lots if examples.per_entity else np.repeat(lots, np.diff(panel.offsets))
        parts = _cut(lots, usable, marked, validation)
        if not enough(parts):
            parts = _cut(_ranks(lots, usable, marked), usable, marked, validation)
    else:
        parts = _cut(_ranks(panel.ticks(), usable, marked), usable, marked, validation)
    if not enough(parts):
        raise Refusal(
            f"Too few rows: each of the {n_parts} validation parts needs at least {max(min_rows, 1)} with a "
            "known target. Bring more data, or lower validation.folds, task.washout or task.horizon."
            + (" The held_out column must mark some rows, but not all." if marked is not None else "")
        )
    return parts


def draw_lots(entities: pl.Series) -> Floats:
    """A number in [0, 1) from each id alone, so that an entity keeps its part wherever and whenever it is."""
    lots = np.fromiter(map(zlib.crc32, entities.cast(pl.Binary).to_list()), np.uint64, len(entities))
    # A CRC is linear, and ids are often consecutive: stir it.
    for _ in range(2):
        lots *= np.uint64(0x9E3779B97F4A7C15)
        lots ^= lots >> np.uint64(32)
    return (lots >> np.uint64(11)) / 2.0**53


def _forward_parts(
    panel: Panel, usable: Flags, marked: Flags | None, validation: ValidationSettings, horizon: int
) -> Integers:
    """Blocks of time. A forecast counts only if all that it predicts lies within one block."""
    origins = np.flatnonzero(usable)
    predicted = np.zeros_like(usable)
    predicted[origins + 1] = predicted[origins + horizon] = True
    blocks = _cut(_ranks(panel.ticks(), predicted, marked), predicted, marked, validation)
    parts = np.full(len(usable), UNUSED)
    first, last = blocks[origins + 1], blocks[origins + horizon]
    parts[origins] = np.where(first == last, last, UNUSED)
    return parts


def _ranks(keys: Floats | Integers, usable: Flags, marked: Flags | None) -> Floats:
    """The distinct keys of the examples to be dealt, spread evenly over (0, 1)."""
    distinct = pl.Series(keys[usable if marked is None else usable & ~marked]).unique().sort().to_numpy()
    return (np.searchsorted(distinct, keys) + 0.5) / max(len(distinct), 1)


def _cut(places: Floats, usable: Flags, marked: Flags | None, validation: ValidationSettings) -> Integers:
    training_share = 1 - validation.holdout if marked is None else 1
    parts = np.minimum(places / training_share * validation.folds, validation.folds).astype(np.int64)
    if marked is not None:
        parts[marked] = validation.folds
    parts[~usable] = UNUSED
    return parts
