"""A histogram of the gaps between a series' times. Adding a time turns one gap into two."""

import math
from typing import ClassVar, Literal

import numpy as np

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.data.units import Units, clock
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Answer
from esnfed_core.statistics.noisy.base import NoisyStatistic

GAP_BINS_PER_OCTAVE, GAP_BINS = 4, 256


class Spacing(NoisyStatistic):
    kind: Literal["private spacing"] = "private spacing"
    blocks: None = None
    held_out: Literal[False] = False

    sensitivity: ClassVar[float] = math.sqrt(5)

    def shapes(self, study: Study) -> Shapes:
        return {"gaps": (GAP_BINS,)}

    def total(self, dataset: Dataset) -> Answer:
        # An entity's many times would each count, so only a single series has a spacing.
        if not (isinstance(dataset, Units) and dataset.is_series):
            return self.zeros(dataset.study)
        times = clock(dataset.panel)[: dataset.panel.n_rows - dataset.n_blank_rows]
        gaps = np.diff(times).view(np.uint64)
        bins = np.rint(GAP_BINS_PER_OCTAVE * np.log2(gaps)).astype(np.int64).clip(0, GAP_BINS - 1)
        return {"gaps": np.bincount(bins, minlength=GAP_BINS).astype(np.float64)}
