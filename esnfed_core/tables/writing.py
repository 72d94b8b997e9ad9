"""CSV output that is safe to open in a spreadsheet."""

import io
from pathlib import Path

import polars as pl
import polars.selectors as cs

from esnfed_core.files import write_atomically

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_PLAIN_NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"


def write_csv(frame: pl.DataFrame, path: Path) -> None:
    """Write atomically. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    safe = frame.with_columns(_as_text((cs.string() | cs.categorical() | cs.enum()).cast(pl.String)))
    safe.columns = pl.select(_as_text(pl.lit(pl.Series(frame.columns)))).to_series().to_list()
    content = io.BytesIO()
    safe.write_csv(content)
    write_atomically({Path(path): content.getvalue()}, private=True)


def _as_text(cells: pl.Expr) -> pl.Expr:
    harmless = ~cells.str.contains(_FORMULA) | cells.str.contains(_PLAIN_NUMBER)
    return pl.when(harmless).then(cells).otherwise(cells.str.replace("^", "'"))
