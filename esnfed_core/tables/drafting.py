"""A first job, for callers who have a file but no job."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.headers import Selection, across_advice, periods_across
from esnfed_core.tables.labels import read_entities, read_labels
from esnfed_core.tables.notes import closing_total
from esnfed_core.tables.panel import Panel
from esnfed_core.tables.reading import read_panel
from esnfed_core.tables.roles import TableColumn, find_panel, find_times, is_nearly_unique, is_time
from esnfed_core.tables.settings import DataSettings, Hints
from esnfed_core.tables.sources import read_header, read_table
from esnfed_core.tables.table import Table, rows_where
from esnfed_core.tables.totals import total_rows

_TARGET_WORDS = re.compile(r"default|target|label|\bclass\b|outcome|bankrupt|\b(fail(ed|ure)?|bad)\b|^y$")
_HELD_OUT_WORDS = re.compile(r"(is )?(test|h[eo]ld ?out)")
_MAX_CLASSES = 20
# Below this share, least squares ranks a class badly.
_RARE = 0.1


class Draft(NamedTuple):
    tables: dict[str, dict[str, Any]]
    notes: list[str]  # what was guessed or left out, and why


def read_series(path: Path, column: str | int | None, hints: Hints) -> Panel:
    """One column of numbers, in the order of the file's time column if it has one."""
    header = read_header(path, hints.sheet)
    table = _every_column(path, header, hints)
    columns = _columns(table)
    times = find_times(table, columns)
    time = next(iter(times), None)
    if time is not None and times[time].dtype == pl.Int64 and _repeats(times[time]):
        time = None
    if column is None:
        column = _last_number([each for each in columns if each.name != time], path).name
    elif not isinstance(column, str):
        if not -len(header) <= column < len(header):
            raise EsnfedError(f"column must be below the {len(header)} columns of {path}, but is {column}.")
        column = header[column].strip()
    time = None if column == time else time
    return read_panel(path, DataSettings(time=time, target=column, **hints.model_dump()))


def draft_job(path: Path, target: str | None, hints: Hints) -> Draft:
    header = read_header(path, hints.sheet)
    table = _every_column(path, header, hints)
    if target is not None:
        target = header[
            Selection(DataSettings(target=target)).locate(header, str(path)).values[target]
        ].strip()
        if target not in table.values:
            raise EsnfedError(f"{path} has several columns named {target!r}. Rename or remove one.")
    columns = _columns(table)
    times = find_times(table, [column for column in columns if column.name != target])
    time, entity = _find_keys(columns, times, target)
    has_target = target is not None or any(_TARGET_WORDS.search(column.words) for column in columns)
    if time is None and not has_target and (periods := periods_across(header)):
        raise EsnfedError(f"{path} has no column of times. {across_advice(periods)}")
    table, ticks = _observations(table, time, times.get(time) if time is not None else None, entity)
    free = [column for column in _columns(table) if column.name not in (time, entity)]
    held_out = next((each for each in free if each.is_number and _HELD_OUT_WORDS.fullmatch(each.words)), None)
    free = [column for column in free if column is not held_out]
    label = _find_target(free, target, path)
    ids = None if entity is None else table.values[entity]

    reasons = {each.name: _reason_to_leave_out(each, times, ids) for each in free if each is not label}
    reasons |= {
        name: "another column has its name" for name in header if name.strip() not in (*table.values, "")
    }
    notes = [f"Left out {name!r}: {reason}." for name, reason in reasons.items() if reason]
    used = [column for column in free if column is not label and not reasons[column.name]]
    data = {
        "time": time,
        "entity": entity,
        "inputs": [column.name for column in used if column.is_number] or None,
        "categories": {each.name: list(each.levels or ()) for each in used if not each.is_number} or None,
        "target": label.name,
        "held_out": held_out and held_out.name,
    } | hints.model_dump()
    if data["categories"]:
        notes.append(
            "The levels of categories go to the hub and to every site. Remove any that are not public."
        )
    if time is not None and ticks is not None and (repeats := _count_repeats(ticks, ids)):
        data["drop_duplicates"] = True
        notes.append(f"Rows that repeat another's time{' and entity' * (ids is not None)}: {repeats:,}.")
    if time is None and (ids is None or _repeats(ids)):
        notes.append(
            "No column of times was found, so rows are taken to follow one another in the file's order."
        )
    if time is None and len(times) > 1:
        notes.append("If the time is spread over several columns, join them in one, as in 2024-01 or 2024Q1.")
    if time is None and ids is None:
        notes.append("If each row is one borrower, add a column of ids and draft again.")
    data = {key: value for key, value in data.items() if value is not None}
    learning = _learning(label, ids, ticks, bool(used), path)
    classes = learning["task"].get("classes", ())
    if ids is not None and ticks is not None and len(classes) == 2 and _turns_on(label, classes, ids, ticks):
        if classes == [0, 1]:
            learning = {"task": {"kind": "hazard"}}
            notes.append('A 1 means in default on its row\'s date. For the period after, set event = "next".')
        else:
            notes.append(
                'The label turns on. For a PD at every date, write it as 0 and 1, and set kind = "hazard".'
            )
    return Draft({"data": data, **learning}, notes)


