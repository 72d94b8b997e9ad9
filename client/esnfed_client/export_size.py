"""Noticing that an export was cut short, by its size in the last run on the same columns."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from esnfed_core.files import write_atomically
from esnfed_core.tables import Panel
from esnfed_protocols.job import Job

_FAR_SMALLER = 0.6


def shortfall(folder: Path, job: Job, panel: Panel) -> str | None:
    """For the site's operator alone. A run that resumes another may be given only the new rows."""
    with suppress(OSError, ValueError):
        last = int(_path(folder, job).read_bytes())
        if job.resumes is None and panel.n_rows < _FAR_SMALLER * last:
            return (
                f"This site's export has {panel.n_rows:,} rows, and had {last:,} in its last run. "
                "Check that it is whole."
            )
    return None


def note_size(folder: Path, job: Job, panel: Panel) -> None:
    if job.resumes is None:
        write_atomically({_path(folder, job): str(panel.n_rows).encode()}, private=True)


def _path(folder: Path, job: Job) -> Path:
    keys = json.dumps([job.data.entity, job.data.time])
    return folder / "export-sizes" / hashlib.sha256(keys.encode()).hexdigest()[:16]
