"""A first controller that costs the sites nothing beyond ridge's sums."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.prompts import Controller, adam_step
from esnfed_core.training import TrainingSet
from esnfed_protocols.prompts import Prompter, settings_of
from esnfed_server.language_model import LanguageModel

_STEPS = 60
_STEP_SIZE = 0.1
_BATCH = 24
# Made-up scores mostly favour one class, as real ones do, but also cover the ground between classes.
_MIXING = 1.0
# Features are about one in size. One that barely varies is not blown up to match.
_SMALLEST_SPREAD = 1e-3


def warm_start(data: TrainingSet, ridge_weights: Floats, frozen: LanguageModel) -> Prompter:
    """Ridge's class scores as the bottleneck, and a projection that makes the model repeat them."""
    settings, n_features = settings_of(data.study), len(ridge_weights)
    gram = data.gram(data.n_folds)[:n_features, :n_features]
    center = gram[0] / gram[0, 0]
    spread = np.sqrt((np.diag(gram) / gram[0, 0] - center**2).clip(_SMALLEST_SPREAD**2))
    center[0], spread[0] = 0, 1
    readout = ridge_weights * spread[:, None]
    readout[0] += center @ ridge_weights

    random = np.random.default_rng(0)
    _, projection, mean_prompt = _follow_scores(frozen, settings.tokens, random)
    # A wider bottleneck starts with no effect on the prompt, but with features for the gradient to use.
    spare = (settings.bottleneck or len(projection)) - len(projection)
    return Prompter(
        features=data.sent,
        center=center,
        spread=spread,
        readout=np.hstack([readout, 0.1 * random.standard_normal((n_features, spare)) / np.sqrt(n_features)]),
        projection=np.pad(projection, ((0, spare), (0, 0), (0, 0))),
        mean_prompt=mean_prompt,
    )


def _follow_scores(frozen: LanguageModel, n_tokens: int, random: np.random.Generator) -> Controller:
    """Teach the model to repeat made-up class scores, which stand in for ridge's. The readout is I."""
    n_classes = len(frozen.wiring.class_tokens)
    shape = (n_tokens, frozen.width)
    controller = Controller(
        np.eye(n_classes), np.zeros((n_classes, *shape)), frozen.spread * random.standard_normal(shape)
    )
    moments = np.zeros((2, controller.flat().size))
    for step in range(_STEPS):
        scores = random.dirichlet(np.full(n_classes, _MIXING / n_classes), max(_BATCH, 2 * n_classes))
        gradient = controller.gradient(scores, frozen.gradients(controller.prompts(scores), scores)[1])
        size = _STEP_SIZE * frozen.spread * (1 - step / _STEPS)
        move = size * adam_step(gradient.flat(), moments, step + 1)
        controller = controller.refilled(controller.flat() + move)._replace(readout=controller.readout)
    return controller