def _every_column(path: Path, header: list[str], hints: Hints) -> Table:
    named = Counter(name.strip() for position, name in enumerate(header) if name.strip() or position == 0)
    names = tuple(name for name, count in named.items() if count == 1)
    if not names:
        raise EsnfedError(f"{path} has no column with a name of its own. Give it a header.")
    # Not validated, because a file may have more columns than a job may use.
    data = DataSettings.model_construct(inputs=names, target=names[0], **hints.model_dump())
    table = read_table(path, Selection(data, exploring=True))
    # Polars takes a series' name such as ^a$ for a pattern.
    return replace(table, values={name: cells.alias("") for name, cells in table.values.items()})


def _columns(table: Table) -> list[TableColumn]:
    return [TableColumn(name, cells) for name, cells in table.values.items()]


def _find_keys(
    columns: list[TableColumn], times: dict[str, pl.Series], target: str | None
) -> tuple[str | None, str | None]:
    """The time and the entity, of a panel, a series, or a table with one row for each borrower."""
    labels = [
        each for each in columns if each.name == target or (not target and _TARGET_WORDS.search(each.words))
    ]
    others = [column for column in columns if column not in labels or column.is_named_as_id]
    if panel := find_panel(times, others):
        return panel
    ids = [each for each in others if each.name not in times and each.name and each.could_be_id]
    ids = [each for each in ids if each.is_named_as_id or not each.is_number or each is columns[0]]
    ids.sort(key=lambda column: not column.is_named_as_id)
    # A time that cannot be read stays the time, so that the reader says what is wrong with it.
    unread = [
        each for each in others if each.is_named_as_time and not each.is_number and each.name not in times
    ]
    if unread and not any(each.dtype.is_temporal() for each in times.values()):
        times = {unread[0].name: unread[0].cells} | times
        if panel := find_panel(times, others):
            return panel
        ids = [column for column in ids if column is not unread[0]]
    series = next((name for name, each in times.items() if is_nearly_unique(each)), None)
    row_id = next((column for column in ids if is_nearly_unique(column.cells)), None)
    has_label = any(each.is_flag or not each.is_number for each in labels or columns[-1:])
    if row_id and (has_label or (series is None and row_id.is_named_as_id)):
        return None, row_id.name
    entity = next(
        (each.name for each in ids if each.is_named_as_id and not is_nearly_unique(each.cells)), None
    )
    if series is not None:
        return series, entity
    dated = next((name for name, each in times.items() if each.dtype != pl.Int64), None)
    return dated, entity


def _observations(
    table: Table, time: str | None, ticks: pl.Series | None, entity: str | None
) -> tuple[Table, pl.Series | None]:
    """Without the notes and totals, which would pass for labels and levels."""
    if ticks is None:
        rows = np.delete(np.arange(len(table)), closing_total(table, lenient=False))
    else:
        rows, ticks = rows_where(ticks.is_not_null()), ticks.drop_nulls()
    table = table.take(rows)
    if entity is not None and time is not None and ticks is not None:
        values = {name: cells for name, cells in table.values.items() if name not in (time, entity)}
        keyed = replace(table, time=ticks, values=values or table.values)
        if (totals := total_rows(keyed, read_entities(table.values[entity]), ticks, "", False)) is not None:
            return table.take(np.flatnonzero(~totals)), ticks.filter(~totals)
    return table, ticks


