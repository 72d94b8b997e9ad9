"""Totals that pass for an entity, because they have a date and a name."""

import re

import numpy as np
import polars as pl

from esnfed_core.arrays import Flags, Floats
from esnfed_core.tables.labels import Entities
from esnfed_core.tables.numbers import read_with_either_mark
from esnfed_core.tables.table import Table

SUM = "(grand |sub-? ?)?totals?|sum|summe|(ins)?gesamt(summe|ergebnis)?"
ONLY_A_SUM = rf"(?i)^\W*({SUM})\W*$"
# These may be names as well: Total is an oil company.
MAYBE_A_SUM = rf"(?i)^\W*({SUM}|all|overall|average|avg|mean)\b|\b(sub)?total\W*$"

_AN_AVERAGE = r"(?i)^\W*(all|overall|average|avg|mean)\W*$"
_STEMS = ["total", "sum", "gesamt", "all", "av", "mean"]  # each of the patterns holds one
_FEW_NAMES = 100
_TOLERANCE = 0.002  # for figures that were rounded before or after they were added


def named_like(pattern: str, names: pl.Series) -> Flags:
    """A query costs more than a loop over a few names."""
    if len(names) <= _FEW_NAMES:
        return np.array([re.search(pattern, name) is not None for name in names.to_list()], np.bool_)
    # Looking for plain words first is several times faster.
    flags = names.str.contains_any(_STEMS, ascii_case_insensitive=True).to_numpy(writable=True)
    flags[flags] = names.filter(flags).str.contains(pattern).to_numpy()
    return flags


def total_rows(
    table: Table, entities: Entities, times: pl.Series, target: str, lenient: bool
) -> Flags | None:
    """The rows of entities that are named like a total and behave like one, if there are any.

    In a private run, each row is judged alone, so its name must say nothing else.
    """
    if not lenient and len(entities.names) < 3:
        return None
    suspects = named_like(ONLY_A_SUM if lenient else MAYBE_A_SUM, entities.names)
    if not suspects.any():
        return None
    if lenient:
        return suspects[entities.codes]
    others = ~suspects[entities.codes]
    if (~suspects).sum() < 2:
        return None
    columns = {name: _as_floats(cells) for name, cells in table.values.items()}
    periods = np.zeros(len(table), int) if table.time is None else times.rank("dense").to_numpy()
    labelled = table.values[target].cast(pl.String).fill_null("") != "" if target in table.values else None
    is_bare, is_average = (named_like(pattern, entities.names) for pattern in (ONLY_A_SUM, _AN_AVERAGE))
    totals = is_bare & ~named_like(r"(?i)^\W*total\W*$", entities.names)
    # Subtotals such as "North total" and "South total" add up only together.
    groups = [np.arange(len(suspects)) == code for code in np.flatnonzero(suspects)[:_FEW_NAMES]]
    together = named_like(r"(?i)\btotal\W*$|^\W*(sub)?total\b", entities.names) & ~is_bare
    for group in (*groups, together):
        rows = group[entities.codes]
        peers = others & np.isin(periods, periods[rows])
        unlabelled = labelled is not None and labelled.any() and not labelled.filter(rows).any()
        if (unlabelled and is_bare[group].all()) or any(
            _sums_up(values[rows], values[peers], is_average[group].all())
            or _sums_up(values[rows], values[others], False)
            for values in columns.values()
        ):
            totals |= group
    return totals[entities.codes] if totals.any() else None


def total_columns(table: Table, lenient: bool) -> list[str]:
    """The same for a wide table, in which each entity is a column."""
    names = pl.Series(list(table.values))
    suspects = names.filter(named_like(ONLY_A_SUM if lenient else MAYBE_A_SUM, names)).to_list()
    if lenient or not suspects or len(names) - len(suspects) < 2:
        return suspects if lenient else []
    others = np.concatenate(
        [_as_floats(cells) for name, cells in table.values.items() if name not in suspects]
    )
    return [
        name
        for name in suspects
        if _sums_up(_as_floats(table.values[name]), others, bool(re.search(_AN_AVERAGE, name)))
    ]


def _as_floats(cells: pl.Series) -> Floats:
    return read_with_either_mark(cells).values.to_numpy()


def _sums_up(own: Floats, others: Floats, or_averages: bool | np.bool_) -> bool:
    """Whether these values have the others' sum or their mean, in a column where that is no accident."""
    own, others = own[~np.isnan(own)], others[~np.isnan(others)]
    if not len(own) or len(np.unique(others[:10_000])) < 3:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        is_sum = abs(own.sum() - others.sum()) < _TOLERANCE * abs(others.sum())
        is_mean = abs(own.mean() - others.mean()) < _TOLERANCE * others.std()
    return bool(is_sum or (or_averages and is_mean))
