"""Scoring tables with a model, all at once or day by day."""

import warnings
from dataclasses import replace
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from esnfed_core.arrays import Flags, Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.errors import EsnfedError, EsnfedWarning
from esnfed_core.models.cautions import caution
from esnfed_core.models.effects import check_reasons, reasons_for
from esnfed_core.models.histories import Histories
from esnfed_core.models.readouts import Link, Readouts
from esnfed_core.tables import Panel, Source, read_panel
from esnfed_core.tables.settings import DataSettings, FileSettings
from esnfed_core.tasks.examples import Memory
from esnfed_core.tasks.periods import last_observed

_ENTITIES_TO_SHOW_A_LOSS = 20


class Scorer:
    """Remembers each entity's history, so that each call goes on where the last one ended."""

    def __init__(self, model: Readouts, state: str | Path | None = None) -> None:
        if model.task.per_entity:
            raise EsnfedError(
                f"A {model.task.kind} model reads whole histories and keeps no state. Score without one."
            )
        self.model = model
        self._histories = Histories(model) if state is None else Histories.load(model, Path(state))

    @property
    def is_warm(self) -> bool:
        """Whether any history has got past the model's warm-up."""
        return self._histories.longest > self.model.warm_up

    def score(
        self, source: Source, *, file: FileSettings | None = None, reasons: int = 0, latest: bool = False
    ) -> pl.DataFrame:
        """Score the rows that are later than those already seen. There may be none."""
        check_reasons(self.model, reasons)
        panel = _read(self.model, source, file)
        if self.model.scaling.bounds is None:
            panel = complete_rows(panel, self._histories.knows(panel))
        resumed = self._histories.resume(panel)
        panel, history = resumed.panel, resumed.history
        caution(self.model, panel, history.seen)
        members = self.model.members
        states = {member.features.digest: each for member, each in zip(members, history.states, strict=True)}
        dataset = Dataset(
            self.model.study,
            panel,
            Memory(history.seen, history.signals, history.pending, history.recent, states),
        )
        # Before the memory moves on.
        causes = reasons_for(self.model, dataset, reasons)
        scores = dataset.advance([(member.features, member.weights) for member in members])
        frame = _frame(self.model, dataset, self.model.blend(members, scores), causes, latest)
        for member, each in zip(members, history.states, strict=True):
            each[:] = states[member.features.digest]  # members may share a feature map
        self._histories.remember(resumed)
        return frame

    def save(self, path: str | Path) -> None:
        self._histories.save(Path(path))


def predict(
    model: Readouts, source: Source, file: FileSettings | None, link: Link | None, reasons: int, latest: bool
) -> pl.DataFrame:
    check_reasons(model, reasons)
    whole = _read(model, source, file)
    if model.task.reads_target and np.isnan(whole.target).all():
        raise EsnfedError(f"A forecast starts from past values of {model.data.target!r}. Give some.")
    panel = whole if model.scaling.bounds is not None else complete_rows(whole, False)
    _say_what_is_lacking(model, whole, panel)
    caution(model, panel)
    model.check_link(link)
    dataset = Dataset(model.study, panel)
    answers = model.answers(dataset, link=link)
    scored = _frame(model, dataset, answers, reasons_for(model, dataset, reasons, answers), latest)
    if not model.task.per_entity or whole.entities is None or panel.n_entities == whole.n_entities:
        return scored
    everyone = whole.entities.alias(scored.columns[0]).to_frame()
    return everyone.join(scored, on=scored.columns[0], how="left", maintain_order="left")


def dataset_to_score(model: Readouts, source: Source, file: FileSettings | None) -> Dataset:
    whole = _read(model, source, file)
    panel = whole if model.scaling.bounds is not None else complete_rows(whole, False)
    _say_what_is_lacking(model, whole, panel)
    caution(model, panel)
    return Dataset(model.study, panel)


def _read(model: Readouts, source: Source, file: FileSettings | None) -> Panel:
    task = model.task
    data = _columns_to_score(model.data, task.reads_target or task.heeds_target)
    # Where a scorecard learned from gaps, a row of them is scored too. In a signal it is a holiday.
    keep_blank = model.scaling.cuts is not None
    return read_panel(
        source,
        data,
        file=file,
        classes=task.labels if task.heeds_target else None,
        need_target=not task.heeds_target,
        scoring=True,
        keep_blank=keep_blank,
    )


