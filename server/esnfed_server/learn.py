"""The steps of every run: prepare, choose the features, fit, score on held-out data, refit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from esnfed_core.data.agreement import agreed_in
from esnfed_core.models.model import Model
from esnfed_core.models.results import Findings
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.scores.grades import understatement
from esnfed_core.scores.metric import Scores
from esnfed_core.tasks.forecast import Forecast
from esnfed_core.tasks.hazard import Hazard
from esnfed_protocols.job import Job
from esnfed_protocols.strategy.prompt import FedResPrompt
from esnfed_server.continual import EarlierRun, totals_file
from esnfed_server.estimators.base import Estimator
from esnfed_server.estimators.exact import ExactEstimator
from esnfed_server.estimators.fedresprompt.estimator import PromptEstimator
from esnfed_server.estimators.hazard import HazardEstimator
from esnfed_server.estimators.private.estimator import PrivateEstimator
from esnfed_server.estimators.private.hazard import PrivateHazardEstimator
from esnfed_server.federation.federation import Federation
from esnfed_server.forecasting import agree_on_forecast
from esnfed_server.strategies.base import FederatedSet

_AUC_GAP = 0.02


@dataclass(frozen=True)
class Learnt:
    model: Model
    validated: Model  # before the refit: it never saw the held-out part
    findings: Findings
    files: dict[str, bytes]  # to be written beside the model


def learn(federation: Federation, progress: Callable[[str], None]) -> Learnt:
    federation.agree({})
    earlier = EarlierRun.of(federation.job)
    notes, job = _agree_on_open_keys(federation, earlier), federation.job
    estimator = _estimator_for(job)(federation, earlier, progress)
    scaling = estimator.prepare()
    data, trials = _choose(estimator, scaling)
    progress(f"Training with {job.strategy.name}")
    validated, metrics = estimator.fit(data), None
    if job.holds_out:
        progress("Scoring on held-out data")
        metrics = estimator.score(validated)
    model = estimator.refit(data, validated)
    findings = Findings(
        training_examples=estimator.n_examples,
        reservoir=data.reservoir,
        trials=trials,
        fit=estimator.facts,
        refitted=model is not validated,
        metrics=metrics,
        notes=[*estimator.notes, *notes, *_advice(job, metrics)],
        privacy=estimator.guarantee(),
        **estimator.findings,
    )
    model = replace(model, profile=estimator.profile)
    return Learnt(model, validated, findings, totals_file(job, model, estimator.totals, estimator.washout))


def _agree_on_open_keys(federation: Federation, earlier: EarlierRun | None) -> list[str]:
    """Returns notes for the report. A resumed run keeps what the earlier one agreed."""
    task = federation.job.task
    if earlier is not None:
        federation.agree(agreed_in(earlier.model.study))
    elif isinstance(task, Forecast):
        return agree_on_forecast(federation, task)
    return []


def _estimator_for(job: Job) -> type[Estimator]:
    if job.privacy.epsilon is not None:
        return PrivateHazardEstimator if isinstance(job.task, Hazard) else PrivateEstimator
    if isinstance(job.task, Hazard):
        return HazardEstimator
    return PromptEstimator if isinstance(job.strategy, FedResPrompt) else ExactEstimator


def _choose(estimator: Estimator, scaling: Scaling) -> tuple[FederatedSet, list[dict[str, Any]]]:
    """The best candidate, whose sums alone are kept, and what each scored. A resumed run has no choice."""
    federation = estimator.federation
    if estimator.earlier is not None:
        model = estimator.earlier.model
        return FederatedSet.of(federation, model.members[0].features, model.about["reservoir"]), []
    options = estimator.candidates()
    sets = (
        FederatedSet.of(federation, estimator.features(scaling, each), each.chosen(), estimator.n_examples)
        for each in options
    )
    if len(options) == 1:
        return next(sets), []
    tables = [option.chosen() for option in options]
    searched = [key for key in tables[0] if any(table.get(key) != tables[0][key] for table in tables)]
    trials: list[dict[str, Any]] = []
    for data in sets:
        estimator.progress(f"Trying reservoir {len(trials) + 1} of {len(options)}")
        error = estimator.error(data, len(options))
        if all(error < trial["error"] - 1e-6 * abs(trial["error"]) for trial in trials):
            best = data
        trials.append({key: data.reservoir.get(key) for key in searched} | {"error": error})
    return best, trials


def _advice(job: Job, metrics: Scores | None) -> Iterator[str]:
    """The verdict goes by the Brier score, which says little of ranking or level when a class is rare."""
    yield from understatement(metrics)
    for name, rival in metrics["baselines"].items() if metrics else ():
        if metrics and (rival.get("auc") or 0) > (metrics.get("auc") or 1) + _AUC_GAP:
            fix = (
                ' With a rare class, try strategy.name = "logistic".' if job.strategy.name == "ridge" else ""
            )
            yield f"It ranks worse than “{name}”: AUC {metrics['auc']:.3f} against {rival['auc']:.3f}.{fix}"
