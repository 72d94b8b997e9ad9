"""A site's half of FedResPrompt: from reservoir features to a soft prompt, and the gradient back.

    b = z · readout        p = mean_prompt + b · projection

A language model answers p with margins: the logit of each outcome less that of the last. The outcomes
are the classes and, under the whole-vocabulary loss, "any other token" after them.
"""

from typing import NamedTuple

import numpy as np

from esnfed_core.arrays import Floats

_MOMENTUM = 0.9
_MEMORY = 0.99


class Controller(NamedTuple):
    readout: Floats  # (features, bottleneck)
    projection: Floats  # (bottleneck, tokens, width)
    mean_prompt: Floats  # (tokens, width)

    def prompts(self, features: Floats) -> Floats:
        return project(features @ self.readout, self.projection, self.mean_prompt)

    def gradient(self, features: Floats, prompt_gradients: Floats) -> "Controller":
        """Of the mean loss, given each example's dL/dp."""
        shares = prompt_gradients / len(features)
        return Controller(
            features.T @ np.tensordot(shares, self.projection, ((1, 2), (1, 2))),
            np.tensordot(features @ self.readout, shares, (0, 0)),
            shares.sum(axis=0),
        )

    def flat(self) -> Floats:
        return np.concatenate([part.ravel() for part in self])

    def refilled(self, values: Floats) -> "Controller":
        """The reverse of `flat`, for a controller of the same shape."""
        pieces = np.split(values, np.cumsum([part.size for part in self])[:-1])
        return Controller(*(piece.reshape(part.shape) for piece, part in zip(pieces, self, strict=True)))


def project(bottleneck: Floats, projection: Floats, mean_prompt: Floats) -> Floats:
    return mean_prompt + np.tensordot(bottleneck, projection, 1)


def outcome_logits(margins: Floats) -> Floats:
    return np.pad(margins, ((0, 0), (0, 1)))


def cross_entropy(margins: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Each example's loss, and its derivative in the margins. `targets` are probabilities per class."""
    logits = outcome_logits(margins)
    log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    targets = np.pad(targets, ((0, 0), (0, logits.shape[1] - targets.shape[1])))
    return -(targets * log_probabilities).sum(axis=1), (np.exp(log_probabilities) - targets)[:, :-1]


def adam_step(gradient: Floats, moments: Floats, step: int) -> Floats:
    """The direction of step 1, 2, …, about one in size per value. Updates `moments`, of shape (2, …)."""
    moments[0] += (1 - _MOMENTUM) * (gradient - moments[0])
    moments[1] += (1 - _MEMORY) * (gradient**2 - moments[1])
    mean, square = moments[0] / (1 - _MOMENTUM**step), moments[1] / (1 - _MEMORY**step)
    direction: Floats = -mean / (np.sqrt(square) + 1e-8)
    return direction
