"""When a classify job tries oscillators, and how they are fitted to the sites' histories."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.features.oscillators import Oscillators
from esnfed_core.pooled_grams import too_few_to_validate
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import OSCILLATORS, ReservoirSettings
from esnfed_core.statistics.base import Features, Sums
from esnfed_core.statistics.feature_moments import FeatureMoments
from esnfed_protocols.job import Job

# In shorter histories, such as a year of a credit card, they gain nothing for their far larger Grams.
_SHORTEST = 20
# Where validation cannot choose, they are taken from this length.
_LONG = 50


def may_try_oscillators(job: Job) -> bool:
    """A job that describes its reservoir, or its pooling, gets what it describes."""
    described = job.reservoir.model_dump(exclude_none=True, exclude={"seed"}) or job.task.pooling != "both"
    return not (described or job.against_oscillators() or job.strategy.name == "fedresprompt")


def with_oscillators(
    job: Job, options: list[ReservoirSettings], length: float, n_examples: int
) -> list[ReservoirSettings]:
    if length < _SHORTEST or not may_try_oscillators(job):
        return options
    oscillators = ReservoirSettings(topology=(OSCILLATORS,), seed=job.reservoir.seed).candidates({})[:1]
    if job.validation.folds == 1 or too_few_to_validate(job, n_examples):
        return oscillators if length >= _LONG else options
    return options + oscillators


def fit_oscillators(
    sums: Sums, scaling: Scaling, pool: str | None, settings: ReservoirSettings, length: float
) -> Oscillators:
    """One sum gives each node's size, and so its threshold. Another standardises the features."""
    chosen = settings.chosen()
    drawn = Oscillators.draw(scaling, pool, chosen["size"], length, chosen["seed"])
    raised = drawn.with_thresholds(_moments(sums, drawn)[0], chosen["seed"])
    return raised.standardised(*_moments(sums, raised))


def _moments(sums: Sums, features: Oscillators) -> tuple[Floats, Floats]:
    total = sums.sum(FeatureMoments(features=Features.of(features)))
    means, squares = total["sum"] / total["sum"][0], total["squares"] / total["sum"][0]
    return means, np.sqrt((squares - means**2).clip(0))
