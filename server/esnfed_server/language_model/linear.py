"""A stand-in that needs no torch and no download: a frozen linear head on the prompt's mean token."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.scores.calibration import probabilities
from esnfed_server.language_model.base import LanguageModel, PullBack, Wiring

VOCABULARY = 256


class LinearModel(LanguageModel):
    """Its tokens are bytes."""

    width = 64
    spread = 1.0
    tokens_at_once = 4096
    n_parameters = VOCABULARY * width
    n_layers = 1
    device = "cpu"

    def __init__(self, wiring: Wiring, whole_vocabulary: bool) -> None:
        self.wiring = wiring
        self.whole_vocabulary = whole_vocabulary
        # NumPy promises that RandomState's stream never changes, and saved models depend on that.
        head = np.random.RandomState(0).standard_normal((VOCABULARY, self.width)) / np.sqrt(self.width)
        self._classes = head[list(wiring.class_tokens)]
        self._others = np.delete(head, wiring.class_tokens, axis=0)

    def linearise(self, prompts: Floats, differentiate: bool) -> tuple[Floats, PullBack]:
        mean = prompts.mean(axis=1)
        if self.whole_vocabulary:
            rows, others = self._classes, mean @ self._others.T
            last = np.logaddexp.reduce(others, axis=1)
            last_gradient = probabilities(others, None) @ self._others
        else:
            rows, last, last_gradient = self._classes[:-1], mean @ self._classes[-1], self._classes[-1]

        def pull_back(weights: Floats) -> Floats:
            gradient = weights @ rows - weights.sum(axis=1, keepdims=True) * last_gradient
            return np.repeat(gradient[:, None] / prompts.shape[1], prompts.shape[1], axis=1)

        return mean @ rows.T - last[:, None], pull_back
