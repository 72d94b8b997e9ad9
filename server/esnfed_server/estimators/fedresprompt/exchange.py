"""The hub's side of the split exchange: every site's prompts go through the model as one batch."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.models.model import Model
from esnfed_core.scores.metric import Tallies
from esnfed_protocols.prompts import (
    Begin,
    Feedback,
    HeldOut,
    LabelledPrompts,
    PromptAverage,
    Prompter,
    Prompts,
    PromptScores,
    Turn,
    Verdicts,
    settings_of,
)
from esnfed_server.federation.federation import Federation
from esnfed_server.language_model import LanguageModel, class_logits

# The readout starts at ridge's answer, and overfits if it moves as fast as the prompt.
_READOUT_PACE = 0.1
_PAGE_VALUES = 1 << 20
MAX_HELD_OUT = 1_000_000

Answers = dict[str, dict[str, Floats]]


@dataclass(frozen=True)
class Round:
    prompter: Prompter
    loss: float
    examples: int  # whose prompts went through the model
    rows_per_example: float


class Exchange:
    def __init__(self, federation: Federation, frozen: LanguageModel) -> None:
        self._federation = federation
        self._frozen = frozen
        self._settings = settings_of(federation.job)
        self.missed: Counter[str] = Counter()  # rounds that each site did not finish
        self.bytes = {"ridge": self._traffic()}  # all that went before: moments, tuning and Grams

    def train(self, prompter: Prompter, number: int) -> Round | None:
        """One round, or None if no site took a step. A late site sits out the rest of the round."""
        settings, sites, controller = self._settings, self._federation.sites, prompter.controller
        size = settings.step_size * (1 - number / settings.rounds)
        begin = Begin(
            round=number,
            prompter=prompter,
            readout_step=size * _READOUT_PACE / np.sqrt(len(prompter.readout)),
            prompt_step=size * self._frozen.spread,
        )
        with self._counting("split_exchange"):
            answers = self._ask(dict.fromkeys(sites, begin), settings.patience)
            for step in range(settings.local_steps):
                answers = answers and self._ask(self._feedback(answers, number, step), settings.patience)
        self.missed.update(set(sites) - answers.keys())
        with self._counting("averaging"):
            total = self._federation.sum(PromptAverage(round=number, size=controller.flat().size))
        (examples,), (steps,) = total["examples"], total["steps"]
        if examples < 1 or steps < 1:
            return None
        averaged = controller.refilled(controller.flat() + total["change"] / examples)
        return Round(
            prompter.model_copy(update=averaged._asdict()),
            float(total["loss"][0] / steps),
            round(steps) * settings.batch,
            float(total["rows"][0] / examples),
        )

    def score(self, model: Model, trained: Prompter, warm_start: Prompter) -> tuple[Tallies, int]:
        """Sites get their held-out logits and tally them under masks. Also gives how many they hold."""
        with self._counting("scoring"):
            asked = dict.fromkeys(self._federation.sites, HeldOut(prompter=trained, first=0, count=0))
            totals = {site: _total(site, answer) for site, answer in self._insist(asked).items()}
            logits = self._held_out_logits(trained, totals)
            first_logits = self._held_out_logits(warm_start, {site: totals[site] for site in logits})
            self._insist(
                {site: Verdicts(trained=logits[site], warm_start=first_logits[site]) for site in first_logits}
            )
            return self._federation.sum(PromptScores(model_file=model.to_bytes())), sum(totals.values())

    def _feedback(self, answers: Answers, number: int, step: int) -> dict[str, Feedback]:
        prompts = self._checked_prompts(answers)
        if self._settings.send_labels:
            classes = np.arange(self._federation.job.task.n_targets)
            for site, answer in answers.items():
                if not np.isin(answer["labels"], classes).all():
                    raise EsnfedError(f"{site} sent a label that is not one of the job's. Check that site.")
            labels = np.concatenate([answer["labels"] for answer in answers.values()]).astype(np.int64)
            found = self._frozen.gradients(prompts, np.eye(len(classes))[labels])
        else:
            found = self._frozen.jacobians(prompts)
        # The model computed in float32, so this halves the message and loses nothing.
        margins, gradients = (np.split(array.astype(np.float32), len(answers)) for array in found)
        if not all(np.isfinite(array).all() for array in gradients):
            raise EsnfedError("The language model's gradient is not finite. Lower strategy.step_size.")
        return {
            site: Feedback(round=number, step=step, margins=margins[at], gradients=gradients[at])
            for at, site in enumerate(answers)
        }

    def _held_out_logits(self, prompter: Prompter, totals: Mapping[str, int]) -> dict[str, Floats]:
        page = max(_PAGE_VALUES // prompter.mean_prompt.size, 1)
        pages: dict[str, list[Floats]] = {site: [] for site in totals}
        first = 0
        while counts := {site: min(totals[site] - first, page) for site in pages if totals[site] > first}:
            answers = self._insist(
                {site: HeldOut(prompter=prompter, first=first, count=count) for site, count in counts.items()}
            )
            for site in counts.keys() - answers.keys():
                del pages[site]
            if answers:
                logits = class_logits(self._frozen, self._checked_prompts(answers))
                pieces = np.split(logits, np.cumsum([counts[site] for site in answers])[:-1])
                for site, piece in zip(answers, pieces, strict=True):
                    pages[site].append(piece)
            first += page
        return {site: np.concatenate(pieces) for site, pieces in pages.items()}

    def _checked_prompts(self, answers: Answers) -> Floats:
        for site, answer in answers.items():
            self._frozen.check(answer["prompts"], f"A prompt from {site}")
        return np.concatenate([answer["prompts"] for answer in answers.values()])

    def _insist(self, turns: Mapping[str, Turn]) -> Answers:
        """Scores should cover every site, so one that is late or has restarted gets a second chance."""
        answers = self._ask(turns, self._settings.patience)
        late = {site: turn for site, turn in turns.items() if site not in answers}
        return answers | self._ask(late, self._federation.job.federation.timeout) if late else answers

    def _ask(self, turns: Mapping[str, Turn], timeout: float) -> Answers:
        query = LabelledPrompts if self._settings.send_labels else Prompts
        timeout = min(timeout, self._federation.job.federation.timeout)
        return self._federation.each({site: query(turn=turn) for site, turn in turns.items()}, timeout)

    @contextmanager
    def _counting(self, stage: str) -> Iterator[None]:
        before = self._traffic()
        yield
        self.bytes.setdefault(stage, Counter()).update(self._traffic() - before)

    def _traffic(self) -> Counter[str]:
        traffic = self._federation.traffic
        return Counter(to_sites=traffic.bytes_to_sites, from_sites=traffic.bytes_from_sites)


def _total(site: str, answer: Mapping[str, Floats]) -> int:
    (total,) = answer["total"]
    if not (1 <= total <= MAX_HELD_OUT and total.is_integer()):
        raise EsnfedError(
            f"{site} reports {total:g} held-out examples, and a language model scores 1 to {MAX_HELD_OUT:,} "
            "for each site. Lower validation.holdout."
        )
    return int(total)
