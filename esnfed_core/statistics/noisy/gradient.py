"""mixingᵀ times the gradient of the loss of F · weights."""

from typing import ClassVar, Literal

import numpy as np

from esnfed_core.data.study import Study
from esnfed_core.data.units import LARGEST, Chunk
from esnfed_core.reservoir import product_of
from esnfed_core.scores.metric import Shapes
from esnfed_core.solvers.losses import huber, logistic
from esnfed_core.statistics.base import require
from esnfed_core.statistics.noisy.base import LOG_SIZE_KNOTS, Matrix, Probed, Size, Term


class NoisyGradient(Probed):
    kind: Literal["private gradient"] = "private gradient"
    weights: Matrix
    mixing: Matrix
    loss: Literal["huber", "logistic"]
    delta: Size = LARGEST  # which makes Huber's loss the squared one
    reach: Size = LARGEST  # an entity that is one example is first weighed down until ‖F · mixing‖ is this

    sensitivity: ClassVar[float] = 2.0

    def shapes(self, study: Study) -> Shapes:
        width = self.width(study)
        require(self.weights.shape == (width, study.task.n_targets) and self.mixing.shape == (width, width))
        return {"total": self.weights.shape, "sizes": LOG_SIZE_KNOTS.shape}

    def terms(self, chunk: Chunk, study: Study) -> dict[str, Term]:
        scores = product_of(chunk.features, self.weights)
        loss = (
            logistic(scores, chunk.targets)
            if self.loss == "logistic"
            else huber(scores, chunk.targets, self.delta)
        )
        if not study.task.per_entity:
            columns = [
                product_of(chunk.sums(chunk.features * each[:, None]), self.mixing)
                for each in loss.gradients.T
            ]
            gradients = np.stack(columns, axis=2).reshape(len(chunk.starts), -1)
            return self.with_sizes(
                np.linalg.norm(gradients, axis=1), lambda multipliers: multipliers @ gradients
            )
        # An entity's gradient is then an outer product, which need not be formed.
        mixed = product_of(chunk.features, self.mixing)
        lengths = np.linalg.norm(mixed, axis=1)
        residuals = loss.gradients / np.maximum(lengths / self.reach, 1)[:, None]
        norms = lengths * np.linalg.norm(residuals, axis=1)
        return self.with_sizes(norms, lambda multipliers: mixed.T @ (residuals * multipliers[:, None]))
