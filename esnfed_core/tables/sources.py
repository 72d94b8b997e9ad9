"""Every kind of source, as one kind of table."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Union

import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.delimited import delimited_header, read_delimited
from esnfed_core.tables.frames import read_pandas, read_polars
from esnfed_core.tables.headers import Selection
from esnfed_core.tables.opening import DataFile, open_file
from esnfed_core.tables.parquet import parquet_header, read_parquet
from esnfed_core.tables.table import Table
from esnfed_core.tables.workbook import read_workbook, workbook_header

if TYPE_CHECKING:
    import pandas as pd

_READERS = {"delimited": read_delimited, "parquet": read_parquet, "workbook": read_workbook}


def read_table(source: Union[str, Path, pl.DataFrame, "pd.DataFrame"], request: Selection) -> Table:
    if isinstance(source, pl.DataFrame):
        return read_polars(source, request)
    if hasattr(source, "iloc"):
        return read_pandas(source, request)
    if not isinstance(source, str | Path):
        raise EsnfedError(f"The data must be a path or a data frame, but is a {type(source).__name__}.")
    with _opened(Path(source)) as file:
        return _READERS[file.kind](file, request)


def read_header(path: Path, sheet: str | None = None) -> list[str]:
    """A file's column names, found without a job to look for."""
    with _opened(path) as file:
        if file.kind == "workbook":
            return workbook_header(file, sheet)
        return parquet_header(file) if file.kind == "parquet" else delimited_header(file)


@contextmanager
def _opened(path: Path) -> Iterator[DataFile]:
    try:
        yield open_file(path)
    except OSError as error:
        raise EsnfedError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from None
    except pl.exceptions.PolarsError:
        raise EsnfedError(
            f"{path} is damaged, is cut short or has a column of an unknown type. "
            "Export it again, with numbers, text and dates alone."
        ) from None
