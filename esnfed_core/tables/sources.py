"""Every kind of source, as one kind of table."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Union

import numpy as np
import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.delimited import read_delimited
from esnfed_core.tables.dialect import decode, find_dialect
from esnfed_core.tables.headers import Request
from esnfed_core.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

_FRAME = "The data frame"
_Format = Literal["parquet", "workbook", "delimited"]
_SIGNATURES: dict[bytes, _Format] = {
    b"PAR1": "parquet",
    b"PK\3\4": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
}


def read_table(source: Union[str, Path, pl.DataFrame, "pd.DataFrame"], request: Request) -> Table:
    if isinstance(source, pl.DataFrame):
        positions = request.locate(source.columns, _FRAME)
        return positions.table(lambda at: _plain(source.to_series(at), _FRAME), _FRAME, _frame_row)
    if hasattr(source, "iloc"):
        return _read_pandas(source, request)
    if not isinstance(source, str | Path):
        raise EsnfedError(f"The data must be a path or a data frame, but is a {type(source).__name__}.")
    path = Path(source)
    with _opened(path) as kind:
        if kind == "delimited":
            return read_delimited(path, request)
        if kind == "workbook":
            from esnfed_core.tables.workbook import read_workbook

            return read_workbook(path, request)
        scan = pl.scan_parquet(path.absolute(), glob=False)
        header = scan.collect_schema().names()
        positions = request.locate(header, str(path))
        frame = scan.select(pl.nth(positions.used)).collect()
        return positions.table(
            lambda at: _plain(frame[header[at]], str(path)), str(path), lambda row: f"row {row + 1}"
        )


def read_header(path: Path, sheet: str | None = None) -> list[str]:
    """A file's column names, found without a job to look for."""
    with _opened(path) as kind:
        if kind == "workbook":
            from esnfed_core.tables import workbook

            return workbook.read_header(path, sheet)
        if kind == "parquet":
            return pl.scan_parquet(path.absolute(), glob=False).collect_schema().names()
        return find_dialect(decode(path.read_bytes()), (), path).header


@contextmanager
def _opened(path: Path) -> Iterator[_Format]:
    try:
        if path.exists() and not path.is_file():
            raise EsnfedError(f"{path} is not a file. Name a CSV file, a workbook or a Parquet file.")
        with path.open("rb") as file:
            signature = file.read(4)
        yield _SIGNATURES.get(signature, "delimited")
    except OSError as error:
        raise EsnfedError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except pl.exceptions.PolarsError:
        raise EsnfedError(f"{path} is damaged or cut short. Export it again.") from None


def _frame_row(row: int) -> str:
    return f"row {row} (from 0)"


def _plain(cells: pl.Series, origin: str) -> pl.Series:
    dtype = cells.dtype
    if isinstance(dtype, pl.Categorical | pl.Enum | pl.Null):
        return cells.cast(pl.String)
    if dtype.is_numeric() or isinstance(dtype, pl.String | pl.Boolean | pl.Date | pl.Datetime):
        return cells
    raise EsnfedError(f"{origin}: column {cells.name!r} is of type {dtype}. Use numbers, text or dates.")


def _read_pandas(frame: Any, request: Request) -> Table:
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
