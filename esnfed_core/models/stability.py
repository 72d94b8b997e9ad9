"""Have the names changed since training? Counts of each input and of the grades, which add up."""

from statistics import NormalDist

import numpy as np

from esnfed_core.arrays import Arrays, Flags, Floats
from esnfed_core.data.dataset import Dataset
from esnfed_core.models.readouts import Readouts
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.scores.grades import concentration, psi
from esnfed_core.scores.metric import Scores, Shapes, Tallies
from esnfed_core.tasks.probability import pd_task

# Of a standardised number: its tenths, if it were normal. Missing values have a bin of their own.
_EDGES = np.array([NormalDist().inv_cdf(tenth / 10) for tenth in range(1, 10)])
# An index is known to 0.001 from this many examples, so a larger site counts a sample and scales it up.
_ENOUGH = 100_000


def profile_shapes(model: Readouts) -> Shapes:
    task = pd_task(model.task)
    return {"inputs": (sum(_n_bins(model.scaling)),), "grades": (len(task.master_scale),)} if task else {}


def profile(model: Readouts, dataset: Dataset, chosen: Flags, answers: Floats | None = None) -> Tallies:
    """Of the chosen examples' own rows, or their last ones. Empty if the model gives no PD."""
    task, examples, scaling = pd_task(model.task), dataset.examples, model.scaling
    if task is None:
        return {}
    step = 1 + int(chosen.sum()) // _ENOUGH
    chosen = chosen & np.repeat(
        np.arange(dataset.panel.n_entities) % step == 0, np.diff(examples.example_offsets)
    )
    answers = model.answers(dataset, chosen) if answers is None else answers
    raw = examples.inputs[examples.offsets[1:][chosen] - 1 if examples.per_entity else chosen]
    places = raw.copy()
    places[:, : scaling.n_numbers] = np.searchsorted(
        _EDGES, scaling.standardised(raw[:, : scaling.n_numbers])
    )
    places = np.where(np.isnan(raw), 0, places + 1).astype(np.int64)
    counts = [np.bincount(column, minlength=n) for column, n in zip(places.T, _n_bins(scaling), strict=True)]
    grades = np.bincount(task.master_scale.grade(task.pds(answers[chosen])) - 1, None, len(task.master_scale))
    return {
        "inputs": np.concatenate(counts, dtype=np.float64) * step,
        "grades": grades.astype(np.float64) * step,
    }


def stability(model: Readouts, training: Arrays, now: Tallies) -> Scores:
    """Keys for a summary of scores, from two profiles."""
    if not (training and now and training["grades"].any() and now["grades"].any()):
        return {}
    ends = np.cumsum(_n_bins(model.scaling))[:-1]
    indices = map(psi, np.split(training["inputs"], ends), np.split(now["inputs"], ends))
    inputs = dict(zip(model.study.input_names, indices, strict=True))
    return {
        "psi": {"score": psi(training["grades"], now["grades"]), "inputs": inputs},
        "concentration": concentration(now["grades"], training["grades"]),
    }


def _n_bins(scaling: Scaling) -> list[int]:
    return [len(_EDGES) + 2] * scaling.n_numbers + [int(count) + 1 for count in scaling.n_levels]
