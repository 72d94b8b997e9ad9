"""An exact hazard run: one calendar for all sites, and then a fit that is judged on its last periods."""

from dataclasses import replace
from typing import Any

from esnfed_core.errors import EsnfedError
from esnfed_core.hazard.fitting import FEWEST_DEFAULTS
from esnfed_core.hazard.model import HazardTraining, reservoir_finding
from esnfed_core.hazard.timeline import shared_period, survey_timeline, timeline_record
from esnfed_core.models.back_tests import BackTests
from esnfed_core.models.model import Model
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.scores.metric import Scores
from esnfed_core.statistics.calendar import Calendar
from esnfed_core.tasks.hazard import Hazard
from esnfed_core.tasks.periods import name_of
from esnfed_protocols.strategy.readouts import Logistic
from esnfed_server.estimators.exact import ExactEstimator
from esnfed_server.strategies.base import FederatedSet

# Changes look this many rows back, so scoring cautions against histories that are much shorter.
_ROWS_OF_HISTORY = 4


class HazardEstimator(ExactEstimator):
    def prepare(self) -> Scaling:
        self.progress("Laying one calendar over the sites")
        total = self.federation.sum(Calendar())
        data = self.job.data.model_copy(update={"period": shared_period(self.job, total)})
        self.job = job = self.job.model_copy(update={"data": data})
        assert isinstance(job.task, Hazard)
        self._horizons, self._timeline = job.task.horizons_on(data), survey_timeline(self.federation, total)
        self._check_enough()
        self._held_out_from = self._timeline.held_out_from(job, self._horizons)
        self._trainings: dict[str, HazardTraining] = {}
        scaling = super().prepare()
        self._about["rows_per_example"] = min(
            self._timeline.n_examples / self._timeline.n_names, _ROWS_OF_HISTORY
        )
        return scaling

    def error(self, data: FederatedSet, n_candidates: int) -> float:
        return self._training(data).error

    def fit(self, data: FederatedSet) -> Model:
        job, training = self.job, self._training(data)
        assert isinstance(job.strategy, Logistic)
        member, baselines, self._refitted = training.fit(job.strategy.rounds, job.refits)
        self.facts, self.n_examples = training.fitter.facts, training.n_examples
        self.notes += training.cautions()
        self.findings["timeline"] = self._described()
        first = self._held_out_from
        about = {
            "held_out_from": first,
            "seen_until": self._timeline.observed_until if first is None else first,
        }
        return Model(job.data, job.task, (member,), baselines, about=self._about | about)

    def score(self, model: Model) -> Scores | None:
        periods = self._timeline.occupied
        judged = periods if self._held_out_from is None else periods[periods >= self._held_out_from]
        self.back_tests = BackTests.over(judged, self._timeline.covered)
        metrics = super().score(model)
        if self._held_out_from is not None:
            first = name_of(self._held_out_from, self.job.data.period)
            self.notes.append(f"Scores are out of time: from {first} on, with no later default known.")
        else:
            cause = (
                "data.held_out marks them" if self.job.data.held_out else "the sites share too few periods"
            )
            self.notes.append(f"Scores are not out of time. Whole entities were held out, because {cause}.")
        self.notes += [reservoir_finding(metrics)] if metrics else []
        return metrics

    def refit(self, data: FederatedSet, model: Model) -> Model:
        if self._refitted is None:
            return model
        about = {**model.about, "seen_until": self._timeline.observed_until}
        return replace(model, members=(self._refitted,), about=about)

    def _training(self, data: FederatedSet) -> HazardTraining:
        if (key := data.features.digest) not in self._trainings:
            terms = self._timeline, self._held_out_from, self.job.strategy.l2
            self._trainings[key] = HazardTraining(self.job, self.federation, data.features, *terms)
        return self._trainings[key]

    def _check_enough(self) -> None:
        timeline, horizon = self._timeline, self._horizons[-1]
        if not timeline.n_longest:
            raise EsnfedError(
                f"A horizon of {horizon} periods is longer than the data: no row lies that long before its "
                "site's last period. Shorten task.horizons, raise task.until, or bring a longer history."
            )
        if timeline.n_defaults < FEWEST_DEFAULTS:
            raise EsnfedError(
                f"Too few defaults: the sites have {timeline.n_defaults} between them, and a model needs "
                f"{FEWEST_DEFAULTS}. Bring more data, and check data.target, task.event and task.until."
            )

    def _described(self) -> dict[str, Any]:
        timeline, period = self._timeline, self.job.data.period
        counts = {"names": timeline.n_names, "examples": timeline.n_examples, "defaults": timeline.n_defaults}
        return timeline_record(period, self._horizons, self._held_out_from, timeline.observed_until) | counts
