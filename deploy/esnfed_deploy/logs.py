"""One line per event on standard error, as text or as JSON."""

import json
import logging
from datetime import UTC, datetime


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "source": record.name,
            "message": super().format(record),
        }
        return json.dumps(entry) if self._as_json else "{time} {level} {message}".format_map(entry)


def start_logging(as_json: bool) -> None:
    """Call this after importing Flower, whose own handler it removes."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("esnfed_cli", "esnfed_client", "esnfed_deploy", "esnfed_server"):
        logging.getLogger(package).setLevel(logging.INFO)
    flower = logging.getLogger("flwr")
    flower.handlers.clear()
    flower.setLevel(logging.WARNING)
