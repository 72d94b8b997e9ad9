"""From a file or data frame to a panel."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
import polars as pl

from esnfed_core.errors import EsnfedError
from esnfed_core.tables.panel import Panel
from esnfed_core.tables.settings import DataSettings, FileSettings

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = Union[str, Path, pl.DataFrame, "pd.DataFrame", Panel]


def read_panel(
    source: Source,
    data: DataSettings,
    *,
    classes: Sequence[int | str] | None = None,
    need_target: bool = True,
    file: FileSettings | None = None,
    lenient: bool = False,
) -> Panel:
    """Read the job's columns, entity by entity in time order."""
    if isinstance(source, Panel):
        return source
    if isinstance(source, str | Path):
        text = {data.entity: pl.String} if data.entity else {}
        if Path(source).suffix == ".parquet":
            frame = pl.read_parquet(source)
        else:
            frame = pl.read_csv(source, schema_overrides=text, try_parse_dates=True, infer_schema_length=None)
    elif isinstance(source, pl.DataFrame):
        frame = source
    else:
        frame = pl.DataFrame({name: source[name].to_list() for name in source}, strict=False).fill_nan(None)
    frame = frame.rename({own: name for name, own in (file.columns if file else {}).items()})
    if not need_target and data.target not in (*frame.columns, *data.inputs):
        frame = frame.with_columns(pl.lit(None, pl.Float64).alias(data.target))
    if not need_target and data.held_out and data.held_out not in frame.columns:
        data = data.model_copy(update={"held_out": None})
    for name in data.names:
        if name not in frame.columns:
            raise EsnfedError(f"The data has no column {name!r}.")
    if not lenient:
        frame = frame.filter(pl.any_horizontal(pl.col({*data.inputs, data.target}).is_not_null()))
    keys = [pl.col(data.time)] if data.time else []
    if data.entity:
        ids = pl.col(data.entity).cast(pl.String)
        frame, keys = frame.with_columns(ids), [ids.str.len_bytes(), ids, *keys]
    frame = frame.sort(keys, maintain_order=True) if keys else frame
    target = frame[data.target]
    if classes is not None:
        target = target.cast(pl.String).replace_strict({str(c): i for i, c in enumerate(classes)})
    runs = frame[data.entity].rle().struct.unnest() if data.entity else None
    times = frame[data.time] if data.time else pl.int_range(len(frame), eager=True)
    inputs = np.empty((len(frame), len(data.inputs)))
    for position, name in enumerate(data.inputs):
        inputs[:, position] = (frame[name] if lenient else frame[name].forward_fill()).to_numpy()
    return Panel(
        entities=None if runs is None else runs["value"].alias(data.entity or ""),
        offsets=np.cumsum([0, *([len(frame)] if runs is None else runs["len"])], dtype=np.int64),
        times=times.cast(pl.Int64) if times.dtype.is_integer() else times,
        inputs=inputs,
        target=target.cast(pl.Float64).to_numpy(writable=True),
        held_out=frame[data.held_out].cast(pl.Boolean).to_numpy() if data.held_out else None,
    )
