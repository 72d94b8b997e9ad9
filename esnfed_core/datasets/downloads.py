"""Public data that is downloaded once and cached. Only what has been read successfully is cached."""

import io
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from esnfed_core.arrays import Arrays, Floats
from esnfed_core.datasets.tasks import Pair, Predict, SequenceDataset, from_array, next_step_task
from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_core.tables.panel import Panel
from esnfed_core.tables.settings import DataSettings

FRED_URL = "https://fred.stlouisfed.org/graph/fredgraph.csv"
HAR_URL = "https://archive.ics.uci.edu/static/public/240/human+activity+recognition+using+smartphones.zip"

_HAR_CHANNELS = [f"{sensor}_{axis}" for sensor in ("body_acc", "body_gyro", "total_acc") for axis in "xyz"]
_MAX_MEMBER_BYTES = 256 << 20
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError)


def load_fred(
    series_id: str,
    *,
    predict: Predict = "next",
    normalize: bool = True,
    cache_dir: str | Path | None = None,
    timeout: float = 30.0,
    raw: bool = False,
    refresh: bool = False,
    url: str = FRED_URL,
) -> Pair | Floats:
    """A FRED series as a forecasting task, or with `raw` its levels. FRED's terms of use apply.

    `refresh` replaces the cached copy with today's.
    """
    levels = _fred_series(series_id, cache_dir, timeout, refresh, url).target
    return levels if raw else from_array(levels, predict=predict, normalize=normalize)


def load_fred_matrix(
    series_ids: Sequence[str],
    *,
    target: str | None = None,
    predict: Predict = "next",
    normalize: bool = True,
    cache_dir: str | Path | None = None,
    timeout: float = 30.0,
    raw: bool = False,
    refresh: bool = False,
    url: str = FRED_URL,
) -> Pair | Floats:
    """Several series on the dates that all have, to forecast `target` (the first, by default)."""
    ids = [series_ids] if isinstance(series_ids, str) else list(series_ids)
    if not ids or (target is not None and target not in ids):
        raise EsnfedError(f"series_ids must list the target, but is {ids} with target {target!r}.")
    series = [_fred_series(series_id, cache_dir, timeout, refresh, url) for series_id in ids]
    dates = [one.times.to_numpy() for one in series]
    shared = reduce(np.intersect1d, dates)
    if not len(shared):
        raise EsnfedError(f"{ids} have no date in common. Choose series of one frequency and period.")
    matrix = np.column_stack(
        [one.target[np.isin(own, shared)] for one, own in zip(series, dates, strict=True)]
    )
    return matrix if raw else next_step_task(matrix, ids.index(target or ids[0]), predict, normalize)


def load_ted_spread(**options: Any) -> Pair | Floats:
    """The TED spread, which FRED marks as copyrighted. `options` are those of `load_fred`."""
    return load_fred("TEDRATE", **options)


def ted_spread_frame(
    *, cache_dir: str | Path | None = None, timeout: float = 30.0, refresh: bool = False, url: str = FRED_URL
) -> pl.DataFrame:
    """The daily TED spread in percent, 1986 to 2022, from FRED: date, spread."""
    series = _fred_series("TEDRATE", cache_dir, timeout, refresh, url)
    return pl.DataFrame({"date": series.times, "spread": series.target})


def load_har(
    *, cache_dir: str | Path | None = None, timeout: float = 180.0, url: str = HAR_URL
) -> SequenceDataset:
    """Human Activity Recognition (Anguita and others, UCI 240), as (windows, 128, 9) arrays.

    The labels are the activities, 0 to 5, and the groups are the 30 subjects.
    Its publishers forbid commercial use.
    """
    from esnfed_core.datasets.fetching import fetch

    cached = _cache(cache_dir) / "har-v1.npz"
    if not cached.exists():
        archive = fetch(url, timeout)
        try:
            arrays = _parse_har(archive)
        except _DAMAGED_ARCHIVE as error:
            raise EsnfedError(f"{url} is not the HAR archive: {error}. Check the address.") from None
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        write_atomically({cached: content.getvalue()})
    try:
        with cached.open("rb") as file:
            stored = np.load(file)
            return SequenceDataset._make([*(stored[name] for name in SequenceDataset._fields[:6]), 6, 9])
    except _DAMAGED_ARCHIVE:
        raise EsnfedError(f"{cached} is damaged. Delete it, and it will be downloaded again.") from None


def _cache(folder: str | Path | None) -> Path:
    return Path(folder or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "esnfed-flower").expanduser()


def _fred_series(series_id: str, folder: str | Path | None, timeout: float, refresh: bool, url: str) -> Panel:
    from esnfed_core.datasets.fetching import fetch

    if not re.fullmatch(r"[A-Za-z0-9_]{1,64}", series_id):
        raise EsnfedError(f"series_id must be letters and digits, such as 'TEDRATE', but is {series_id!r}.")
    series_id = series_id.upper()
    cached = _cache(folder) / f"fred-{series_id}.csv"
    if cached.exists() and not refresh:
        return _read_fred(cached, series_id)
    content = fetch(f"{url}?id={series_id}", timeout)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch) / cached.name
        draft.write_bytes(content)
        try:
            series = _read_fred(draft, series_id)
        except EsnfedError as error:
            raise EsnfedError(f"{url} did not send the series {series_id!r}. Check its id.") from error
    write_atomically({cached: content})
    return series


def _read_fred(path: Path, series_id: str) -> Panel:
    from esnfed_core.tables.reading import read_panel
    from esnfed_core.tables.sources import read_header

    # The dates come first, under a name that FRED has changed before.
    time = read_header(path)[0]
    return read_panel(path, DataSettings.parse({"time": time, "target": series_id}, str(path)))


def _parse_har(content: bytes) -> Arrays:
    archive = zipfile.ZipFile(io.BytesIO(content))

    def member(name: str) -> io.BytesIO:
        if archive.getinfo(name).file_size > _MAX_MEMBER_BYTES:
            raise ValueError(f"{name} is too large")
        return io.BytesIO(archive.read(name))

    if "UCI HAR Dataset.zip" in archive.namelist():
        archive = zipfile.ZipFile(member("UCI HAR Dataset.zip"))
    arrays: Arrays = {}
    for part in ("train", "test"):
        folder = f"UCI HAR Dataset/{part}"
        signals = (member(f"{folder}/Inertial Signals/{channel}_{part}.txt") for channel in _HAR_CHANNELS)
        windows = np.stack([np.loadtxt(signal, ndmin=2) for signal in signals], axis=-1)
        activities, subjects = (
            np.loadtxt(member(f"{folder}/{name}_{part}.txt"), np.int64, ndmin=1) for name in ("y", "subject")
        )
        if not len(windows) == len(activities) == len(subjects):
            raise ValueError(f"its {part} files differ in length")
        arrays |= {f"X_{part}": windows, f"y_{part}": activities - 1, f"groups_{part}": subjects}
    return arrays
