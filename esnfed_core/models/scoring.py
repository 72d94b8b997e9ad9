"""Scoring tables with a model, all at once or day by day."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from esnfed_core.arrays import Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.errors import EsnfedError, EsnfedWarning
from esnfed_core.models.cautions import caution
from esnfed_core.models.histories import Histories
from esnfed_core.models.readouts import Link, Readouts
from esnfed_core.tables import Panel, Source, read_panel
from esnfed_core.tables.settings import DataSettings, FileSettings
from esnfed_core.tasks.examples import Memory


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

    def score(self, source: Source, *, file: FileSettings | None = None) -> pl.DataFrame:
        """Score the rows that are later than those already seen. There may be none."""
        panel, history = self._histories.resume(_read(self.model, source, file))
        caution(self.model, panel, history.seen)
        members = self.model.members
        states = {member.features.digest: each for member, each in zip(members, history.states, strict=True)}
        dataset = Dataset(
            self.model.study, panel, Memory(history.seen, history.signals, history.pending, states)
        )
        scores, ends = zip(
            *(dataset.advance(member.features, member.weights) for member in members), strict=True
        )
        frame = _frame(self.model, dataset, self.model.blend(members, scores))
        history.seen, history.states = history.seen + np.diff(panel.offsets), list(ends)
        self._histories.remember(panel, history)
        return frame

    def save(self, path: str | Path) -> None:
        self._histories.save(Path(path))


def predict(model: Readouts, source: Source, file: FileSettings | None, link: Link | None) -> pl.DataFrame:
    whole = _read(model, source, file)
    if model.task.reads_target and np.isnan(whole.target).all():
        raise EsnfedError(f"A forecast starts from past values of {model.data.target!r}. Give some.")
    panel = _complete_rows(whole, model)
    caution(model, panel)
    model.check_link(link)
    dataset = Dataset(model.study, panel)
    scored = _frame(model, dataset, model.answers(dataset, link=link))
    if not model.task.per_entity or whole.entities is None or panel.n_entities == whole.n_entities:
        return scored
    everyone = whole.entities.alias(scored.columns[0]).to_frame()
    return everyone.join(scored, on=scored.columns[0], how="left", maintain_order="left")


def _read(model: Readouts, source: Source, file: FileSettings | None) -> Panel:
    data = _columns_to_score(model.data, model.task.reads_target)
    return read_panel(source, data, file=file, keep_unfilled=True)


@cache
def _columns_to_score(data: DataSettings, reads_target: bool) -> DataSettings:
    """Only a forecast looks at its target. Other models score whatever that column holds, or without it."""
    return data.model_copy(
        update={"held_out": None, "target": data.target if reads_target else data.columns[0]}
    )


def _complete_rows(panel: Panel, model: Readouts) -> Panel:
    gaps = np.isnan(panel.inputs)
    if panel.n_rows and not gaps.any():
        return panel
    lacking = ", ".join(repr(name) for name, gap in zip(model.data.columns, gaps.T, strict=True) if gap.any())
    complete = panel.take(np.flatnonzero(~gaps.any(axis=1)))
    if not complete.n_rows:
        raise EsnfedError(
            f"Nothing can be scored: no history has a value of {lacking or 'anything'}. Check it."
        )
    note = f"Rows left out for having no value of {lacking} yet: {panel.n_rows - complete.n_rows:,}."
    if lost := panel.n_entities - complete.n_entities:
        note += f" Entities left with no prediction: {lost:,}."
    warnings.warn(note, EsnfedWarning, stacklevel=4)
    return complete


def _frame(model: Readouts, dataset: Dataset, answers: Floats) -> pl.DataFrame:
    panel, data = dataset.panel, model.data
    columns = model.task.outputs(model, dataset.examples, answers, dataset.memory)
    keys = {data.entity: panel.entities}
    if not model.task.per_entity:
        entities = None if panel.entities is None else panel.entities.gather(panel.entity_of_rows())
        keys = {data.entity: entities, data.time: panel.times}
    named = {name: key for name, key in keys.items() if name is not None and key is not None}
    for name in named.keys() & columns.keys():
        raise EsnfedError(f"The column {name!r} has the name of an output. Rename it, and train again.")
    return pl.DataFrame(named | columns)
