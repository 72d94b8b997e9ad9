"""One scaling for all sites, from pooled moments of the training rows."""

from dataclasses import dataclass

import numpy as np

from esnfed_core.errors import EsnfedError
from esnfed_core.learning.examples import input_names
from esnfed_core.learning.scaling import Scaling
from esnfed_protocols.queries.statistics import Moments
from esnfed_server.federation.federation import Federation

# A variance below this share of the squared mean has lost too many digits to cancellation.
_CANCELLATION = 1e-4
# A spread below this share of the mean is rounding: the column is constant.
_CONSTANT = 1e-14


@dataclass(frozen=True)
class Census:
    scaling: Scaling
    examples: int
    rows_per_example: float
    mean_washout: int


def take_census(federation: Federation) -> Census:
    job = federation.job
    mean = np.zeros(len(input_names(job.data, job.task)) + 1)
    for _ in range(2):
        total = federation.sum(Moments(center=mean))
        count = np.maximum(total["count"], 1)
        shift = total["sum"] / count
        variance = (total["squares"] / count - shift**2).clip(0)
        mean = mean + shift
        if (variance >= _CANCELLATION * shift**2).all():
            break
    varies = np.sqrt(variance) > _CONSTANT * np.abs(mean)
    scale = np.where(varies, np.sqrt(variance), np.maximum(np.abs(mean), 1))

    center, spread = mean[-1:], scale[-1:]
    if job.task.kind != "forecast" and not varies[-1]:
        raise EsnfedError(
            f"The target {job.data.target!r} has one value in all training rows, so there is nothing to "
            "learn. Check data.target."
        )
    if job.task.kind != "regress":
        # A class has no scale, and a forecast's zero must stay its baseline.
        center = np.zeros(1)
        spread = spread if job.task.kind == "forecast" and job.task.predict != "volatility" else np.ones(1)
    entities = total["entities"][0]
    scaling = Scaling(mean[:-1], scale[:-1], center, spread)
    rows = float(count[0] / count[-1]) if job.task.kind == "classify" else 1.0
    return Census(scaling, round(count[-1]), rows, int(total["washout"][0] / entities))
