"""Learning from exact totals, which gives what one machine would learn from all the rows."""

from dataclasses import replace

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Arrays
from esnfed_core.errors import EsnfedError
from esnfed_core.features.base import FeatureMap
from esnfed_core.features.length import Length
from esnfed_core.models.back_tests import BackTests
from esnfed_core.models.model import Model
from esnfed_core.models.readouts import Member
from esnfed_core.models.validation import Validation
from esnfed_core.models.warm_up import rows_to_settle
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.preparing import take_census
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.scores.metric import Scores
from esnfed_core.statistics.endings import DIFFERENT_ENDINGS, survey_endings
from esnfed_core.statistics.evaluation import Evaluation
from esnfed_core.training import TrainingSet
from esnfed_protocols.job import Job
from esnfed_server.estimators.base import Estimator
from esnfed_server.long_histories import fit_oscillators, with_oscillators
from esnfed_server.strategies import strategy_for
from esnfed_server.strategies.base import FederatedSet

_NO_WEIGHT = 1e-9


def exact_candidates(job: Job) -> list[ReservoirSettings]:
    options = job.reservoir.candidates(job.task.reservoir_defaults(private=False))
    return options[:1] if job.validation.folds == 1 else options


class ExactEstimator(Estimator):
    _usual_length: float | None = None  # of histories to classify, if they differ in length
    back_tests: BackTests | None = None

    def prepare(self) -> Scaling:
        job, task = self.job, self.job.task
        if self.earlier is not None:
            self.progress("Adding each site's new rows to the earlier totals")
            self.washout, self._about = self.earlier.washout, dict(self.earlier.model.about)
            scored = ", and is scored on those alone" if job.holds_out else ""
            self.notes.append(
                f"This run added each site's new {task.wording.examples} to run {self._about['run']}{scored}."
            )
            return self.earlier.model.scaling
        if task.per_entity:
            end_apart, self._usual_length = survey_endings(self.federation)
            if end_apart:
                raise EsnfedError(DIFFERENT_ENDINGS)
        self.progress("Pooling histograms and moments to prepare the columns")
        census = take_census(job, self.federation, plain=job.reservoir.file is not None)
        self.washout, self._about = census.washout, {"rows_per_example": census.rows_per_example}
        self.findings["preparation"] = census.counts
        if wild := census.counts["wild_targets"]:
            self.notes.append(
                f"Wild values of the target {job.data.target!r}, far beyond all the others, were left out of "
                f"training and scores: {wild:,}. `esnfed check` finds them at each site."
            )
        self.n_examples = census.n_examples
        return census.scaling

    def candidates(self) -> list[ReservoirSettings]:
        return with_oscillators(
            self.job, exact_candidates(self.job), self._about["rows_per_example"], self.n_examples
        )

    def features(self, scaling: Scaling, settings: ReservoirSettings) -> FeatureMap:
        if not settings.oscillates:
            return super().features(scaling, settings)
        length = self._about["rows_per_example"]
        return fit_oscillators(self.federation, scaling, self.job.task.pooling, settings, length)

    def error(self, data: FederatedSet, n_candidates: int) -> float:
        return data.pooled.error()

    def fit(self, data: FederatedSet) -> Model:
        job, baselines = self.job, self.baselines(data)
        data.earlier = self._earlier_totals("model")
        self._fit = fit = strategy_for(job.strategy)(job.strategy, data, None)
        self.facts = fit.facts
        members, interval = data.calibrated(fit)
        warm_up = 0 if job.task.per_entity else rows_to_settle(members, self.washout)
        warm_up = max(warm_up, min(self.washout, job.task.least_warm_up))
        return Model(job.data, job.task, members, baselines, fit.levels, interval, warm_up, about=self._about)

    def baselines(self, data: FederatedSet) -> dict[str, Member]:
        plain = TrainingSet(
            self.job, self.federation, self.job.task.challenger(data.features), size=data.size
        )
        plain.earlier = self._earlier_totals("baselines")
        baselines = plain.baselines()
        self.n_examples = round(plain.gram(plain.n_folds)[0, 0])
        self.totals |= stored.nested("baselines", plain.totals)
        if self._usual_length is not None:
            length = Length(data.features.scaling, data.features.pool, self._usual_length)
            (baselines["Length alone"],) = (
                TrainingSet(self.job, self.federation, length, size=data.size).baselines().values()
            )
        return baselines

    def score(self, model: Model) -> Scores | None:
        tallies = self.federation.sum(Evaluation(model_file=model.to_bytes(), back_tests=self.back_tests))
        self.profile = stored.within("training", tallies)
        metrics = Validation(model, self.back_tests).summarise(tallies, self.profile)
        metrics["failing_sites"] = round(tallies["failing"][0])
        if failing := metrics["failing_sites"]:
            self.notes.insert(
                0,
                f"The model fails badly at {failing} of the {len(self.federation.sites)} sites, as it does "
                "where labels are flipped or all zero. Each site's own report says whether it is one. Have "
                "those check their data, and train again.",
            )
            if metrics["verdict"]["result"] == "better":
                metrics["verdict"]["result"] = "fails at some sites"
        return metrics

    def refit(self, data: FederatedSet, model: Model) -> Model:
        if self.job.refits:
            fit = strategy_for(self.job.strategy)(self.job.strategy, data, self._fit)
            pairs = zip(fit.members, model.members, strict=True)
            members = tuple(replace(new, calibration=old.calibration) for new, old in pairs)
            model, self.facts = replace(model, members=members), fit.facts
        self.totals |= stored.nested("model", data.totals)
        if all(np.abs(member.weights[data.penalised > 0]).max() < _NO_WEIGHT for member in model.members):
            self.notes.append(
                f"Validation found nothing more to learn, so the model is {model.task.wording.shrunk}."
            )
        return model

    def _earlier_totals(self, name: str) -> Arrays:
        return {} if self.earlier is None else stored.within(name, self.earlier.totals)
