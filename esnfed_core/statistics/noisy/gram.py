"""MᵀM for M = [F, target_weight · Y], as a triangle whose off-diagonal entries are multiplied by √2."""

from typing import Literal

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.study import Study
from esnfed_core.data.units import Chunk
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.noisy.base import LOG_SIZE_KNOTS, Probed, Size, Term
from esnfed_core.statistics.triangles import to_triangles


class NoisyGram(Probed):
    kind: Literal["private gram"] = "private gram"
    target_weight: Size

    def shapes(self, study: Study) -> Shapes:
        width = (self.width(study) + study.task.n_targets) * (self.probe < 1)
        return {"total": (width * (width + 1) // 2,), "sizes": LOG_SIZE_KNOTS.shape}

    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        joined, lengths = np.hstack([chunk.features, self.target_weight * chunk.targets]), chunk.lengths
        norms, width = np.empty(len(lengths)), joined.shape[1]
        for length in np.unique(lengths):
            rows = joined[np.repeat(lengths == length, lengths)].reshape(-1, length, width)
            # MᵀM and MMᵀ have the same norm. Take the smaller.
            narrow = rows if length <= width else rows.swapaxes(1, 2)
            norms[lengths == length] = np.linalg.norm(narrow @ narrow.swapaxes(1, 2), axis=(1, 2))

        def total(multipliers: Floats) -> Floats:
            if self.probe == 1:
                return np.empty(0)
            scaled = joined * np.repeat(np.sqrt(multipliers), lengths)[:, None]
            return to_triangles(scaled.T @ scaled * np.sqrt(2 - np.eye(width)))

        return self.with_sizes(norms, total)
