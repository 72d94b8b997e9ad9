"""Columns of names: class labels, categories and entity ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from esnfed_core.tables.numbers import SPREADSHEET_ERROR, TRUTHS, is_missing
from esnfed_core.tables.settings import Level, fold
from esnfed_core.tables.table import Parsed, rows_where

_FEW_ROWS = 100
_EXACT_INTEGERS = 2.0**53
_NUMBER = re.compile(r"[+-]?[0-9]{1,15}([.,]0{1,2}|\.[0-9]+)?")
_AMOUNT = re.compile(r"[+-]?[0-9]{1,15}(,[0-9]{1,2}|\.[0-9]+)?")
# Excel saves 4000123456789012 as 4.00012E+15. R's 1e+05 has lost nothing.
_ROUNDED = r"^[0-9]([.,][0-9]+[eE]\+?|[eE]\+)0?[1-9][0-9]$"
_UNKNOWN = -1.0
_NOT_DIGITS = 2**32 - 1


def tally(cells: pl.Series) -> dict[str, int]:
    """How many rows hold each text."""
    few = len(cells) <= _FEW_ROWS
    counts = Counter(cells.to_list()).items() if few else cells.alias("text").value_counts().iter_rows()
    return {text: count for text, count in counts if text is not None}


def translate(cells: pl.Series, meanings: dict[Any, Any], dtype: type[pl.DataType]) -> pl.Series:
    """Each cell's meaning, or null. A query costs more than a loop over a few rows."""
    if len(cells) <= _FEW_ROWS or not meanings:
        return pl.Series(cells.name, [meanings.get(cell) for cell in cells.to_list()], dtype)
    old, new = pl.Series(list(meanings), dtype=cells.dtype), pl.Series(list(meanings.values()), dtype=dtype)
    return cells.replace_strict(old, new, default=None, return_dtype=dtype)


def read_labels(cells: pl.Series, classes: Sequence[int | str]) -> Parsed:
    """Each label's position in `classes`."""
    if list(classes) == list(range(len(classes))) and cells.dtype.is_numeric():
        values = cells.cast(pl.Float64)
        if values.is_in([float(label) for label in classes]).all():
            return Parsed(values)
    exact = {str(label): float(index) for index, label in enumerate(classes)}
    senses = [sense_of(label) for label in exact]
    loose = {sense: float(index) for index, sense in enumerate(senses) if senses.count(sense) == 1}

    def index_of(label: str) -> float | None:
        return exact.get(label.strip(), loose.get(sense_of(label), None if is_missing(label) else _UNKNOWN))

    text = cells.cast(pl.String)
    meanings = {label: index_of(label) for label in tally(text)}
    values = translate(text, meanings, pl.Float64)
    if _UNKNOWN not in meanings.values():
        return Parsed(values)
    faults = rows_where(values == _UNKNOWN)
    rule = (
        f"is not one of the classes {list(classes)}. Correct it or, in a classify job, list it in `classes`."
    )
    return Parsed(values.scatter(faults, None), faults, rule)


def sense_of(label: str) -> str | float:
    text = fold(label)
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else TRUTHS.get(text, text)


def read_levels(cells: pl.Series, levels: Sequence[Level], codes: Sequence[Level] = ()) -> pl.Series:
    """Each cell's position in `levels`, `len(levels)` for any other value, and null for no value."""
    listed = [(str(level), float(at)) for at, level in enumerate(levels)] + [(str(c), None) for c in codes]
    spelt = {fold(level): index for level, index in listed}
    # Of the industry codes 10.2 and 10.20, a cell that is spelt like neither means the first.
    counted = {_amount(level): index for level, index in reversed(listed)}

    def index_of(cell: str) -> float | None:
        other = None if is_missing(cell) else float(len(levels))
        return spelt.get(fold(cell), counted.get(_amount(cell), other))

    text = cells.cast(pl.String)
    return translate(text, {cell: index_of(cell) for cell in tally(text)}, pl.Float64)


def _amount(level: str) -> str | float:
    """A level without its spelling. Unlike a label's "N", a level's may be the north."""
    text = fold(unicodedata.normalize("NFKC", level).replace("\0", ""))
    text = {"true": "1", "false": "0"}.get(text, text)
    return float(text.replace(",", ".")) if _AMOUNT.fullmatch(text) else text


class Entities(NamedTuple):
    """Row r belongs to names[codes[r]]. A row without a usable id belongs to "", which comes first."""

    names: pl.Series
    codes: NDArray[np.int32]


def read_entities(cells: pl.Series) -> Entities:
    """Ids as text: those of digits alone in numeric order, then the rest by character."""
    if len(cells) == 1:
        return Entities(as_ids(cells), np.zeros(1, np.int32))
    head = cells.head(_FEW_ROWS)
    if len(head.rle()) < len(head):
        lengths, runs = cells.rle().struct.unnest()
        names, codes = _rank(as_ids(runs))
        return Entities(names, np.repeat(codes, lengths.to_numpy()))
    text = cells if cells.dtype == pl.String else as_ids(cells)
    keys = text.fill_null("").cast(pl.Categorical(pl.Categories.random()))
    distinct = keys.unique()
    names, codes = _rank(as_ids(distinct))
    physical = distinct.to_physical().to_numpy()
    lookup = np.empty(physical.max(initial=0) + 1, np.int32)
    lookup[physical] = codes
    return Entities(names, lookup.take(keys.to_physical().to_numpy()))


def _rank(ids: pl.Series) -> Entities:
    digits = np.where(ids.str.contains("[^0-9]").to_numpy(), _NOT_DIGITS, ids.str.len_bytes().to_numpy())
    later = (ids[1:] > ids[:-1]).to_numpy()
    if np.where(digits[1:] == digits[:-1], later, digits[1:] > digits[:-1]).all():
        return Entities(ids, np.arange(len(ids), dtype=np.int32))
    order = ids.arg_sort().to_numpy()
    order = order[np.argsort(digits[order], kind="stable")]
    ids = ids.gather(order)
    is_new = ids.ne_missing(ids.shift())
    codes = np.empty(len(ids), np.int32)
    codes[order] = is_new.cum_sum().to_numpy() - 1
    return Entities(ids.filter(is_new), codes)


def as_ids(cells: pl.Series) -> pl.Series:
    """Each cell as text, whatever the others hold. It is "" if it is no usable id."""
    if cells.dtype.is_float():
        # pandas turns whole numbers into floats. Large ones have lost digits, and would merge entities.
        limit = _EXACT_INTEGERS if cells.dtype == pl.Float64 else 2.0**24
        cell = pl.first()
        exact = pl.when(cell == cell.round()).then(cell.cast(pl.Int64, strict=False).cast(pl.String))
        usable = pl.when(cell.abs() < limit).then(exact.otherwise(cell.cast(pl.String)))
        cells = cells.to_frame().select(usable).to_series()
    ids = cells.cast(pl.String)
    if len(ids) == 1 and (only := ids[0] or "").isascii() and only.isalnum():
        return ids  # a query would double the time that one row takes to read
    if ids.null_count() or ids.str.contains(r"[^ -~]|[+.,]|^[ #]| $").any():
        ids = ids.str.normalize("NFC").str.replace_all(r"[\s\x00]", " ").str.strip_chars().fill_null("")
        ids = ids.str.replace(f"{_ROUNDED}|{SPREADSHEET_ERROR}.*", "")
    return ids
