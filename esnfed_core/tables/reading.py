"""From a file or data frame to a panel."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, Union

import numpy as np
import polars as pl

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.errors import EsnfedError
from esnfed_core.tables.doubts import refuse_doubtful_times
from esnfed_core.tables.headers import Selection
from esnfed_core.tables.labels import Entities, as_ids, read_entities, read_labels, read_levels
from esnfed_core.tables.notes import closing_total, undated_notes
from esnfed_core.tables.numbers import decimal_mark, read_numbers, without_codes
from esnfed_core.tables.ordering import Keys, sort_order
from esnfed_core.tables.panel import Panel
from esnfed_core.tables.settings import DataSettings, FileSettings
from esnfed_core.tables.sources import read_table
from esnfed_core.tables.table import NO_ROWS, Parsed, Table, named, rows_where
from esnfed_core.tables.times import read_times
from esnfed_core.tables.totals import total_columns, total_rows

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = Union[str, Path, pl.DataFrame, "pd.DataFrame", Panel]

_BLOCK_ROWS = 1 << 14
_NO_VALUE_AT_ALL = " No cell of this column can be read: list it under data.categories, or leave it out."


class _Observations(NamedTuple):
    """Checked values in long form, still in the source's order."""

    times: pl.Series
    entities: Entities | None
    values: dict[str, pl.Series]
    held_out: Flags | None
    groups: pl.Series | None


def read_panel(
    source: Source,
    data: DataSettings,
    *,
    classes: Sequence[int | str] | None = None,
    need_target: bool = True,
    file: FileSettings | None = None,
    lenient: bool = False,
    scoring: bool = False,
    keep_blank: bool = False,
    group: str | None = None,
) -> Panel:
    """Read the job's columns, entity by entity in time order.

    A missing value is NaN. A row with no values at all is skipped, unless `keep_blank` and it has an id.
    `scoring` lets a whole column be blank. `group` names a column to keep as `Panel.groups`.

    `lenient` is for private runs, in which no record may make the run fail or alter another record:
    a bad cell is missing, and every row with a time is kept.
    `Panel.groups` is then always text, read as ids are.
    """
    if isinstance(source, Panel):
        return source
    request = Selection(data, file, classes, need_target, lenient, scoring, group, keep_blank)
    try:
        return _read(read_table(source, request), request)
    except pl.exceptions.PanicException:
        # It is no Exception, so it would pass every handler and end a site.
        origin = source if isinstance(source, str | Path) else "The data frame"
        raise EsnfedError(
            f"{origin} is damaged, or holds a value that the table library fails on. Export it again, as CSV."
        ) from None


def _observed(table: Table, request: Selection) -> tuple[Table, pl.Series, Entities | None]:
    """The table without its notes and totals, and each row's time and entity."""
    hints, lenient = request.hints, request.lenient
    if table.time is None:
        times, notes = pl.Series(np.arange(len(table))), closing_total(table, lenient)
    else:
        times, notes = read_times(table, table.time, hints, lenient), NO_ROWS
        if times.null_count():
            notes = rows_where(times.is_null()) if lenient else undated_notes(table, table.time, times)
        if not lenient:
            refuse_doubtful_times(table, table.time, times, is_stated=hints.time_format is not None)
    if len(notes):
        kept = np.delete(np.arange(len(table)), notes)
        table, times = table.take(kept), times.gather(kept)
    if table.wide and (sums := total_columns(table, lenient)) and len(sums) < len(table.values):
        table = replace(
            table, values={name: cells for name, cells in table.values.items() if name not in sums}
        )
    if table.entity is None:
        return table, times, None
    entities = read_entities(table.entity)
    if (totals := total_rows(table, entities, times, request.data.target, lenient)) is not None:
        kept = np.flatnonzero(~totals)
        table, times, entities = (
            table.take(kept),
            times.gather(kept),
            Entities(entities.names, entities.codes[kept]),
        )
    return table, times, entities


