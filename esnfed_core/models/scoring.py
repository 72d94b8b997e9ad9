"""Scoring tables with a model, all at once or day by day."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from esnfed_core.arrays import Floats, Integers
from esnfed_core.errors import EsnfedError, EsnfedWarning
from esnfed_core.forecast.intervals import bounds
from esnfed_core.forecast.outlook import Outlook
from esnfed_core.learning.design import Design
from esnfed_core.learning.examples import Examples, forecast_inputs, positions
from esnfed_core.models.cautions import caution
from esnfed_core.models.evaluation import blend, central_level
from esnfed_core.models.histories import Histories, History
from esnfed_core.models.model import Link, Model
from esnfed_core.tables import Panel, Source, read_panel
from esnfed_core.tables.settings import DataSettings, FileSettings


class Scorer:
    """Remembers each entity's history, so that each call goes on where the last one ended."""

    def __init__(self, model: Model, state: str | Path | None = None) -> None:
        if model.task.kind == "classify":
            raise EsnfedError("A classify model reads whole histories and keeps no state. Score without one.")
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
        frame = _score_rows(self.model, panel, history)
        self._histories.remember(panel, history)
        return frame

    def save(self, path: str | Path) -> None:
        self._histories.save(Path(path))


def predict(model: Model, source: Source, file: FileSettings | None, link: Link | None) -> pl.DataFrame:
    whole = _read(model, source, file)
    if model.task.kind == "forecast" and np.isnan(whole.target).all():
        raise EsnfedError(f"A forecast starts from past values of {model.data.target!r}. Give some.")
    panel = _complete_rows(whole, model)
    caution(model, panel)
    if model.task.kind != "classify":
        return _score_rows(model, panel, History.blank(model, panel.n_entities, keep_states=False))
    scored = _score_entities(model, panel, link)
    if whole.entities is None or panel.n_entities == whole.n_entities:
        return scored
    everyone = whole.entities.alias(scored.columns[0]).to_frame()
    return everyone.join(scored, on=scored.columns[0], how="left", maintain_order="left")


def _read(model: Model, source: Source, file: FileSettings | None) -> Panel:
    data = _columns_to_score(model.data, forecasts=model.task.kind == "forecast")
    return read_panel(source, data, file=file, keep_unfilled=True)


@cache
def _columns_to_score(data: DataSettings, forecasts: bool) -> DataSettings:
    """Only a forecast looks at its target. Other models score whatever that column holds, or without it."""
    return data.model_copy(update={"held_out": None, "target": data.target if forecasts else data.inputs[0]})


def _complete_rows(panel: Panel, model: Model) -> Panel:
    gaps = np.isnan(panel.inputs)
    if panel.n_rows and not gaps.any():
        return panel
    lacking = ", ".join(repr(name) for name, gap in zip(model.data.inputs, gaps.T, strict=True) if gap.any())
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


def _score_entities(model: Model, panel: Panel, link: Link | None) -> pl.DataFrame:
    model.check_link(link)
    examples = Examples.of(panel, model.data, model.task)
    scores = [Design(examples, model.scaling, each.reservoir).scores(each.weights) for each in model.members]
    chances = blend(model, scores, link)
    labels = pl.Series(model.task.classes, strict=False)
    columns = {"prediction": labels.gather(chances.argmax(axis=1))}
    columns |= {f"p_{label}": pl.Series(chance) for label, chance in zip(labels, chances.T, strict=True)}
    return _frame({model.data.entity: panel.entities}, columns)


def _score_rows(model: Model, panel: Panel, history: History) -> pl.DataFrame:
    """Moves `history` on past these rows."""
    offsets, lengths = panel.offsets, np.diff(panel.offsets)
    outlook = None
    inputs = panel.inputs
    if model.task.kind == "forecast":
        outlook = Outlook.of(model.task, panel.target, offsets, history.signals)
        inputs = forecast_inputs(outlook, inputs, model.data)
    answers = blend(model, _read_out(model, model.scaling.inputs(inputs), offsets, history))
    if model.warm_up > history.seen.min(initial=model.warm_up):
        # A reservoir that has only just started says nothing yet: a forecast falls back on its baseline.
        cold = positions(offsets) + np.repeat(history.seen, lengths) < model.warm_up
        answers[cold] = np.nan if outlook is None else 0
    history.seen += lengths

    names = ["prediction", *(f"q_{level:g}" for level in model.levels)]
    point = answers[:, [central_level(model.levels)]]
    values = np.hstack([point, answers]) if model.levels else point
    if outlook is not None:
        outlook = outlook.or_typical(model.scaling)
        if model.interval is not None:
            names += ["lower", "upper"]
            pending = history.pending if history.states else None
            values = np.hstack([values, bounds(outlook, offsets, point[:, 0], model.interval, pending)])
        values = outlook.in_user_units(values)
    entities = None if panel.entities is None else panel.entities.gather(panel.entity_of_rows())
    return _frame(
        {model.data.entity: entities, model.data.time: panel.times},
        {name: pl.Series(column, nan_to_null=True) for name, column in zip(names, values.T, strict=True)},
    )


def _read_out(model: Model, inputs: Floats, offsets: Integers, history: History) -> list[Floats]:
    scores = []
    for at, member in enumerate(model.members):
        start = history.states[at] if history.states else None
        score, end = member.reservoir.read_out(
            inputs, offsets, member.weights, start, keep_states=start is not None
        )
        if history.states:
            history.states[at] = end
        scores.append(score)
    return scores


def _frame(keys: dict[str | None, pl.Series | None], columns: dict[str, pl.Series]) -> pl.DataFrame:
    named = {name: key for name, key in keys.items() if name is not None and key is not None}
    for name in named.keys() & columns.keys():
        raise EsnfedError(f"The column {name!r} has the name of an output. Rename it, and train again.")
    return pl.DataFrame(named | columns)
