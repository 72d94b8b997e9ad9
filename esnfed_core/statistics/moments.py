"""Count, sum and sum of squares about `center` of each number and the target, and what was left out."""

import json
from typing import Literal

import numpy as np

from esnfed_core.arrays import Flags, Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.errors import Refusal
from esnfed_core.precision import ANY_UNITS, COUNTS, Precision
from esnfed_core.preparation import sizes
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer, ScaledStatistic, require
from esnfed_core.wire import WireFloats

LEFT_OUT = ("skipped_rows", "without_target", "wild_targets")
_SUMS = ("count", "sum", "squares", "clipped")


class Moments(ScaledStatistic):
    """Over training rows, clipped and compressed if there is a scaling.

    A site refuses if a column's sizes are far from the pooled `sizes`."""

    kind: Literal["moments"] = "moments"
    center: WireFloats
    sizes: WireFloats | None = None

    def shapes(self, study: Study) -> Shapes:
        require(self.sizes is None or self.sizes.shape == (len(study.amounts), *sizes.SHAPE))
        columns = (self.scaling_for(study).n_numbers + 1,)
        require(self.center.shape == columns)
        shapes: Shapes = dict.fromkeys(_SUMS, columns)
        return shapes | dict.fromkeys(("rows", "entities", "washout"), (1,)) | {"left_out": (len(LEFT_OUT),)}

    def precision(self, name: str) -> Precision:
        return ANY_UNITS if name in ("sum", "squares") else COUNTS

    def total(self, dataset: Dataset) -> Answer:
        self._check_units(dataset)
        scaling, answer, panel = self.scaling_for(dataset.study), self.zeros(dataset.study), dataset.panel

        def of_inputs(block: Floats) -> Floats:
            values = scaling.compressed(block[:, : scaling.n_numbers])
            return _sums(values - self.center[:-1], scaling.outside(block))

        targets, wild = (
            dataset.examples.targets,
            dataset.without_wild(dataset.parts, scaling) != dataset.parts,
        )
        kept = targets[dataset.training & ~wild]
        of_target = _sums(scaling.bounded(kept) - self.center[-1], scaling.bounded(kept) != kept)
        of_numbers = sum(dataset.over_training_inputs(of_inputs), np.zeros((len(_SUMS), scaling.n_numbers)))
        answer |= zip(_SUMS, np.column_stack([of_numbers, of_target]), strict=True)
        answer["rows"] += dataset.examples.rows_of(dataset.training).sum()
        lengths = np.diff(panel.offsets)
        labels = panel.target[panel.offsets[1:] - 1] if dataset.examples.per_entity else panel.target
        answer["left_out"] += panel.skipped_rows, np.isnan(labels).sum(), wild.sum()
        answer["entities"] += len(lengths)
        answer["washout"] += dataset.study.task.washouts(lengths).sum()
        return answer

    def _check_units(self, dataset: Dataset) -> None:
        """The message gives no figure of the site's own."""
        far = {} if self.sizes is None else sizes.far_off(dataset.size_shares(), self.sizes)
        names = [dataset.study.amounts[at] for at in far]
        if names:
            raise Refusal(
                f"its values of {', '.join(map(repr, names))} are some 30 times or more off the other "
                "sites', as if in other units. `esnfed check` shows them there. Correct the export or, if "
                f"they really differ, have its operator set differing_columns = {json.dumps(names)} "
                "in policy.toml"
            )


def _sums(centred: Floats, clipped: Flags) -> Floats:
    known = ~np.isnan(centred)
    centred[~known] = 0
    return np.array([term.sum(axis=0) for term in (known, centred, centred * centred, clipped)], np.float64)
