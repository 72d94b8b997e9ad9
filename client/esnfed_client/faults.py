"""What a site says of an error. Only a Refusal's text is free of data values, so others stay in a file."""

import logging
import traceback
from pathlib import Path

from esnfed_core.errors import EsnfedError, MissingColumn, Refusal
from esnfed_core.files import write_atomically
from esnfed_protocols import messages as m

_DETAILS_FILE = "error.txt"
logger = logging.getLogger(__name__)


def reason_for_hub(error: Exception, message: m.AnyRequest | None, site: str, folder: Path) -> str:
    if isinstance(error, Refusal):
        reason = m.printable(str(error))[: m.MAX_REASON_CHARACTERS]
        logger.info("%s refused: %s", site, reason)
        return reason
    place = Path("runs", message.run) if message else Path()
    keep_details(error, folder / place, f"{site} could not answer")
    return f"{_kind_of_fault(message, error)}. The details are in {place / _DETAILS_FILE} in its folder"


def keep_details(error: Exception, folder: Path, what_happened: str) -> None:
    text = str(error) if isinstance(error, EsnfedError) else "".join(traceback.format_exception(error))
    try:
        write_atomically({folder / _DETAILS_FILE: text.encode(errors="replace")}, private=True)
        logger.error("%s. The reason is in %s", what_happened, folder / _DETAILS_FILE)
    except (EsnfedError, OSError):
        logger.error("%s, nor write the reason in %s", what_happened, folder)


def _kind_of_fault(message: m.AnyRequest | None, error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "it ran out of memory. Lower reservoir.size"
    if not isinstance(error, EsnfedError):
        return "it met an unexpected fault"
    if isinstance(error, MissingColumn):
        return (
            f"its table has no column {m.printable(error.name)!r:.80}. Correct the job, or have its operator "
            "map the name under [file.columns] in its policy"
        )
    if isinstance(message, m.Proposal):
        return "its data could not be read. Run `esnfed check` there"
    if isinstance(message, m.Deliver):
        return "it could not save the result. Its operator should check the disk"
    return "it could not answer from its data. Run `esnfed check` there"
