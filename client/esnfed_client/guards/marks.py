"""The units that a private run holds out, as the table marked them when the run first read it.

Training and held-out answers share one budget only while no unit is in both. A later export may mark other
units, and a refusal would tell the hub so. The run keeps to the first marks instead.
"""

from pathlib import Path
from typing import Literal

import polars as pl
from filelock import FileLock
from pydantic import BaseModel

from esnfed_core.files import read_file, write_atomically


class _Marks(BaseModel):
    version: Literal[1] = 1
    held_out: list[str]


def first_marks(path: Path, held_out: pl.Series) -> pl.Series:
    """The names in the file, which are these unless it is there already."""
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            marks = _Marks(held_out=held_out.to_list())
            write_atomically({path: marks.model_dump_json().encode()}, private=True)
    return pl.Series(_Marks.model_validate_json(read_file(path)).held_out, dtype=pl.String)