@cache
def _columns_to_score(data: DataSettings, reads_target: bool) -> DataSettings:
    """A model that does not look at its target scores whatever that column holds, or without it."""
    return data.model_copy(
        update={"held_out": None, "target": data.target if reads_target else data.columns[0]}
    )


def complete_rows(panel: Panel, known: Flags | bool) -> Panel:
    """A model of format 1 never saw a gap that had no earlier value. `known` entities have had all inputs."""
    gappy = np.flatnonzero(np.isnan(panel.inputs).any(axis=0)).tolist()
    if not gappy:
        return panel
    inputs = panel.inputs.copy()
    for at in gappy:
        latest = panel.latest_rows(at)
        inputs[:, at] = np.where(latest >= 0, inputs[latest, at], np.nan)
    panel, complete = replace(panel, inputs=inputs), ~np.isnan(inputs).any(axis=1)
    return panel.take(
        np.flatnonzero(complete | np.broadcast_to(known, panel.n_entities)[panel.entity_of_rows()])
    )


def _say_what_is_lacking(model: Readouts, whole: Panel, kept: Panel) -> None:
    def named(lacks: Any) -> str:
        return ", ".join(map(repr, compress(model.data.columns, lacks)))

    gaps = np.isnan(whole.inputs)
    if not kept.n_rows or (gaps.size and gaps.all()):
        lacking = named(gaps.any(axis=0)) or "anything"
        raise EsnfedError(f"Nothing can be scored: no history has a value of {lacking}. Check it.")
    if kept.n_rows < whole.n_rows:
        left_out = whole.n_rows - kept.n_rows
        note = f"Rows left out for having no value of {named(gaps.any(axis=0))} yet: {left_out:,}."
        if lost := whole.n_entities - kept.n_entities:
            note += f" Entities left with no prediction: {lost:,}."
        warnings.warn(note, EsnfedWarning, stacklevel=4)
    elif gaps.any():
        # Where training had gaps too, they are information, unless a whole column is lost.
        expected = {model.data.target, *np.take(model.study.input_names, model.scaling.flagged)}
        is_lost = np.all(gaps, axis=0) & (whole.n_entities >= _ENTITIES_TO_SHOW_A_LOSS)
        unusual = np.any(gaps, axis=0) & (is_lost | ~np.isin(model.data.columns, list(expected)))
        if any(unusual := [odd and whole.latest_rows(at).min() < 0 for at, odd in enumerate(unusual)]):
            note = f"Some histories begin with no value of {named(unusual)}, or have none. Check the export."
            warnings.warn(note, EsnfedWarning, stacklevel=4)


def _outside(model: Readouts, dataset: Dataset) -> pl.Series:
    """For each example, how many of its inputs were held to the training range."""
    examples = dataset.examples
    outside = model.scaling.outside(examples.inputs)
    if model.task.reads_target:
        # A forecast's own signals are no columns of the user's.
        outside = outside[:, np.isin(model.study.input_names[: outside.shape[1]], model.data.inputs)]
    if examples.per_entity and len(outside):
        outside = np.logical_or.reduceat(outside, examples.offsets[:-1])
    return pl.Series(outside.sum(axis=1))


def _frame(
    model: Readouts, dataset: Dataset, answers: Floats, reasons: dict[str, pl.Series], latest: bool
) -> pl.DataFrame:
    panel, data = dataset.panel, model.data
    columns = model.task.outputs(model, dataset.examples, answers, dataset.memory) | reasons
    if model.scaling.bounds is not None:
        columns["outside_range"] = _outside(model, dataset)
    keys = {data.entity: panel.entities}
    if not model.task.per_entity:
        entities = None if panel.entities is None else panel.entities.gather(panel.entity_of_rows())
        keys = {data.entity: entities, data.time: panel.times}
    named = {name: key for name, key in keys.items() if name is not None and key is not None}
    for name in named.keys() & columns.keys():
        raise EsnfedError(f"The column {name!r} has the name of an output. Rename it, and train again.")
    frame, scored = pl.DataFrame(named | columns), model.task.is_scored(dataset.examples)
    if latest and panel.n_rows and not model.task.per_entity:
        periods = panel.ticks() if dataset.examples.periods is None else dataset.examples.periods
        scored &= periods == last_observed(periods)
    return frame if scored.all() else frame.filter(scored)
