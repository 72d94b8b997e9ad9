"""Dealing a site's examples into parts: folds 0 to F − 1 for training, and part F held out."""

import zlib
from typing import Annotated

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.settings import Settings
from esnfed_core.tables import Panel
from esnfed_core.tasks.examples import Examples
from esnfed_core.tasks.periods import Moment

UNUSED = -1


class ValidationSettings(Settings):
    folds: Annotated[int, Field(ge=1, le=20)] = 4
    holdout: Annotated[float, Field(ge=0, le=0.9)] = 0.2
    refit: bool | None = None
    first: Moment | None = Field(default=None, alias="from")  # held-out period


def count_parts(panel: Panel, validation: ValidationSettings) -> int:
    return validation.folds + (panel.held_out is not None or validation.holdout > 0)


def smallest_part(examples: Examples, parts: Integers, n_parts: int) -> int:
    """The fewest rows behind any part."""
    rows = np.diff(examples.offsets)[parts >= 0] if examples.per_entity else None
    return int(np.bincount(parts[parts >= 0], rows, n_parts).min())


def split_by_entity(
    panel: Panel, examples: Examples, validation: ValidationSettings, min_rows: int
) -> Integers:
    """By the hash of each id or, if that leaves a part too small, by its rank."""
    assert panel.entities is not None
    marked, usable = panel.held_out, examples.usable
    if marked is not None and examples.per_entity:
        marked = marked[panel.offsets[1:] - 1]
    hashes = np.repeat(hash_ids(panel.entities), np.diff(examples.example_offsets))
    parts = cut(hashes, usable, marked, validation)
    if smallest_part(examples, parts, count_parts(panel, validation)) >= min_rows:
        return parts
    return split_by_rank(hashes, usable, marked, validation)


def split_by_rank(
    keys: Floats | Integers, usable: Flags, marked: Flags | None, validation: ValidationSettings
) -> Integers:
    """The distinct keys, such as times, in runs of equal length."""
    distinct = pl.Series(keys[usable if marked is None else usable & ~marked]).unique().sort().to_numpy()
    return cut((np.searchsorted(distinct, keys) + 0.5) / max(len(distinct), 1), usable, marked, validation)


def hash_ids(entities: pl.Series) -> Floats:
    """A number in [0, 1) from each id alone, so that an entity keeps its part wherever and whenever it is."""
    hashes = np.fromiter(map(zlib.crc32, entities.cast(pl.Binary).to_list()), np.uint64, len(entities))
    return _stirred(hashes)


def hash_rows(panel: Panel, periods: Integers) -> Floats:
    """Likewise from each row's id and period."""
    assert panel.entities is not None
    ids = (hash_ids(panel.entities) * 2.0**53).astype(np.int64)
    return _stirred((np.repeat(ids, np.diff(panel.offsets)) + periods).view(np.uint64))


def _stirred(hashes: NDArray[np.uint64]) -> Floats:
    """A CRC is linear, and ids and periods are often consecutive."""
    for _ in range(2):
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
    return (hashes >> np.uint64(11)) / 2.0**53


def cut(places: Floats, usable: Flags, marked: Flags | None, validation: ValidationSettings) -> Integers:
    """From each example's place in [0, 1). Marked examples are held out instead of the last places."""
    training_share = 1 - validation.holdout if marked is None else 1
    parts = np.minimum(places / training_share * validation.folds, validation.folds).astype(np.int64)
    if marked is not None:
        parts[marked] = validation.folds
    parts[~usable] = UNUSED
    return parts