def _find_target(free: list[TableColumn], target: str | None, path: Path) -> TableColumn:
    named = [column for column in free if _TARGET_WORDS.search(column.words)]
    for candidates in (
        [column for column in free if column.name == target],
        [column for column in named if column.is_flag],
        [column for column in named if column.is_number or column.levels],
        [column for column in free[-1:] if column.is_flag],
    ):
        if candidates:
            return candidates[-1]
    return _last_number([column for column in free if not column.is_named_as_id], path)


def _last_number(columns: list[TableColumn], path: Path) -> TableColumn:
    numbers = [column for column in columns if column.is_number]
    if not numbers:
        raise EsnfedError(f"{path} has no column of numbers. Check the export.")
    return numbers[-1]


def _reason_to_leave_out(
    column: TableColumn, times: dict[str, pl.Series], ids: pl.Series | None
) -> str | None:
    if not column.name:
        return "it has no name"
    if column.is_blank:
        return "it is empty, or of a type that cannot be read"
    if is_time(column, times):
        return "it looks like a time"
    if column.is_named_as_id:
        return "it looks like an id"
    if column.is_number:
        return None
    # Such levels would be the names of customers.
    if column.levels is None or len(column.levels) > 0.75 * (
        len(column.cells) if ids is None else ids.n_unique()
    ):
        return "it is text with too many values for a category"
    return "it has only one value" if len(column.levels) < 2 else None


def _repeats(cells: pl.Series) -> bool:
    return cells.drop_nulls().n_unique() < cells.count()


def _count_repeats(ticks: pl.Series, ids: pl.Series | None) -> int:
    keys = pl.DataFrame({"time": ticks} if ids is None else {"time": ticks, "id": ids})
    return len(keys) - keys.n_unique()


def _learning(
    label: TableColumn, ids: pl.Series | None, ticks: pl.Series | None, has_inputs: bool, path: Path
) -> dict[str, dict[str, Any]]:
    """The task, and the strategy if the default does not suit."""
    classes = _classes(label, ids) if ids is not None and has_inputs else []
    if not classes and not label.is_number:
        raise EsnfedError(
            f"{path}: the target {label.name!r} is text. To classify, the file needs a column of ids, "
            f"an input, and from 2 to {_MAX_CLASSES} labels. Or name another column with --target."
        )
    if not classes:
        return {"task": {"kind": "regress" if has_inputs and ticks is None else "forecast"}}
    tables: dict[str, dict[str, Any]] = {"task": {"kind": "classify", "classes": classes}}
    counts = (
        label.numbers.drop_nulls().unique_counts().to_list()
        if label.is_number
        else (label.levels or {}).values()
    )
    if len(classes) == 2 and min(counts) < _RARE * sum(counts):
        tables["strategy"] = {"name": "logistic"}
    return tables


def _turns_on(label: TableColumn, classes: list[int | str], ids: pl.Series, ticks: pl.Series) -> bool:
    """Whether some entity has the first class, and later the second."""
    rows = pl.DataFrame({"id": ids, "time": ticks, "label": read_labels(label.cells, classes).values})
    time, index = pl.col("time"), pl.col("label")
    return (
        rows.group_by("id").agg(on=time.filter(index == 0).min() < time.filter(index == 1).max())["on"].any()
    )


def _classes(label: TableColumn, ids: pl.Series) -> list[int] | list[str]:
    """The target's labels, or none if it looks like a quantity."""
    if label.is_number and label.is_flag:
        return [0, 1]
    levels = label.levels or {}
    if not 2 <= len(levels) <= _MAX_CLASSES:
        return []
    if not label.is_number:
        # Reports describe the second of two classes, and the rarer is the one that users mean.
        return sorted(levels, key=lambda level: -levels[level]) if len(levels) == 2 else list(levels)
    pairs = pl.DataFrame({"id": ids, "label": label.numbers}).drop_nulls().unique()
    values = pairs["label"].unique().sort()
    is_label = (values == values.round()).all() and not _repeats(pairs["id"]) and len(values) > 1
    return [int(value) for value in values] if is_label else []
