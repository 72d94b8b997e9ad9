"""Guesses at which columns of a table are its time and its entity."""

import re
from functools import cached_property
from itertools import product

import polars as pl

from esnfed_core.tables.headers import TIME_WORDS
from esnfed_core.tables.labels import tally
from esnfed_core.tables.numbers import is_missing, read_with_either_mark
from esnfed_core.tables.settings import Hints, fold
from esnfed_core.tables.table import Table
from esnfed_core.tables.times import read_times

_ID_WORDS = re.compile(
    r"\b(id|uuid|key|iban|lei|isin|cusip|nr)$|^id\b|(account|loan|customer) (no|number)$"
    r"|^(account|customer|client|borrower|obligor|counterparty|entity|firm|company)$"
)
_SAMPLE_ROWS = 2000
_MAX_LEVELS = 100
# A column of ids is still one if this share of the rows, or two of them, are repeated.
_DUPLICATES = 0.05


class TableColumn:
    """What a column seems to hold. Most of it is judged on a sample."""

    def __init__(self, name: str, cells: pl.Series) -> None:
        self.name, self.cells = name, cells
        self.words = fold(re.sub(r"[_.-]|(?<=[a-z])(?=[A-Z])", " ", name))
        filled = cells.drop_nulls()
        self.sample = filled.sample(_SAMPLE_ROWS, seed=0) if len(filled) > _SAMPLE_ROWS else filled
        values, faults, _ = read_with_either_mark(self.sample)
        self.is_blank = not values.count() and not len(faults)
        self.is_whole = bool((values == values.round()).all())
        # Grades such as 1, 2, 3 and D are names.
        is_graded = len(faults) > 2 and self.is_whole and self.sample.n_unique() <= 20
        self.is_number = values.count() > len(faults) and not is_graded

    @cached_property
    def numbers(self) -> pl.Series:
        return read_with_either_mark(self.cells).values

    @cached_property
    def levels(self) -> dict[str, int] | None:
        """How many rows hold each value, in its commonest spelling. None if there are many."""
        if self.sample.n_unique() > 3 * _MAX_LEVELS or self.cells.n_unique() > 3 * _MAX_LEVELS:
            return None
        counts = tally(self.cells.cast(pl.String))
        spellings: dict[str, str] = {}
        levels: dict[str, int] = {}
        for text in sorted(counts, key=lambda text: (-counts[text], text)):
            if not is_missing(text):
                level = spellings.setdefault(fold(text), text.strip())
                levels[level] = levels.get(level, 0) + counts[text]
        return dict(sorted(levels.items())) if len(levels) <= _MAX_LEVELS else None

    @property
    def is_flag(self) -> bool:
        """Whether it holds 0 and 1, or two labels."""
        if self.is_number:
            return self.is_whole and self.levels is not None and bool(self.numbers.is_in([0.0, 1.0]).all())
        return len(self.levels or ()) == 2

    @property
    def is_named_as_id(self) -> bool:
        return self.could_be_id and _ID_WORDS.search(self.words) is not None

    @property
    def could_be_id(self) -> bool:
        return not self.is_blank and (self.is_whole or not self.is_number)

    @property
    def is_named_as_time(self) -> bool:
        """Of numbers, "report month" is, and "times interest earned" is not."""
        if self.is_number:
            return TIME_WORDS.fullmatch(self.words.rpartition(" ")[2]) is not None
        has_digits = self.sample.cast(pl.String).str.contains(r"\d").any()
        return has_digits and TIME_WORDS.search(self.words) is not None


def find_times(table: Table, columns: list[TableColumn]) -> dict[str, pl.Series]:
    """The columns of dates, and then those of whole numbers under a name like "month"."""

    def as_times(cells: pl.Series) -> pl.Series:
        readings = (read_times(table, cells, Hints(day_first=order), lenient=True) for order in (True, False))
        return min(readings, key=pl.Series.null_count)

    found = {}
    for column in columns:
        # Decimals such as 2024.10 can be months, but only under a name that says so.
        is_named = TIME_WORDS.search(column.words) is not None
        if is_named or not column.is_number:
            times = as_times(column.sample)
            if 2 * times.count() > len(times) and (is_named or times.dtype.is_temporal()):
                found[column.name] = as_times(column.cells)
    return dict(sorted(found.items(), key=lambda item: not item[1].dtype.is_temporal()))


def is_nearly_unique(cells: pl.Series) -> bool:
    filled = cells.drop_nulls()
    return len(filled) - filled.n_unique() <= min(max(2, _DUPLICATES * len(filled)), len(filled) / 3)


def find_panel(times: dict[str, pl.Series], columns: list[TableColumn]) -> tuple[str, str] | None:
    """The time and the entity: the two columns that meet on two rows far less often than chance has it."""
    candidates = [column for column in columns if column.could_be_id and not is_time(column, times)]
    has_row_ids = any(column.is_named_as_id and is_nearly_unique(column.cells) for column in candidates)
    ranked: list[tuple[tuple[float, ...], tuple[str, str]]] = []
    for (time, ticks), column in product(times.items(), candidates):
        if column.name == time:
            continue
        keys = pl.DataFrame({"time": ticks, "id": column.cells}).drop_nulls()
        if (n := len(keys)) < max(2, ticks.count() / 2) or not (shared_times := _pairs(keys, "time")):
            continue
        by_chance = shared_times * _pairs(keys, "id") / (n * (n - 1) / 2)
        repeats = n - keys.n_unique()
        if not by_chance or repeats > min(max(2, _DUPLICATES * n), by_chance / 2):
            continue
        # In a small table the figures prove little, so the column must also look the part.
        is_proven = by_chance >= max(10, 5 * repeats)
        is_plausible = column.is_named_as_id or (not has_row_ids and n >= 1.5 * keys["id"].n_unique())
        if is_proven or (is_plausible and not is_nearly_unique(ticks)):
            rank = (ticks.dtype.is_temporal(), by_chance, column.is_named_as_id, -len(ranked))
            ranked.append((rank, (time, column.name)))
    return max(ranked)[1] if ranked else None


def is_time(column: TableColumn, times: dict[str, pl.Series]) -> bool:
    return column.is_named_as_time or (column.name in times and times[column.name].dtype.is_temporal())


def _pairs(keys: pl.DataFrame, name: str) -> float:
    """How many pairs of rows share a value."""
    counts = keys[name].unique_counts().cast(pl.Float64)
    return float((counts * (counts - 1)).sum()) / 2
