"""A Parquet file, or a folder of its parts as Spark and DuckDB write them."""

import os
import re
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.frames import check_type, is_readable, plain
from esnfed_core.tables.headers import Selection
from esnfed_core.tables.opening import DataFile
from esnfed_core.tables.table import Table

# A real table takes about a byte for a row at the least. A small one may take any amount.
MAX_ROWS_A_BYTE, _FEW_ROWS = 20, 10_000_000

# Without these, polars panics on a zone such as +05:30 or on an interval, even in a column that is not read.
_SWITCHES = ("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "POLARS_IMPORT_INTERVAL_AS_STRUCT")
_LOGS = ("_delta_log", ".hoodie")
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(file: DataFile, request: Selection) -> Table:
    parts, origin = _parts(file), str(file.path)
    header = next(iter(parts.values())).collect_schema().names()
    positions = request.locate(header, origin)
    names = [header[at] for at in positions.used]
    selections = []
    for label, part in parts.items():
        schema, where = part.collect_schema(), str(file.path / label)
        for name in names:
            if name not in schema:
                raise EsnfedError(
                    f"{where} has no column {name!r}, unlike the other parts. Export them again."
                )
            if not request.exploring:
                check_type(name, schema[name], where)
        # By position, because polars takes a name such as "*" for a pattern.
        places = {name: at for at, name in enumerate(schema)}
        columns = (pl.nth(places[name]) if is_readable(schema[name]) else pl.lit(None) for name in names)
        selections.append(part.select(column.alias(str(at)) for at, column in enumerate(columns)))
    frames = pl.collect_all(selections)
    frame, starts = pl.concat(frames, how="vertical_relaxed"), [0, *accumulate(map(len, frames))]
    cells = dict(zip(positions.used, frame.get_columns(), strict=True))

    def place(row: int) -> str:
        part = bisect_right(starts, row) - 1
        return f"row {row - starts[part] + 1} of {list(parts)[part]}".removesuffix(" of ")

    return positions.table(lambda at: plain(cells[at], origin).alias(header[at]), origin, place)


def parquet_header(file: DataFile) -> list[str]:
    return next(iter(_parts(file).values())).collect_schema().names()


def _parts(file: DataFile) -> dict[str, pl.LazyFrame]:
    """By their paths within the folder."""
    for switch in _SWITCHES:
        os.environ.setdefault(switch, "1")
    pl.Config.reload_env_vars()
    if not file.path.is_dir():
        return {"": _scan(file.content, file.path)}
    if any((file.path / log).exists() for log in _LOGS) or any(file.path.glob("metadata/*.metadata.json")):
        raise EsnfedError(
            f"{file.path} is a Delta, Hudi or Iceberg table, whose files hold deleted rows too. "
            "Export it as plain Parquet."
        )
    paths = sorted(path.relative_to(file.path) for path in file.path.rglob("*") if path.is_file())
    parts = {str(path): _part(file.path, path) for path in paths if not any(map(_is_hidden, path.parts))}
    if not parts:
        raise EsnfedError(f"{file.path} is a folder with no Parquet parts. Name the table's file.")
    return parts


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


def _part(folder: Path, path: Path) -> pl.LazyFrame:
    """A subfolder such as month=2024-01 adds a column of text."""
    with (folder / path).open("rb") as stream:
        if stream.read(4) != b"PAR1":
            raise EsnfedError(
                f"{folder} is a folder, in which {path} is not Parquet. "
                "Name the table's file, or a folder that holds its Parquet parts alone."
            )
    part = _scan((folder / path).absolute(), folder / path)
    keys = {unquote(key): unquote(value) for key, value in re.findall(r"([^/=]+)=([^/]*)/", path.as_posix())}
    return part.with_columns(
        pl.lit(None if value == _NO_KEY else value, pl.String).alias(key)
        for key, value in keys.items()
        if key not in part.collect_schema()
    )


def _scan(content: Path | bytes, path: Path) -> pl.LazyFrame:
    scan = pl.scan_parquet(content, glob=False, hive_partitioning=False)
    size = content.stat().st_size if isinstance(content, Path) else len(content)
    if (rows := scan.select(pl.len()).collect().item()) > max(_FEW_ROWS, MAX_ROWS_A_BYTE * size):
        raise EsnfedError(
            f"{path} claims {rows:,} rows in {size:,} bytes, over the limit of {MAX_ROWS_A_BYTE} rows "
            "a byte. Check the export."
        )
    return scan
