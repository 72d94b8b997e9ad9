"""When each class's histories end. If that differs by class, an entity's last date tells its label."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from esnfed_core.arrays import Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.data.units import clock
from esnfed_core.precision import ANY_UNITS, COUNTS, Precision
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, Statistic, Sums, require

# In standard deviations of the ends.
_EDGES = np.linspace(-2.5, 2.5, 21)
# Kolmogorov's distance between a class's ends and the others'. Listed companies that failed are at 0.27.
_CLEARLY_APART, _BY_CHANCE = 0.15, 2.3


class Endings(Statistic):
    """Moments of the ends about `center`, and of the lengths. Given a `spread`, each class's histogram."""

    kind: Literal["endings"] = "endings"
    permitted_as: ClassVar[str] = "moments"
    center: float = 0.0
    spread: Annotated[float, Field(gt=0)] | None = None

    def shapes(self, study: Study) -> Shapes:
        require(study.task.per_entity)
        return (
            {"moments": (6,)} if self.spread is None else {"counts": (study.task.n_targets, len(_EDGES) + 1)}
        )

    def precision(self, name: str) -> Precision:
        return COUNTS if name == "counts" else ANY_UNITS

    def total(self, dataset: Dataset) -> Answer:
        panel, usable = dataset.panel, dataset.examples.usable
        times = clock(panel)
        ends, lengths = times[panel.offsets[1:] - 1][usable] - self.center, np.diff(panel.offsets)[usable]
        if self.spread is not None:
            counts = self.zeros(dataset.study)["counts"]
            np.add.at(
                counts,
                (
                    dataset.examples.targets[usable].astype(np.int64),
                    np.searchsorted(_EDGES, ends / self.spread),
                ),
                1,
            )
            return {"counts": counts}
        on_a_calendar = (
            dataset.study.data.time is not None and not np.isin(times[panel.offsets[:-1]], (0, 1)).all()
        )
        return {
            "moments": np.array(
                [len(ends), ends.sum(), ends @ ends, lengths.sum(), lengths @ lengths, on_a_calendar],
                np.float64,
            )
        }


def survey_endings(sums: Sums) -> tuple[bool, float | None]:
    """Whether the classes end at clearly different dates, and the mean length if it varies."""
    count, *totals, on_a_calendar = sums.sum(Endings())["moments"]
    end, end_squared, length, length_squared = np.array(totals) / max(count, 1)
    varying = float(length) if length_squared > length**2 * (1 + 1e-9) else None
    # Dates of our time that are a minute apart still pass this bound on rounding.
    if not on_a_calendar or end_squared <= end**2 * (1 + 1e-15):
        return False, varying
    counts = sums.sum(Endings(center=end, spread=np.sqrt(end_squared - end**2)))["counts"]
    return any(_apart(own, counts.sum(axis=0) - own) for own in counts), varying


def _apart(own: Floats, others: Floats) -> bool:
    if min(own.sum(), others.sum()) < 1:
        return False
    distance = np.abs(np.cumsum(own) / own.sum() - np.cumsum(others) / others.sum()).max()
    return bool(distance > max(_CLEARLY_APART, _BY_CHANCE * np.sqrt(1 / own.sum() + 1 / others.sum())))


DIFFERENT_ENDINGS = (
    "The classes' histories end at clearly different dates, so the date of an entity's last row gives its "
    'label away. A classifier would score well here, and fail on live names. Set task.kind = "hazard".'
)
