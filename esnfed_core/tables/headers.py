"""Finding the header among a file's first rows, and the job's columns in it."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from esnfed_core.errors import EsnfedError, MissingColumn
from esnfed_core.tables.calendar import read_day
from esnfed_core.tables.numbers import MISSING
from esnfed_core.tables.settings import DataSettings, FileSettings, Hints, fold
from esnfed_core.tables.table import Table, named

HEAD_ROWS = 200
TIME_WORDS = re.compile(r"date|time|period|datum|fecha|\b(day|week|month|quarter|year|step|t)\b", re.I)
_YEAR = re.compile(r"(?:[FC]?Y|YR|X)? ?((?:19|20)\d\d)(?: \[\w+\])?")
_STARTS_WITH_NUMBER = re.compile(r"\d+\b")
_STARTS_WITH_WORD = re.compile(r"\W*[^\W\d]")


class Header(NamedTuple):
    """A row that may be the header. Of two, the greater is the likelier."""

    matches: int
    words: int
    names_a_time: bool
    earliness: int
    width: int
    names: list[str]

    @property
    def rows_before_data(self) -> int:
        return 1 - self.earliness


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str], first_only: bool = False) -> Header:
    """The row with the most wanted names, or else with the most words. Failing both, columns are numbered.

    A private run looks at the `first_only`, or a hub could test for a record by naming its cells as columns.
    """
    if first_only:
        rows = rows[: next((index + 1 for index, row in enumerate(rows) if any(row)), 0)]
    names, width = {fold(name) for name in wanted}, max(map(len, rows), default=0)
    best = Header(0, 0, False, 1, width, [f"column {number + 1}" for number in range(width)])
    for index, row in enumerate(rows):
        if not any(row):
            continue
        cells = {fold(cell) for position, cell in enumerate(row) if cell.strip() or position == 0}
        words = sum(1 for cell in cells - MISSING if _STARTS_WITH_WORD.match(cell))
        if _STARTS_WITH_NUMBER.match(row[0]):
            words = 0
        elif not row[0].strip() and (words or index == 0):
            words += 1  # a data frame's index is saved without a name
        if words and not first_only and not best.matches:
            words += len(periods_across(row))
        timed = words > 0 and TIME_WORDS.search(row[0]) is not None
        matches = 0 if first_only and not words else len(cells & names)
        best = max(best, Header(matches, words, timed, -index, len(row), list(row)))
    return best


def periods_across(row: Sequence[str]) -> list[str]:
    """The years or dates that head a row's columns, if at least three do so in order."""
    cells = [cell.strip() for cell in row[1:] if re.search(r"\d\d", cell)]
    years = {cell: int(match[1]) for cell in cells if (match := _YEAR.fullmatch(cell))}
    if len(years) >= 3 and {later - year for year, later in pairwise(years.values())} in ({1}, {-1}):
        return list(years)
    # Few rows of data are mostly dates, and no header needs to be long.
    days = {cell: day for cell in cells[:50] if len(cell) < 20 and (day := read_day(cell.lower()).day_first)}
    in_order = list(days.values()) in (sorted(days.values()), sorted(days.values(), reverse=True))
    return list(days) if in_order and len(days) >= max(3, min(50, len(row)) / 2) else []


def across_advice(periods: Sequence[str]) -> str:
    return (
        f"Its years or dates run across the columns ({', '.join(periods[:3])} and so on). Reshape it to "
        "the long form, with one row for each entity and time, as in: name,year,value."
    )


class Positions(NamedTuple):
    time: int | None
    entity: int | None
    held_out: int | None
    group: int | None
    values: dict[str, int]
    wide: bool
    texts: frozenset[int | None] = frozenset()  # of names, which stay text however they look

    @property
    def used(self) -> list[int]:
        used = {self.time, self.entity, self.held_out, self.group, *self.values.values()}
        return sorted(position for position in used if position is not None)

    def table(self, column: Callable[[int], pl.Series], origin: str, place: Callable[[int], str]) -> Table:
        roles = (self.time, self.entity, self.held_out, self.group)

        def cells(position: int) -> pl.Series:
            found = column(position)
            return named(found, found.name)

        time, entity, held_out, group = (None if position is None else cells(position) for position in roles)
        values = {name: cells(position) for name, position in self.values.items()}
        return Table(origin, place, time, entity, held_out, group, values, self.wide)