def _read(whole: Table, request: Selection) -> Panel:
    data, lenient = request.data, request.lenient
    table, times, entities = _observed(whole, request)
    observations = _parse(table, named(times, data.time or ""), entities, request)
    panel = _arrange(table, observations, request)
    skipped = len(whole) - len(table) + len(observations.times) - panel.n_rows
    if not lenient:
        _require_values(table, observations, request)
    return replace(panel, skipped_rows=skipped) if skipped else panel


def _parse(table: Table, times: pl.Series, entities: Entities | None, request: Selection) -> _Observations:
    data, classes = request.data, request.classes
    labels = set() if classes is None else set(table.values) if table.wide else {data.target}
    mark = request.hints.decimal or table.decimal
    if mark is None and request.lenient and not table.point_is_usual:
        raise EsnfedError(
            f"{table.origin}: a private run does not work out the decimal mark from the data. "
            'Set decimal = "." or decimal = ",".'
        )
    named = {*labels, *data.categories}
    numeric = (cells for name, cells in table.values.items() if name not in named)
    mark = mark or ("." if request.lenient else decimal_mark(table, numeric))

    def checked(cells: pl.Series, parsed: Parsed) -> pl.Series:
        if len(parsed.faults) and not request.lenient:
            is_text = len(parsed.faults) > 1 and cells.dtype == pl.String and not parsed.values.count()
            raise table.fault(cells, parsed.faults[0], parsed.rule + _NO_VALUE_AT_ALL * is_text)
        return parsed.values

    def read(name: str, cells: pl.Series) -> pl.Series:
        codes = data.missing.get(data.target if table.wide else name, ())
        if name in data.categories:
            return read_levels(cells, data.categories[name], codes)
        cells = without_codes(cells, codes, mark)
        parsed = read_labels(cells, classes or ()) if name in labels else read_numbers(cells, mark)
        return checked(cells, parsed)

    values = {name: read(name, cells) for name, cells in table.values.items()}
    held_out = None
    if table.held_out is not None:
        held_out = np.abs(checked(table.held_out, read_numbers(table.held_out, mark)).to_numpy()) > 0
    groups = table.group
    if groups is not None:
        groups = as_ids(groups) if request.lenient else _numbers_or_text(groups, mark)
    if not table.wide:
        return _Observations(times, entities, values, held_out, groups)
    names, codes = read_entities(pl.Series(list(values)))
    return _Observations(
        times=pl.concat([times] * len(values), rechunk=True),
        entities=Entities(names, np.repeat(codes, len(table))),
        values={data.target: pl.concat(list(values.values()), rechunk=True)},
        held_out=None if held_out is None else np.tile(held_out, len(values)),
        groups=None if groups is None else pl.concat([groups] * len(values)),
    )


def _numbers_or_text(cells: pl.Series, mark: str) -> pl.Series:
    numbers = read_numbers(cells, mark)
    return cells.cast(pl.String).str.strip_chars() if len(numbers.faults) else numbers.values


