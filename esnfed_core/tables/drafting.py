"""Guesses at a table's roles, for callers who have a file but no job."""

import re
from pathlib import Path
from typing import Any

import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.headers import TIME_WORDS, Request
from esnfed_core.tables.labels import read_labels
from esnfed_core.tables.numbers import read_numbers
from esnfed_core.tables.panel import Panel
from esnfed_core.tables.reading import read_panel
from esnfed_core.tables.settings import DataSettings, Hints, fold
from esnfed_core.tables.sources import read_header, read_table
from esnfed_core.tables.table import Table
from esnfed_core.tables.times import read_times

_TARGET_WORDS = re.compile(r"default|target|label|class|outcome|^y$", re.I)
_HELD_OUT_WORDS = re.compile(r"^(is.)?(test|h[eo]ld.?out)$", re.I)
_MAX_CLASSES = 20
# Below this share, least squares ranks a class badly.
_RARE = 0.1


def read_series(path: Path, column: str | int | None, hints: Hints) -> Panel:
    """One column of numbers, in the order of the file's time column if it has one."""
    header = read_header(path, hints.sheet)
    table = _every_column(path, header, hints)
    time, times = _find_time(table)
    if times is not None and times.dtype == pl.Int64 and _repeats(times):
        time = None
    if column is None:
        column = _last_numeric([name for name in _numbers(table) if name != time], path)
    elif not isinstance(column, str):
        if not -len(header) <= column < len(header):
            raise EsnfedError(f"column must be below the {len(header)} columns of {path}, but is {column}.")
        column = header[column].strip()
    time = None if column == time else time
    return read_panel(path, DataSettings(time=time, target=column, **hints.model_dump()))


def draft_job(path: Path, target: str | None, hints: Hints) -> dict[str, dict[str, Any]]:
    """The tables of a first job for this file."""
    header = read_header(path, hints.sheet)
    table = _every_column(path, header, hints)
    time, times = _find_time(table)
    if times is not None:
        dated = times.is_not_null().arg_true().to_numpy()
        table, times = table.take(dated), times.drop_nulls()
    numbers = _numbers(table)
    entity = _find_entity(table, time, times, numbers) if times is not None and _repeats(times) else None
    held_out = next((name for name in numbers if _HELD_OUT_WORDS.match(name)), None)
    free = [name for name in table.values if name not in (time, entity, held_out)]
    if target is None:
        named = [name for name in free if _TARGET_WORDS.search(name) and (entity or name in numbers)]
        named = named or [
            name for name in free if entity and _is_yes_or_no(table.values[name], name in numbers)
        ]
        target = named[-1] if named else _last_numeric([name for name in free if name in numbers], path)
    else:
        position = Request(DataSettings(target=target)).locate(header, str(path)).values[target]
        target = header[position].strip()
    inputs = [name for name in free if name in numbers and name != target and name]
    task: dict[str, Any] = {"kind": "regress" if inputs and time is None else "forecast"}
    if entity is not None and inputs and (classes := _classes(table, entity, target, numbers)):
        task = {"kind": "classify", "classes": classes}
    data = {"time": time, "entity": entity, "inputs": inputs or None, "target": target, "held_out": held_out}
    data |= hints.model_dump()
    tables = {"data": {key: value for key, value in data.items() if value is not None}, "task": task}
    if len(classes := task.get("classes", ())) == 2 and _share(table.values[target], classes[1]) < _RARE:
        tables["strategy"] = {"name": "logistic"}
    return tables


def _every_column(path: Path, header: list[str], hints: Hints) -> Table:
    named = [name.strip() for position, name in enumerate(header) if name.strip() or position == 0]
    names = tuple(name for name in named if named.count(name) == 1)
    if not names:
        raise EsnfedError(f"{path} has no column with a name of its own. Give it a header.")
    return read_table(
        path, Request(DataSettings.model_construct(inputs=names, target=names[0], **hints.model_dump()))
    )


def _find_time(table: Table) -> tuple[str | None, pl.Series | None]:
    """The first column of dates or, failing that, of whole numbers under a name like "month"."""
    counter: tuple[str | None, pl.Series | None] = (None, None)
    for name, cells in table.values.items():
        named = TIME_WORDS.search(name.replace("_", " ")) is not None
        # Decimals such as 2024.10 can be months, but only under a name that says so.
        if not named and (cells.dtype.is_numeric() or _as_numbers(cells) is not None):
            continue
        readings = (read_times(table, cells, Hints(day_first=order), lenient=True) for order in (True, False))
        times = min(readings, key=pl.Series.null_count)
        if 2 * times.count() > cells.count():
            if times.dtype.is_temporal():
                return name, times
            counter = counter if counter[0] is not None else (name, times)
    return counter


def _repeats(times: pl.Series) -> bool:
    return times.drop_nulls().n_unique() < times.count()


def _numbers(table: Table) -> dict[str, pl.Series]:
    columns = {name: _as_numbers(cells) for name, cells in table.values.items()}
    return {name: values for name, values in columns.items() if values is not None}


def _as_numbers(cells: pl.Series) -> pl.Series | None:
    """The values, if most of the cells that hold anything are numbers."""
    parsed = max((read_numbers(cells, mark) for mark in ".,"), key=lambda parsed: parsed.values.count())
    return parsed.values if parsed.values.count() > len(parsed.faults) else None


def _last_numeric(names: list[str], path: Path) -> str:
    if not names:
        raise EsnfedError(f"{path} has no column of numbers. Check the export.")
    return names[-1]


def _find_entity(
    table: Table, time: str | None, times: pl.Series, numbers: dict[str, pl.Series]
) -> str | None:
    """Of the columns within whose values no time repeats, the one with the fewest values."""
    sizes = {
        name: cells.n_unique()
        for name, cells in table.values.items()
        if name != time
        and (name not in numbers or _is_whole(numbers[name]))
        and pl.DataFrame({"id": cells, "time": times}).n_unique() == len(times)
    }
    return min(sizes, key=sizes.__getitem__, default=None)


def _is_yes_or_no(cells: pl.Series, is_numeric: bool) -> bool:
    return not is_numeric and cells.drop_nulls().n_unique() == 2


def _is_whole(values: pl.Series) -> bool:
    return bool((values == values.round()).all())


def _share(cells: pl.Series, label: int | str) -> float:
    parsed = read_labels(cells, [label])
    return parsed.values.count() / max(parsed.values.count() + len(parsed.faults), 1)


def _classes(table: Table, entity: str, target: str, numbers: dict[str, pl.Series]) -> list[int] | list[str]:
    """The target's labels, or none if it looks like a quantity."""
    cells = table.values[target]
    if cells.drop_nulls().n_unique() > _MAX_CLASSES:
        return []
    if target not in numbers:
        labels = {fold(label): label.strip() for label in cells.drop_nulls().cast(pl.String).unique().sort()}
        names = [label for label in labels.values() if label]
        # Reports describe the second of two classes, and the rarer is the one that users mean.
        return sorted(names, key=lambda name: -_share(cells, name)) if len(names) == 2 else names
    values = numbers[target].drop_nulls().unique().sort()
    if not _is_whole(values):
        return []
    if values.is_in([0.0, 1.0]).all():
        return [0, 1]
    pairs = pl.DataFrame({"id": table.values[entity], "label": numbers[target]}).drop_nulls().unique()
    return [int(value) for value in values] if pairs["id"].is_unique().all() and len(values) > 1 else []
