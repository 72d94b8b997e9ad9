"""Learning from exact totals, which gives what one machine would learn from all the rows."""

from dataclasses import replace

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Arrays
from esnfed_core.errors import EsnfedError
from esnfed_core.models.model import Model
from esnfed_core.models.readouts import Member
from esnfed_core.models.warm_up import rows_to_settle
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.scores.metric import Scores
from esnfed_core.statistics.evaluation import Evaluation
from esnfed_core.statistics.moments import Moments
from esnfed_core.training import TrainingSet
from esnfed_protocols.job import Job
from esnfed_server.estimators.base import Estimator
from esnfed_server.strategies import strategy_for
from esnfed_server.strategies.base import FederatedSet

# A variance below this share of the squared mean has lost too many digits to cancellation.
_CANCELLATION = 1e-4
# A spread below this share of the mean is rounding: the column is constant.
_CONSTANT = 1e-14
_NO_WEIGHT = 1e-9


def exact_candidates(job: Job) -> list[ReservoirSettings]:
    options = job.reservoir.candidates(job.task.reservoir_defaults(private=False))
    return options[:1] if job.validation.folds == 1 else options


class ExactEstimator(Estimator):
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
        self.progress("Pooling moments for the scaling")
        mean = np.zeros(len(job.input_names) + 1)
        for _ in range(2):
            total = self.federation.sum(Moments(center=mean))
            count = np.maximum(total["count"], 1)
            shift = total["sum"] / count
            variance = (total["squares"] / count - shift**2).clip(0)
            mean = mean + shift
            if (variance >= _CANCELLATION * shift**2).all():
                break
        varies = np.sqrt(variance) > _CONSTANT * np.abs(mean)
        if not (varies[-1] or task.reads_target):
            raise EsnfedError(
                f"The target {job.data.target!r} has one value in all training rows, so there is nothing to "
                "learn. Check data.target."
            )
        self.n_examples = round(count[-1])
        self.washout = int(total["washout"][0] / total["entities"][0])
        self._about = {"rows_per_example": float(count[0] / count[-1]) if task.per_entity else 1.0}
        scale = np.where(varies, np.sqrt(variance), np.maximum(np.abs(mean), 1))
        return Scaling(mean[:-1], scale[:-1], *np.array(task.target_scaling(mean[-1], scale[-1]))[:, None])

    def candidates(self) -> list[ReservoirSettings]:
        return exact_candidates(self.job)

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
        plain = TrainingSet(self.job, self.federation, data.features.without_nodes(), size=data.size)
        plain.earlier = self._earlier_totals("baselines")
        baselines = plain.baselines()
        self.n_examples = round(plain.gram(plain.n_folds)[0, 0])
        self.totals |= stored.nested("baselines", plain.totals)
        return baselines

    def score(self, model: Model) -> Scores | None:
        return model.summarise(self.federation.sum(Evaluation(model_file=model.to_bytes())))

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
