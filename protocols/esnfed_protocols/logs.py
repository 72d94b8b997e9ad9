"""One line per event on standard error, as text or as JSON."""

import json
import logging
import threading
from datetime import UTC, datetime

from esnfed_protocols.messages import printable

MAX_CHARACTERS = 20_000


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self.as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        # Libraries quote what the other end sent. Indented, no such text can pass for a line of ours.
        lines = map(printable, super().format(record)[:MAX_CHARACTERS].splitlines())
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "source": record.name,
            "message": "\n    ".join(lines),
        }
        return json.dumps(entry) if self.as_json else "{time} {level} {message}".format_map(entry)


def start_logging(as_json: bool) -> None:
    """Call this after importing Flower, whose own handler it removes."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    threading.excepthook = lambda failure: logging.error("A thread failed.", exc_info=failure.exc_value)
    for package in ("esnfed_cli", "esnfed_client", "esnfed_deploy", "esnfed_server"):
        logging.getLogger(package).setLevel(logging.INFO)
    flower = logging.getLogger("flwr")
    flower.handlers.clear()
    flower.setLevel(logging.WARNING)


def logs_json() -> bool:
    return any(
        isinstance(each.formatter, _Lines) and each.formatter.as_json for each in logging.root.handlers
    )
