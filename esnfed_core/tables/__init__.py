"""The one reader of users' tables. Names load on first use, so that a job file needs no polars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from esnfed_core.tables.panel import Panel
    from esnfed_core.tables.reading import Source, read_panel
    from esnfed_core.tables.writing import write_csv

__all__ = ["Panel", "Source", "read_panel", "write_csv"]

_MODULES = {
    "Panel": "panel",
    "Source": "reading",
    "read_panel": "reading",
    "write_csv": "writing",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
