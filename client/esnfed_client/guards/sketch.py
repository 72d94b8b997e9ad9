"""A small summary of a site's records, from which to count how many differ between two readings.

Each column, and the rows as a whole, is hashed into a fixed number of buckets. The counts do not depend on
the order of rows or columns, on ids or dates, or on the file's format. They do depend on how a job reads
the file, such as which rows lack its inputs, so the file's own hash is kept beside them.
"""

import hashlib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

from esnfed_core.arrays import Floats
from esnfed_core.tables.labels import sense_of
from esnfed_protocols.job import Job

if TYPE_CHECKING:
    from esnfed_core.tables import Panel, Source

Sketch: TypeAlias = dict[str, NDArray[np.int32]]

_BUCKET_BITS = 11
_CHUNK_ROWS = 1 << 15
_FILE = "(the file)"


def sketch_records(
    panel: "Panel", job: Job, own_names: dict[str, str], source: "Source | None" = None
) -> Sketch:
    """Columns go by the names in the site's own file, which a job cannot point at other values."""
    sketch: Sketch = {}
    for start in range(0, panel.n_rows, _CHUNK_ROWS):
        columns = _columns(panel, job, slice(start, start + _CHUNK_ROWS))
        # Adding zero turns −0.0 into 0.0, and every NaN is given the same bits.
        hashes = {
            own_names.get(name, name): _mix(np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64))
            for name, values in columns
        }
        hashes[repr(sorted(hashes))] = _mix(np.sum(list(hashes.values()), axis=0, dtype=np.uint64))
        for name, hashed in hashes.items():
            counts = np.bincount((hashed >> (64 - _BUCKET_BITS)).view(np.int64), minlength=1 << _BUCKET_BITS)
            sketch[name] = counts.astype(np.int32) + sketch.get(name, 0)
    if isinstance(source, str | Path):
        with Path(source).open("rb") as file:
            sketch[_FILE] = np.frombuffer(hashlib.file_digest(file, "sha256").digest(), np.int32)
    return sketch


def records_changed(now: Sketch, before: Sketch, enough: int) -> int:
    """At least how many records were added, removed or changed; `enough` or more if the two are unrelated.

    A column with a new name is taken for the vanished column that it most resembles, if that is close.
    """
    if _FILE in now and _FILE in before and np.array_equal(now[_FILE], before[_FILE]):
        return 0
    now, before = ({name: sketch[name] for name in sketch.keys() - {_FILE}} for sketch in (now, before))
    vanished = [counts for name, counts in before.items() if name not in now]
    distances = []
    for name, counts in now.items():
        if name in before:
            distances.append(_distance(counts, before[name]))
        elif (nearest := min((_distance(counts, old) for old in vanished), default=enough)) < enough:
            distances.append(nearest)
    return max(distances, default=enough)


def _distance(now: NDArray[np.int32], before: NDArray[np.int32]) -> int:
    change = now - before
    return int(max(change.clip(min=0).sum(), -change.clip(max=0).sum()))


def _columns(panel: "Panel", job: Job, rows: slice) -> Iterator[tuple[str, Floats]]:
    yield from zip(job.data.inputs, panel.inputs[rows].T, strict=True)
    target = panel.target[rows]
    if job.task.labels is not None:
        # By meaning, because the job chooses the classes' order and may spell 1 as "yes".
        senses = [sense_of(str(label)) for label in job.task.labels]
        codes = np.array([*(zlib.crc32(s.encode()) if isinstance(s, str) else s for s in senses), np.nan])
        target = codes[np.nan_to_num(target, nan=-1).astype(np.int64)]
    if job.data.target not in job.data.inputs:
        yield job.data.target, target
    if job.data.held_out is not None and panel.held_out is not None:
        yield f"{job.data.held_out} != 0", panel.held_out[rows].astype(np.float64)


def _mix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser, in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= np.uint64(factor)
    bits ^= bits >> 31
    return bits
