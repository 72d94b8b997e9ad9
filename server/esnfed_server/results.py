"""Writing a run's result."""

from collections.abc import Mapping
from pathlib import Path

from esnfed_core.files import write_atomically
from esnfed_core.models.model import MODEL_FILE
from esnfed_core.models.results import RECORD_FILE, REPORT_FILE


def write_result(out: Path, files: Mapping[str, bytes]) -> None:
    """The model, run.json and the report are for sharing. Any other file is readable by its owner alone."""
    private = files.keys() - {MODEL_FILE, RECORD_FILE, REPORT_FILE}
    write_atomically(
        {out / name: content for name, content in files.items()}, private={out / name for name in private}
    )
