"""The columns that a job uses, as a source holds them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from esnfed_core.arrays import Integers
from esnfed_core.errors import EsnfedError

NO_ROWS: Integers = np.empty(0, np.int64)


class Parsed(NamedTuple):
    """A column's values, null where missing, and the rows that break `rule`."""

    values: pl.Series
    faults: Integers = NO_ROWS
    rule: str = ""


@dataclass(frozen=True)
class Table:
    """Unchecked cells. Each series bears the name that the source gives it."""

    origin: str
    place: Callable[[int], str]  # a row as its owner would look it up: "line 5"
    time: pl.Series | None
    entity: pl.Series | None
    held_out: pl.Series | None
    group: pl.Series | None
    values: dict[str, pl.Series]  # by the job's names, or by entity if `wide`
    wide: bool
    captions: pl.Series | None = None  # the first column, where a row of totals says that it is one
    decimal: str | None = None  # the decimal mark, if it is known already
    point_is_usual: bool = True  # false where the separator suggests a land of decimal commas

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def take(self, rows: Integers) -> "Table":
        def taken(cells: pl.Series | None) -> pl.Series | None:
            return None if cells is None else cells.gather(rows)

        place = self.place
        return replace(
            self,
            place=lambda row: place(int(rows[row])),
            time=taken(self.time),
            entity=taken(self.entity),
            held_out=taken(self.held_out),
            group=taken(self.group),
            values={name: cells.gather(rows) for name, cells in self.values.items()},
            captions=None,
        )

    def fault(self, cells: pl.Series, row: int, rule: str) -> EsnfedError:
        cell = cells[int(row)]
        shown = "a blank" if cell in (None, "") else f"{str(cell)[:60]!r}"
        return EsnfedError(f"{self.origin}, {self.place(int(row))}, column {cells.name!r}: {shown} {rule}")


def named(cells: pl.Series, name: str) -> pl.Series:
    """Polars takes a name such as ^a$ for a pattern, even in a series' own methods. A space stops that."""
    return cells.alias(f"{name} " if name.startswith("^") and name.endswith("$") else name)


def rows_where(flags: pl.Series) -> Integers:
    return flags.arg_true().to_numpy().astype(np.int64)
