"""Checking a saved model on new data."""

from pathlib import Path
from typing import Any

import numpy as np

from esnfed_core.arrays import Flags, Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.errors import EsnfedError
from esnfed_core.models.readouts import Link, Readouts
from esnfed_core.models.scoring import complete_rows
from esnfed_core.models.validation import Validation
from esnfed_core.scores.grades import understatement
from esnfed_core.tables import Source, read_panel
from esnfed_core.tables.findings import own_gap_note
from esnfed_core.tables.settings import FileSettings
from esnfed_core.tasks.forecast import Forecast
from esnfed_core.tasks.periods import name_of

# An input has drifted when its mean moves this many training spreads, or its spread by this factor.
_MEAN_SHIFT = 0.5
_SPREAD_FACTOR = 2


def evaluate(
    model: Readouts, source: Source, *, file: FileSettings | None = None, link: Link | None = None
) -> dict[str, Any]:
    """Scores beside the model's baselines, and each input's drift, as JSON values."""
    model.check_link(link)
    data = model.study.data
    panel = read_panel(source, data, classes=model.task.labels, file=file)
    dataset = Dataset(model.study, panel if model.scaling.bounds is not None else complete_rows(panel, False))
    usable, notes = _to_score(model, dataset)
    if not usable.any():
        raise EsnfedError(
            f"Nothing can be scored: no row after the first {model.warm_up} of a history has a known "
            f"{data.target!r}. Give longer histories, with their outcomes."
        )
    drift = _drift(model, dataset.examples.inputs[usable] if notes else dataset.examples.inputs)
    notes += own_gap_note(panel) if model.task.reads_target else []
    if n_wild := int(usable.sum() - model.without_wild(dataset, usable).sum()):
        notes.append(f"Targets far outside the training data were not scored: {n_wild:,}. Check them.")
    validation = Validation.on_own_rows(model, dataset, usable)
    metrics = validation.summarise(validation.tally(dataset, usable, link), model.profile)
    return {
        **model.about,
        "source": Path(source).name if isinstance(source, str | Path) else "a data frame",
        "metrics": metrics,
        "notes": [*understatement(metrics), *notes],
        "drift": drift,
    }


def _to_score(model: Readouts, dataset: Dataset) -> tuple[Flags, list[str]]:
    """A model that learned in order of time is judged on later periods, if there are any."""
    examples, seen_until = dataset.examples, model.about.get("seen_until")
    if seen_until is None or examples.periods is None:
        return examples.usable, []
    first = name_of(seen_until, model.data.period)
    if (later := examples.usable & (examples.periods >= seen_until)).any():
        return later, [f"Scores are out of time: from {first} on. Earlier rows served only as history."]
    return examples.usable, [
        f"Scores are not out of time: no row from {first} on has a known outcome. "
        "On names that the model was trained on, they flatter it."
    ]


def _drift(model: Readouts, inputs: Floats) -> dict[str, Any]:
    """Of the numbers as the model reads them: clipped, and by their logarithms where tails are heavy."""
    scaling = model.scaling
    scaled = np.ma.masked_invalid(scaling.standardised(inputs[:, : scaling.n_numbers]))
    shifts, ratios = np.ma.filled(scaled.mean(axis=0), 0), np.ma.filled(scaled.std(axis=0), 0)
    before, now = (scaling.expanded(scaling.center + each * scaling.scale) for each in (0, shifts))
    drifted = (np.abs(shifts) > _MEAN_SHIFT) | (ratios > _SPREAD_FACTOR) | (ratios < 1 / _SPREAD_FACTOR)
    # A column that was constant in training and still is has no spread to compare.
    drifted &= (np.abs(shifts) > 1e-9) | (ratios > 1e-9)
    return {
        name: {
            "training_mean": float(before[at]),
            "mean": float(now[at]),
            "shift": float(shifts[at]),
            "spread_ratio": float(ratios[at]),
            "drifted": bool(drifted[at]),
        }
        for at, name in enumerate(model.study.input_names[: scaling.n_numbers])
        # A forecast on each series' own scale follows its series wherever they go.
        if name in model.data.inputs or not (isinstance(model.task, Forecast) and model.task.baseline)
    }
