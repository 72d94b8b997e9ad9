"""Ridge's steps, and then a controller that is trained through the language model."""

from collections.abc import Callable
from typing import Any

from esnfed_core import stored
from esnfed_core.errors import EsnfedError
from esnfed_core.models.model import Model
from esnfed_core.models.readouts import Member
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.scores.classes import ClassMetric
from esnfed_core.scores.metric import Scores
from esnfed_protocols.job import Job
from esnfed_protocols.prompts import MAX_CONTROLLER_VALUES, MAX_EXCHANGED_VALUES, Prompter, settings_of
from esnfed_server.estimators.exact import ExactEstimator
from esnfed_server.estimators.fedresprompt.costs import compare_costs
from esnfed_server.estimators.fedresprompt.exchange import Exchange, Round
from esnfed_server.estimators.fedresprompt.warm_start import warm_start
from esnfed_server.language_model import LanguageModel, class_logits, open_language_model
from esnfed_server.strategies.base import FederatedSet

RIDGE = "Ridge readout"
_MOST_EMPTY_ROUNDS = 3


class PromptEstimator(ExactEstimator):
    def prepare(self) -> Scaling:
        self.progress(f"Loading {settings_of(self.job).model}")
        self._frozen = _open(self.job)
        return super().prepare()

    def fit(self, data: FederatedSet) -> Model:
        settings, frozen, baselines = settings_of(self.job), self._frozen, self.baselines(data)
        (ridge,), _ = data.calibrated(data.ridge(data.n_folds))
        self.progress("Finding a prompt for each class")
        self._start = warm_start(data, ridge.weights, frozen)
        self._exchange = Exchange(self.federation, frozen)
        self._rounds = rounds = _train(self._exchange, self._start, settings.rounds, self.progress)
        self.notes += [
            f"{site} was late or away in {count} of {settings.rounds} rounds, which went on without it."
            for site, count in sorted(self._exchange.missed.items())
        ]
        self.facts = {
            "rounds": len(rounds),
            "language_model": settings.model,
            "device": frozen.device,
            "class_words": list(frozen.wiring.class_words),
            "prompts_trained_on": sum(each.examples for each in rounds),
            "curve": [each.loss for each in rounds],
            "curve_of": "Cross-entropy",
        }
        return _model(self.job, rounds[-1].prompter, frozen, {RIDGE: ridge, **baselines})

    def score(self, model: Model) -> Scores | None:
        total, expected = self._exchange.score(model, self._rounds[-1].prompter, self._start)
        scored = round(total["baselines.count"][0])
        if scored < expected:
            self.notes.append(
                f"A site was away during scoring: {scored:,} of {expected:,} entities were scored."
            )
        if not scored:
            return None
        metrics = model.summarise(stored.within("baselines", total))
        metric = ClassMetric(model.task.n_targets)
        against_start = metric.summarise(stored.within("warm_start", total), ["start"])
        start = {
            key: against_start["baselines"]["start"][key]
            for key in ("accuracy", "auc", "brier", "model_gain")
        }
        self.findings["warm_start"] = start
        self.notes += _findings(metrics, start)
        return metrics

    def refit(self, data: FederatedSet, model: Model) -> Model:
        n_sites = len(self.federation.sites)
        self.findings["costs"] = compare_costs(self._frozen, self._rounds, n_sites, self._exchange.bytes)
        return model


def _open(job: Job) -> LanguageModel:
    """Whatever can be wrong with the job is found here, before a site is asked for anything."""
    settings, n_classes = settings_of(job), job.task.n_targets
    if job.validation.refit:
        raise EsnfedError(
            "fedresprompt cannot refit. Remove validation.refit, or set validation.holdout = 0."
        )
    frozen = open_language_model(
        settings.model, n_classes, settings.class_words, whole_vocabulary=settings.loss == "vocabulary"
    )
    prompt = settings.tokens * frozen.width
    if (
        prompt * settings.batch * (1 if settings.send_labels else n_classes) > MAX_EXCHANGED_VALUES
        or prompt * (settings.bottleneck or n_classes) > MAX_CONTROLLER_VALUES // 2
    ):
        raise EsnfedError(
            f"Prompts of {settings.tokens} × {frozen.width:,} values are too large to exchange. "
            "Lower strategy.tokens, strategy.batch or strategy.bottleneck."
        )
    return frozen


def _train(
    exchange: Exchange, start: Prompter, n_rounds: int, progress: Callable[[str], None]
) -> list[Round]:
    rounds: list[Round] = []
    for number in range(n_rounds):
        if finished := exchange.train(rounds[-1].prompter if rounds else start, number):
            rounds.append(finished)
            progress(f"Round {number + 1} of {n_rounds}: loss {finished.loss:.3f}")
        elif number + 1 - len(rounds) >= min(_MOST_EMPTY_ROUNDS, n_rounds):
            raise EsnfedError(
                "No site sent its prompts in time. Raise strategy.patience, or check the sites."
            )
    return rounds


def _model(job: Job, prompter: Prompter, frozen: LanguageModel, baselines: dict[str, Member]) -> Model:
    weights = prompter.readout / prompter.spread[:, None]
    weights[0] -= prompter.center @ weights
    return Model(
        job.data,
        job.task,
        (Member(prompter.features.map, weights),),
        baselines,
        needs_link=True,
        about={"language_model": frozen.wiring.model_dump(mode="json")},
        attachments={
            "projection": prompter.projection,
            "mean_prompt": prompter.mean_prompt,
            # Lets whoever scores with this file tell that they have the same language model.
            "mean_prompt_logits": class_logits(frozen, prompter.mean_prompt[None])[0],
        },
    )


def _findings(metrics: dict[str, Any], start: dict[str, Any]) -> list[str]:
    ridge = metrics["baselines"][RIDGE]
    verdict = (
        "The language model beats a ridge readout on the same reservoir"
        if ridge["model_gain"]["low"] > 0
        else "Ridge is the better tool here. It needs no prompts, and this model does not clearly beat it"
    )
    return [
        f"{verdict}: Brier score {metrics['brier']:.4g}, against {ridge['brier']:.4g} for ridge.",
        f"From the warm start, the exchange of gradients took the Brier score from {start['brier']:.4g} "
        f"to {metrics['brier']:.4g}, and accuracy from {start['accuracy']:.1%} to {metrics['accuracy']:.1%}.",
    ]
