"""How large the values of some columns are, on a public grid, for a job that gives no ranges."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.study import Study
from esnfed_core.data.units import Chunk, Units
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import require
from esnfed_core.statistics.noisy.base import ClippedStatistic, Term

# Cell i holds the sizes up to SIZES[i], from those of the cell before. The last holds all larger ones too.
SIZES = 4.0 ** np.arange(-15, 31)


class Magnitudes(ClippedStatistic):
    """For each column, the cells of its positive values and those of its negative ones. Zeros are in none."""

    kind: Literal["private magnitudes"] = "private magnitudes"
    permitted_as: ClassVar[str] = "private marginals"
    columns: tuple[str, ...]

    def shapes(self, study: Study) -> Shapes:
        numbers = {*study.data.inputs, *(() if study.task.labels else (study.data.target,))}
        require(0 < len(set(self.columns)) == len(self.columns) and numbers.issuperset(self.columns))
        return {"counts": (len(self.columns), 2, len(SIZES))}

    @property
    def weight(self) -> float:
        return float(len(self.columns) ** -0.5)

    def chunks(self, units: Units) -> Iterator[Chunk]:
        panel, data = units.panel, units.study.data
        values = {data.target: panel.target} | dict(zip(data.columns, panel.inputs.T, strict=True))
        return units.raw(
            np.column_stack([values[name] for name in self.columns]), panel.target, self.held_out
        )

    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        def total(multipliers: Floats) -> Floats:
            shares = np.repeat(multipliers / chunk.lengths, chunk.lengths)
            return np.array([_count(column, shares) for column in chunk.features.T])

        norm = 1 / self.weight
        return {"counts": Term(np.full(len(chunk.lengths), norm), total, norm, self.weight)}


def _count(values: Floats, shares: Floats) -> Floats:
    cells = np.searchsorted(SIZES[:-1], np.abs(values)) + len(SIZES) * (values < 0)
    return np.bincount(cells, shares * (np.abs(values) > 0), 2 * len(SIZES)).astype(np.float64)
