"""A first controller that costs the sites nothing beyond ridge's sums."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.prompts import adam_step
from esnfed_protocols.queries.prompts import Prompter, settings_of
from esnfed_server.language_model import LanguageModel
from esnfed_server.problem import Problem

_STEPS = 60
_STEP_SIZE = 0.1
# Keeps the classes' prompts close together, where the model is nearly linear between them.
_SMOOTHING = 0.05
# Features are about one in size. One that barely varies is not blown up to match.
_SMALLEST_SPREAD = 1e-3


def warm_start(problem: Problem, ridge_weights: Floats, frozen: LanguageModel) -> Prompter:
    """Find one prompt for each class, and let ridge's class scores mix them."""
    settings, n_features = settings_of(problem.job), len(ridge_weights)
    gram = problem.gram(problem.job.validation.folds)[:n_features, :n_features]
    center = gram[0] / gram[0, 0]
    spread = np.sqrt((np.diag(gram) / gram[0, 0] - center**2).clip(_SMALLEST_SPREAD**2))
    center[0], spread[0] = 0, 1
    readout = ridge_weights * spread[:, None]
    readout[0] += center @ ridge_weights

    random = np.random.default_rng(0)
    prompts = _class_prompts(frozen, random.standard_normal((settings.tokens, frozen.width)))
    # A wider bottleneck starts with no effect on the prompt, but with features for the gradient to use.
    spare = (settings.bottleneck or len(prompts)) - len(prompts)
    return Prompter(
        features=problem.features,
        center=center,
        spread=spread,
        readout=np.hstack([readout, 0.1 * random.standard_normal((n_features, spare)) / np.sqrt(n_features)]),
        projection=np.pad(prompts - prompts.mean(axis=0), ((0, spare), (0, 0), (0, 0))),
        mean_prompt=prompts.mean(axis=0),
    )


def _class_prompts(frozen: LanguageModel, origin: Floats) -> Floats:
    classes = np.arange(len(frozen.wiring.class_tokens))
    prompts = np.repeat(frozen.spread * origin[None], len(classes), axis=0)
    moments = np.zeros((2, *prompts.shape))
    for step in range(_STEPS):
        _, gradients = frozen.gradients(prompts, classes, _SMOOTHING)
        prompts += _STEP_SIZE * frozen.spread * (1 - step / _STEPS) * adam_step(gradients, moments, step + 1)
    return prompts
