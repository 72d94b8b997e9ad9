"""Columns that have a type already: those of polars and pandas data frames."""

import re
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.headers import Selection
from esnfed_core.tables.table import Table, named

_FRAME = "The data frame"
_TEXTS = (pl.Categorical, pl.Enum, pl.Null)
_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)")
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_TICKS_A_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def read_polars(frame: pl.DataFrame, request: Selection) -> Table:
    positions = request.locate(frame.columns, _FRAME)
    return positions.table(lambda at: plain(frame.to_series(at), _FRAME), _FRAME, _frame_row)


def is_readable(dtype: pl.DataType) -> bool:
    if isinstance(dtype, pl.Decimal):
        return (dtype.precision or 0) <= 38  # the most that polars can load
    return dtype.is_numeric() or isinstance(dtype, (pl.String, pl.Boolean, pl.Date, pl.Datetime, *_TEXTS))


def check_type(name: str, dtype: pl.DataType, origin: str) -> None:
    if not is_readable(dtype):
        raise EsnfedError(f"{origin}: column {name!r} is of type {dtype}. Use numbers, text or dates.")


def plain(cells: pl.Series, origin: str) -> pl.Series:
    """Text, numbers, or times that Python can hold."""
    dtype = cells.dtype
    if dtype.is_numeric() or isinstance(dtype, pl.String | pl.Boolean):
        return cells
    if isinstance(dtype, _TEXTS):
        return cells.cast(pl.String)
    check_type(cells.name, dtype, origin)
    cells = named(cells, cells.name)
    ticks, day = cells.cast(pl.Int64), _TICKS_A_DAY[dtype.time_unit] if isinstance(dtype, pl.Datetime) else 1
    low, high = max(_FIRST_DAY * day, -(2**63) + 1), min((_LAST_DAY + 1) * day - 1, 2**63 - 1)
    ends: Any = ticks.min(), ticks.max()
    if ends[0] is not None and not low <= ends[0] <= ends[1] <= high:
        # A database's "infinity" is no date.
        cells = cells.zip_with(ticks.is_between(low, high), cells.clear(1))
    if isinstance(dtype, pl.Datetime) and (offset := _OFFSET.fullmatch(dtype.time_zone or "")):
        # Polars knows zones only by name. At one fixed offset, the local times are as good.
        sign, hours, minutes = offset.groups()
        ahead = timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
        return cells.cast(pl.Int64).cast(pl.Datetime(dtype.time_unit)) + ahead
    return cells


def _frame_row(row: int) -> str:
    return f"row {row} (from 0)"


def read_pandas(frame: Any, request: Selection) -> Table:
    """The index counts as columns, as it does in a saved file."""
    if frame.ndim == 1:
        frame = frame.to_frame()
    levels = frame.index.names
    header = ["" if name is None else str(name) for name in (*levels, *frame.columns)]

    def column(position: int) -> pl.Series:
        if position < len(levels):
            cells = frame.index.get_level_values(position).array
        elif frame.columns.is_unique:
            cells = frame[frame.columns[position - len(levels)]].array
        else:
            cells = frame.iloc[:, position - len(levels)].array
        return _from_pandas(cells).alias(header[position])

    return request.locate(header, _FRAME).table(column, _FRAME, _frame_row)


def _from_pandas(cells: Any) -> pl.Series:
    """Through NumPy, because polars' own conversion needs pyarrow."""
    kind = cells.dtype.kind
    if kind == "M":
        times = pl.Series(np.asarray(cells, dtype="datetime64[us]"))
        zone = getattr(cells.dtype, "tz", None)
        return times if zone is None else times.cast(pl.Datetime("us", getattr(zone, "key", "UTC")))
    if kind == "f":
        return pl.Series(np.asarray(cells), nan_to_null=True)
    missing = np.asarray(cells.isna())
    if kind in "iub" and not missing.any():
        return pl.Series(np.asarray(cells))
    texts = [None if absent else str(cell) for cell, absent in zip(cells.tolist(), missing, strict=True)]
    return pl.Series(texts, dtype=pl.String)
