"""What the sites' series are like, from which the hub fills in the keys that a forecast job leaves open."""

import math
from typing import ClassVar, Literal

import numpy as np

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.forecast.outlook import FARTHEST, TARGET_FLOOR, OwnOutlook
from esnfed_core.forecast.seasons import SEASONS, season_of
from esnfed_core.forecast.smoothing import CONTEXTS
from esnfed_core.precision import COUNTS, Precision
from esnfed_core.scores.metric import Shapes, tally_losses
from esnfed_core.statistics.base import Answer, Statistic, require
from esnfed_core.tables.findings import longest_gap, on_a_calendar
from esnfed_core.tasks.forecast import Forecast
from esnfed_core.tasks.forecast_examples import Forecasts

# In usual steps between rows: each whole number at first, and then a tenth more each time.
GAPS = np.concatenate([np.arange(500), np.round(500 * 1.1 ** np.arange(100))])
_LEAST_RUN = 5


class Seasons(Statistic):
    """One vote from each site for its calendar's season, and one for its longest gap."""

    kind: Literal["seasons"] = "seasons"
    permitted_as: ClassVar[str] = "moments"

    def shapes(self, study: Study) -> Shapes:
        require(isinstance(study.task, Forecast))
        return {"seasons": (len(SEASONS),), "gaps": GAPS.shape}

    def precision(self, name: str) -> Precision:
        return COUNTS

    def total(self, dataset: Dataset) -> Answer:
        answer, panel = self.zeros(dataset.study), dataset.panel
        answer["seasons"][SEASONS.index(season_of(panel, on_a_calendar(panel.times)))] = 1
        gap = longest_gap(panel)
        answer["gaps"][np.searchsorted(GAPS, gap["steps"] if gap else 0, "right") - 1] = 1
        return answer


class SeriesTraits(Statistic):
    """Totals over the training rows, with each series on its own scale.

    "loss" and "runs" compare exponential smoothing with no change. "sizes" sums the log of the scale and its
    square. "still" counts the forecasts of volatility whose nearest window holds no move.
    """

    kind: Literal["series traits"] = "series traits"
    permitted_as: ClassVar[str] = "moments"

    def shapes(self, study: Study) -> Shapes:
        require(isinstance(study.task, Forecast) and study.task.scale == "own")
        totals: Shapes = dict.fromkeys(("count", "wild", "still", "seasonality"), (1,))
        return totals | {"sizes": (2,), "loss": (2,), "runs": (3, 2)}

    def total(self, dataset: Dataset) -> Answer:
        examples, rows, answer = dataset.examples, dataset.training, self.zeros(dataset.study)
        assert isinstance(examples, Forecasts)
        outlook, answer["count"][0], answer["wild"][0] = examples.outlook, rows.sum(), examples.n_wild
        if not isinstance(outlook, OwnOutlook):
            answer["still"][0] = np.count_nonzero(examples.corrections[rows, 0] <= math.log(TARGET_FLOOR))
            return answer
        units, sizes = outlook.units[rows], np.log(outlook.units[rows, 0])
        answer["sizes"][:] = sizes.sum(), sizes @ sizes
        answer["seasonality"][0] = outlook.inputs[rows, CONTEXTS.index("seasonality")].sum()
        changes = (examples.corrections[rows] + outlook.anchors[rows] / units).clip(-FARTHEST, FARTHEST)
        errors = np.array([changes - outlook.from_smoothing().anchors[rows] / units, changes])
        starts = np.arange(0, len(units), max(_LEAST_RUN, 2 * outlook.horizons[-1]))
        return answer | tally_losses((errors**2).mean(axis=2), starts)