def _arrange(table: Table, observations: _Observations, request: Selection) -> Panel:
    times, entities, values, held_out, groups = observations
    data, n = request.data, len(times)
    codes: Keys = np.zeros(n, np.int32) if entities is None else entities.codes
    ticks = times.cast(pl.Int32 if times.dtype == pl.Date else pl.Int64).to_numpy()
    rows = None
    if not request.lenient and all(column.null_count() for column in values.values()):
        kept = np.any([column.is_not_null().to_numpy() for column in values.values()], axis=0)
        if request.keep_blank and entities is not None:
            kept |= (entities.names != "").to_numpy()[codes]
        rows = np.flatnonzero(kept)
        codes = codes[rows]
    order, repeats = sort_order(codes, ticks if rows is None else ticks[rows])
    if order is not None:
        rows, codes = order if rows is None else rows[order], codes[order]
    if not request.lenient:
        _refuse_blank_ids(table, entities, codes, rows)
        if rows is not None and len(repeats):
            _refuse_repeats(table, observations, rows[repeats], rows[repeats + 1], request)
            rows, codes = np.delete(rows, repeats), np.delete(codes, repeats)

    inputs = _side_by_side([values[name] for name in data.columns], n)
    target = _side_by_side([values[data.target]], n)[:, 0] if data.target in values else np.full(n, np.nan)
    if rows is not None:
        times = pl.Series(times.name, ticks.take(rows)).cast(times.dtype)
        inputs, target = inputs.take(rows, axis=0), target.take(rows)
        held_out = None if held_out is None else held_out[rows]
        groups = None if groups is None else groups.gather(rows)
    if entities is None:
        return Panel(None, np.array([0, len(target)]), times, inputs, target, held_out, groups)
    bounds = np.searchsorted(codes, np.arange(len(entities.names) + 1, dtype=codes.dtype))
    names = named(entities.names, data.entity or "")
    if not (present := bounds[1:] > bounds[:-1]).all():
        names, bounds = names.filter(present), np.unique(bounds)
    return Panel(names, bounds, times, inputs, target, held_out, groups)


def _side_by_side(columns: list[pl.Series], n_rows: int) -> Floats:
    """In blocks that fit the cache, straight into memory that NumPy owns."""
    matrix = np.empty((n_rows, len(columns)))
    for start in range(0, n_rows, _BLOCK_ROWS):
        for position, column in enumerate(columns):
            matrix[start : start + _BLOCK_ROWS, position] = column.slice(start, _BLOCK_ROWS).to_numpy()
    return matrix


def _refuse_blank_ids(table: Table, entities: Entities | None, codes: Keys, rows: Integers | None) -> None:
    if table.entity is not None and entities and len(codes) and entities.names[int(codes[0])] == "":
        rule = (
            "is not an id. Give each row its entity's id, as text if it is a long number: "
            "spreadsheets and floats round those, which merges entities."
        )
        raise table.fault(table.entity, 0 if rows is None else rows[: (codes == 0).sum()].min(), rule)


def _refuse_repeats(
    table: Table, observations: _Observations, firsts: Integers, seconds: Integers, request: Selection
) -> None:
    """These pairs of rows share an entity and a time. They pass only if they agree and the job says so."""
    times, entities, values, held_out, _ = observations
    columns = [*values.values(), *(() if held_out is None else [pl.Series(held_out)])]
    differ = np.any(
        [each.gather(firsts).ne_missing(each.gather(seconds)).to_numpy() for each in columns], axis=0
    )
    if request.hints.drop_duplicates and not differ.any():
        return
    first, second = int(firsts[differ.argmax()]), int(seconds[differ.argmax()])
    places = f"{table.place(first % len(table))} and {table.place(second % len(table))}"
    if entities is None:
        owner, advice = "", ", or set `entity` if the rows belong to different series"
    else:
        owner, advice = f" for {entities.names[int(entities.codes[first])]!r}", ""
    if not differ.any():
        advice = ", or set drop_duplicates = true, as they agree in the job's columns"
    raise EsnfedError(
        f"{table.origin}, {places}: column {times.name!r} holds {times[first]} twice{owner}. "
        f"Remove one of the rows{advice}."
    )


def _require_values(table: Table, observations: _Observations, request: Selection) -> None:
    data = request.data
    if not len(table):
        raise EsnfedError(f"{table.origin} has no rows of data. Check the export.")
    for name, column in observations.values.items():
        is_input = name in data.columns or not data.columns
        needed = is_input or (name == data.target and request.need_target)
        if needed and not request.scoring and column.null_count() == len(column):
            own = name if table.wide else table.values[name].name
            raise EsnfedError(f"{table.origin}: column {own!r} has no values. Fill it in or use another.")
