"""FedResPrompt: sites steer a frozen language model that only the hub runs."""

from dataclasses import replace
from typing import Any

from esnfed_core import stored
from esnfed_core.errors import EsnfedError
from esnfed_core.models.evaluation import Tallies
from esnfed_core.models.model import Member, Model
from esnfed_core.models.summary import summarise
from esnfed_core.solvers.ridge import solve_ridge
from esnfed_protocols.job import Job
from esnfed_protocols.queries.prompts import (
    MAX_CONTROLLER_VALUES,
    MAX_EXCHANGED_VALUES,
    Prompter,
    settings_of,
)
from esnfed_server.federation.federation import Federation, Progress
from esnfed_server.language_model import LanguageModel, class_logits, open_language_model
from esnfed_server.learning import pooled_baselines, with_probabilities
from esnfed_server.moments import take_census
from esnfed_server.problem import Outcome, Problem
from esnfed_server.strategies.fedresprompt.costs import compare_costs
from esnfed_server.strategies.fedresprompt.exchange import Exchange, Round
from esnfed_server.strategies.fedresprompt.warm_start import warm_start
from esnfed_server.tuning import tune

RIDGE = "Ridge readout"
_WARM_START = "Warm start"
_MOST_EMPTY_ROUNDS = 3


def learn(federation: Federation, progress: Progress) -> Outcome:
    job, settings = federation.job, settings_of(federation.job)
    progress(f"Loading {settings.model}")
    frozen = _open(job)
    progress("Pooling moments for the scaling")
    census = take_census(federation)
    baselines = pooled_baselines(federation, census.scaling)
    problem, reservoir, trials = tune(federation, census.scaling, progress)
    ridge = _ridge(problem)
    progress("Finding a prompt for each class")
    start = warm_start(problem, ridge.weights, frozen)
    exchange = Exchange(federation, frozen)
    rounds = _train(exchange, start, settings.rounds, progress)
    model = _model(problem, rounds[-1].prompter, frozen, {RIDGE: ridge, **baselines})

    notes = [
        f"{site} was late or away in {count} of {settings.rounds} rounds, which went on without it."
        for site, count in sorted(exchange.missed.items())
    ]
    facts: dict[str, Any] = {
        "training_examples": census.examples,
        "reservoir": reservoir.chosen(),
        "trials": trials,
        "fit": {
            "rounds": len(rounds),
            "language_model": settings.model,
            "device": frozen.device,
            "class_words": list(frozen.wiring.class_words),
            "prompts_trained_on": sum(each.examples for each in rounds),
            "curve": [each.loss for each in rounds],
            "curve_of": "Cross-entropy",
        },
        "notes": notes,
    }
    tallies = None
    if job.holds_out:
        progress("Scoring on held-out data")
        total, expected = exchange.score(model, rounds[-1].prompter, start)
        scored = round(total["baselines.count"][0])
        if scored < expected:
            notes.append(f"A site was away during scoring: {scored:,} of {expected:,} entities were scored.")
        if scored:
            tallies = stored.within("baselines", total)
            facts["warm_start"] = _against_warm_start(model, stored.within("warm_start", total))
            notes += _findings(summarise(model, tallies), facts["warm_start"])
    facts["costs"] = compare_costs(frozen, rounds, len(federation.sites), exchange.bytes)
    return Outcome(model, model, tallies, facts)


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


def _ridge(problem: Problem) -> Member:
    choice = problem.ridge
    weights = solve_ridge(problem.gram(problem.job.validation.folds), problem.penalised, choice.penalty)
    return with_probabilities(problem, [Member(problem.reservoir, weights)], [choice.fold_weights])[0]


def _train(exchange: Exchange, start: Prompter, n_rounds: int, progress: Progress) -> list[Round]:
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


def _model(
    problem: Problem, prompter: Prompter, frozen: LanguageModel, baselines: dict[str, Member]
) -> Model:
    weights = prompter.readout / prompter.spread[:, None]
    weights[0] -= prompter.center @ weights
    return Model(
        problem.job.data,
        problem.job.task,
        problem.scaling,
        (Member(problem.reservoir, weights),),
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


def _against_warm_start(model: Model, tallies: Tallies) -> dict[str, Any]:
    # A summary takes only the names of a model's baselines.
    contest = replace(model, baselines={_WARM_START: model.baselines[RIDGE]})
    scores = summarise(contest, tallies)["baselines"][_WARM_START]
    return {key: scores[key] for key in ("accuracy", "auc", "brier", "model_gain")}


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