@dataclass(frozen=True)
class Selection:
    """What to read from a source."""

    data: DataSettings
    file: FileSettings | None = None
    classes: Sequence[int | str] | None = None
    need_target: bool = True
    lenient: bool = False
    scoring: bool = False
    group: str | None = None  # as the file spells it, because it is none of the job's columns
    keep_blank: bool = False
    exploring: bool = False  # text stays text, and a column of a type that cannot be read is blank

    @cached_property
    def hints(self) -> Hints:
        if self.file is None:
            return self.data
        return self.data.model_copy(update=self.file.model_dump(exclude_none=True, exclude={"columns"}))

    @property
    def own_names(self) -> list[str]:
        return [self._own(name) for name in self.data.names]

    def locate(self, header: Sequence[str], origin: str) -> Positions:
        data = self.data

        def find(name: str | None, required: bool = True) -> int | None:
            position = None if name is None else _position(self._own(name), header, origin)
            if position is None and name is not None and required:
                raise self._absent(name, self._own(name), header, origin)
            return position

        time, held_out, group = find(data.time), find(data.held_out, self.need_target), None
        if self.group is not None and (group := _position(self.group, header, origin)) is None:
            raise self._absent(self.group, self.group, header, origin)
        if self.hints.wide and None in (find(data.entity, False), find(data.target, False)):
            entities = self._entities(header, (time, held_out, group), origin)
            return Positions(time, None, held_out, group, entities, wide=True)
        needed = {data.target: self.need_target or not data.columns} | dict.fromkeys(data.columns, True)
        entity = find(data.entity)
        found = {name: find(name, required) for name, required in needed.items()}
        values = {name: position for name, position in found.items() if position is not None}
        named = values if self.exploring else data.categories
        texts = frozenset({entity, group if self.lenient else None, *map(values.get, named)})
        return Positions(time, entity, held_out, group, values, wide=False, texts=texts)

    def _own(self, name: str) -> str:
        for key, own in self.file.columns.items() if self.file else ():
            if key == name or (key not in self.data.names and fold(key) == fold(name)):
                return own
        return name

    def _entities(self, header: Sequence[str], taken: Sequence[int | None], origin: str) -> dict[str, int]:
        if self.data.entity is None or set(self.data.columns) - {self.data.target}:
            raise EsnfedError(
                f"{origin} is read as wide, so it holds only the target, in one column per entity. "
                "Set `entity` to a name for those, and list no input but the target."
            )
        named = [(name.strip(), at) for at, name in enumerate(header) if name.strip() and at not in taken]
        if not named:
            raise EsnfedError(f"{origin} is read as wide, but has no column for an entity. Check the file.")
        name, count = Counter(name for name, _ in named).most_common(1)[0]
        if count > 1:
            raise EsnfedError(f"{origin} has {count} columns named {name!r}. Rename or remove one.")
        return dict(named)

    def _absent(self, name: str, own: str, header: Sequence[str], origin: str) -> EsnfedError:
        present = {fold(cell): cell.strip() for cell in header if cell.strip()}
        nearest = difflib.get_close_matches(fold(own), present, n=1)
        listed = ", ".join(repr(cell[:40]) for cell in list(present.values())[:20]) or "none"
        others = [
            each for each in self.own_names if each != own and fold(each) not in present and each.strip()
        ]
        advice = f"Did you mean {present[nearest[0]]!r}? " if nearest else ""
        advice += "Correct the name in the job, or map it under [file.columns] in the site's policy."
        if name == self.data.entity:
            advice += " If each entity has a column of its own, set wide = true."
        if periods := periods_across(header):
            advice = across_advice(periods)
        if self.lenient and not present.keys() & set(map(fold, self.own_names)):
            advice = (
                f"A private run needs the header on the first line, so remove any lines above it. {advice}"
            )
        needs_all = self.need_target and not self.hints.wide
        also = f", nor {', '.join(map(repr, others[:20]))}" if others and needs_all else ""
        more = " and more" if len(present) > 20 else ""
        return MissingColumn(
            f"{origin} has no column {own!r}{also}. Its columns are {listed}{more}. {advice}", name
        )


def _position(name: str, header: Sequence[str], origin: str) -> int | None:
    if not name.strip():
        return 0 if header and not header[0].strip() else None
    found = [position for position, cell in enumerate(header) if cell == name]
    found = found or [position for position, cell in enumerate(header) if fold(cell) == fold(name)]
    if len(found) > 1:
        numbers = " and ".join(str(position + 1) for position in found[:2])
        raise EsnfedError(f"{origin}: columns {numbers} are both named {name!r}. Rename or remove one.")
    return found[0] if found else None
