"""Which periods a site's examples lie in, from which the hub lays one calendar over all sites."""

from typing import Annotated, ClassVar, Literal

import numpy as np
import polars as pl
from pydantic import Field

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.errors import Refusal
from esnfed_core.precision import Precision
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, Statistic, require
from esnfed_core.tasks.hazard import Exposures, Hazard
from esnfed_core.tasks.periods import PER_YEAR, period_shown_by

SPACINGS = (*PER_YEAR, None)
COUNTED = ("names", "examples", "longest", "defaults", "defaulters")
MAX_CELLS = 1024
Index = Annotated[int, Field(gt=-(1 << 50), lt=1 << 50)]
# Accounts for 52 or 53 weeks put a few pairs of rows into one year.
_MOST_SHARING_A_PERIOD = 0.2


def exposures_of(dataset: Dataset) -> Exposures:
    examples = dataset.examples
    assert isinstance(examples, Exposures)
    return examples


class Calendar(Statistic):
    """A site's spacing, span and counts. On a grid, a 1 where it has an example, and where an outcome."""

    kind: Literal["calendar"] = "calendar"
    permitted_as: ClassVar[str] = "moments"
    start: Index = 0
    cell: Annotated[Index, Field(ge=1)] = 1  # in periods
    n_cells: Annotated[int, Field(ge=0, le=MAX_CELLS)] = 0

    def shapes(self, study: Study) -> Shapes:
        require(isinstance(study.task, Hazard))
        if self.n_cells:
            return {"covered": (self.n_cells,), "observed": (self.n_cells,)}
        return {"spacing": (len(SPACINGS),), "span": (2,), "counts": (len(COUNTED),)}

    def precision(self, name: str) -> Precision:
        return Precision(2.0**45, 1.0)

    def total(self, dataset: Dataset) -> Answer:
        examples = exposures_of(dataset)
        periods = examples.periods[examples.usable]
        if self.n_cells:
            starts = self.start + self.cell * np.arange(self.n_cells)
            covered = np.isin(
                np.arange(self.n_cells), pl.Series((periods - self.start) // self.cell).unique()
            )
            return {
                "covered": covered.astype(np.float64),
                "observed": (starts <= examples.observed_until).astype(np.float64),
            }
        _check_form(dataset)
        spacing, counts = period_shown_by(dataset.panel), examples.counts()
        return {
            "spacing": np.array(
                [each == (spacing or dataset.study.data.period) for each in SPACINGS], np.float64
            ),
            "span": np.array(
                [periods.min(initial=examples.observed_until), examples.observed_until], np.float64
            ),
            "counts": np.array([counts[name] for name in COUNTED], np.float64),
        }


def _check_form(dataset: Dataset) -> None:
    panel = dataset.panel
    steps = np.delete(np.diff(exposures_of(dataset).periods), panel.offsets[1:-1] - 1)
    if np.count_nonzero(steps == 0) > _MOST_SHARING_A_PERIOD * len(steps):
        raise Refusal(
            "its entities have several rows in a period. Export one for each, or correct data.period"
        )
    if not (panel.target == 0).any():
        raise Refusal("its target is never 0, and a blank means not known. Write 0 where there is no default")
