"""Counts of the training rows' values, and of their changes, in the cells of a grid."""

import threading
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from esnfed_core.arrays import Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.precision import COUNTS, Precision
from esnfed_core.preparation import sizes
from esnfed_core.preparation.changes import CHANGE_GRID
from esnfed_core.preparation.histogram import MAX_EDGES, PUBLIC_GRID, count_cells
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, ScaledStatistic, Statistic, require
from esnfed_core.tasks.splits import hash_ids
from esnfed_core.wire import WireFloats

_SHARES = Precision.of(2, 21)


class Histograms(Statistic):
    """Of some columns, by their places among the inputs. The place after the last is a numeric target's.

    Without `edges` they are on the public grid, and come with the sizes by which sites check their units.
    """

    kind: Literal["histograms"] = "histograms"
    permitted_as: ClassVar[str] = "moments"
    columns: tuple[int, ...]
    edges: WireFloats | None = None  # a row for each column

    def shapes(self, study: Study) -> Shapes:
        count, n_columns = len(self.columns), len(study.input_names) + (study.task.labels is None)
        require(0 < count <= n_columns and min(self.columns) >= 0 and max(self.columns) < n_columns)
        if self.edges is None:
            return {"counts": (count, 2 * len(PUBLIC_GRID) + 2), "sizes": (len(study.amounts), *sizes.SHAPE)}
        require(self.edges.ndim == 2 and len(self.edges) == count and 0 < self.edges.shape[1] <= MAX_EDGES)
        return {"counts": (count, 2 * self.edges.shape[1] + 2)}

    def precision(self, name: str) -> Precision:
        return COUNTS if name == "counts" else _SHARES

    def total(self, dataset: Dataset) -> Answer:
        answer, n_inputs = self.zeros(dataset.study), len(dataset.study.input_names)
        grids = [PUBLIC_GRID] * len(self.columns) if self.edges is None else self.edges
        adding = threading.Lock()

        def count(block: Floats) -> None:
            for counts, at, edges in zip(answer["counts"], self.columns, grids, strict=True):
                if at < n_inputs:
                    own = count_cells(block[:, at], edges)
                    with adding:  # whole numbers, so in any order
                        counts += own

        dataset.over_training_inputs(count)
        if n_inputs in self.columns:
            at = self.columns.index(n_inputs)
            # The target's bounds must hold every row that a refit will learn from.
            learned = dataset.parts >= 0 if dataset.study.refits else dataset.training
            answer["counts"][at] = count_cells(dataset.examples.targets[learned], grids[at])
        return answer if self.edges is not None else answer | {"sizes": dataset.size_shares()}


class ChangeHistograms(ScaledStatistic):
    """Of each of the scaling's changes before it is ranked, in spreads of its input."""

    kind: Literal["change histograms"] = "change histograms"
    permitted_as: ClassVar[str] = "moments"
    sample: float = Field(default=1, ge=1e-4, le=1)  # the share of entities to count, by a hash of their ids

    def shapes(self, study: Study) -> Shapes:
        changes = self.scaling_for(study).changes
        require(changes is not None)
        return {"counts": (len(changes.inputs) if changes else 0, 2 * len(CHANGE_GRID) + 2)}

    def precision(self, name: str) -> Precision:
        return COUNTS

    def total(self, dataset: Dataset) -> Answer:
        scaling, answer = self.scaling_for(dataset.study), self.zeros(dataset.study)
        assert scaling.changes is not None
        inputs, training = scaling.changes.inputs, dataset.examples.rows_of(dataset.training)
        flags = len(inputs) + np.searchsorted(scaling.changes.distinct_lags, scaling.changes.lags)
        chosen, ids = dataset.entities_of(dataset.training), dataset.panel.entities
        if self.sample < 1 and ids is not None:
            # The hash's first digits deal the parts.
            chosen = chosen[hash_ids(ids)[chosen] * 2**20 % 1 < self.sample]
        for entities in dataset.batches(chosen, scaling):
            rows, history = dataset.history(scaling, entities)
            columns = scaling.inputs(history, ranked=False)[training[rows], -scaling.changes.width :].T
            for at, counts in enumerate(answer["counts"]):
                moves = columns[at][columns[flags[at]] == 0] / scaling.scale[inputs[at]]
                counts += count_cells(moves, CHANGE_GRID)
        return answer
