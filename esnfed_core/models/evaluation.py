"""Out-of-sample scores as sums, so that evaluation is masked like training.

The contenders are a model and then its baselines. `tally` adds up across sites; `summarise` reads a total.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from esnfed_core.arrays import Flags, Floats
from esnfed_core.forecast.intervals import bounds
from esnfed_core.learning.calibration import class_histograms, probabilities
from esnfed_core.learning.design import Design
from esnfed_core.learning.examples import Examples
from esnfed_core.learning.task import TaskSettings
from esnfed_core.models.model import Link, Member, Model
from esnfed_core.reservoir import Reservoir

# Even in log-odds, so that rare defaults are ranked as finely as common ones.
PROBABILITY_EDGES = 1 / (1 + np.exp(-np.linspace(-10, 10, 401)))
RELIABILITY_BINS = 10

Tallies = dict[str, Floats]


def tally_shapes(task: TaskSettings, n_contenders: int) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"count": (1,), "loss": (n_contenders,), "runs": (3, n_contenders)}
    if task.kind != "classify":
        return shapes | {"absolute": (n_contenders,), "truth": (2,), "covered": (1,)}
    return shapes | {
        "correct": (n_contenders,),
        "ranks": (n_contenders, _n_ranked(task), 2, len(PROBABILITY_EDGES) - 1),
        "reliability": (n_contenders, 3, RELIABILITY_BINS),
    }


def blend(model: Model, scores: Sequence[Floats], link: Link | None = None) -> Floats:
    """The members' scores as one answer: class probabilities, or the unscaled target per quantile level."""
    return _blend(model, model.members, scores, link)


def tally_model(
    model: Model,
    examples: Examples,
    chosen: Flags,
    design_of: Callable[[Reservoir], Design] | None = None,
    link: Link | None = None,
) -> Tallies:
    """Score a model and its baselines on the chosen examples."""

    def answer(members: Sequence[Member], rows: Flags | slice, link: Link | None = None) -> Floats:
        designs = (
            design_of(member.reservoir) if design_of else Design(examples, model.scaling, member.reservoir)
            for member in members
        )
        scores = [design.scores(each.weights, rows) for design, each in zip(designs, members, strict=True)]
        return _blend(model, members, scores, link)

    # A forecast's interval depends on the rows before it, so only entities can be left unscored.
    own = answer(model.members, chosen if examples.per_entity else slice(None), link)
    baselines = [answer([member], chosen) for member in model.baselines.values()]
    truth = examples.targets[chosen]
    if examples.per_entity:
        return tally_classes(examples.task, [own, *baselines], truth)
    point = own[:, central_level(model.levels)]
    errors = np.array([point[chosen], *(baseline[:, 0] for baseline in baselines)]) - truth
    if model.interval is not None and examples.outlook is not None:
        own = bounds(examples.outlook.or_typical(model.scaling), examples.offsets, point, model.interval)
    low, high = own[chosen, 0], own[chosen, -1]
    centred = truth - model.scaling.target_center
    return _losses(errors**2, run_length=max(20, 4 * examples.task.horizon)) | {
        "absolute": np.abs(errors).sum(axis=1),
        "truth": np.array([centred.sum(), centred @ centred]),
        "covered": np.array([((low <= truth) & (truth <= high)).sum()], dtype=np.float64),
    }


def tally_classes(task: TaskSettings, chances: Sequence[Floats], labels: Floats) -> Tallies:
    """`chances` holds each contender's class probabilities."""
    hits = labels[:, None] == np.arange(task.n_targets)
    # Two classes mirror each other, so only the second is scored, as is usual for the Brier score.
    ranked = slice(task.n_targets - _n_ranked(task), None)
    losses = np.array([((chance - hits)[:, ranked] ** 2).sum(axis=1) for chance in chances])
    return _losses(losses, run_length=1) | {
        "correct": np.array(
            [(chance.argmax(axis=1) == labels).sum() for chance in chances], dtype=np.float64
        ),
        "ranks": np.array([class_histograms(each, labels, PROBABILITY_EDGES)[ranked] for each in chances]),
        "reliability": np.array([_reliability(each[:, ranked], hits[:, ranked]) for each in chances]),
    }


def central_level(levels: Sequence[float]) -> int:
    """The column that serves as the point prediction."""
    return int(np.argmin(np.abs(np.array(levels) - 0.5))) if levels else 0


def _blend(model: Model, members: Sequence[Member], scores: Sequence[Floats], link: Link | None) -> Floats:
    total: Any = 0.0
    for member, score in zip(members, scores, strict=True):
        if model.task.kind == "classify":
            total = total + member.share * (link(score) if link else probabilities(score, member.calibration))
        else:
            # Sorting keeps quantile levels from crossing.
            total = total + member.share * model.scaling.unscaled(np.sort(score, axis=1))
    return np.asarray(total)


def _n_ranked(task: TaskSettings) -> int:
    return 1 if task.n_targets == 2 else task.n_targets


def _losses(losses: Floats, run_length: int) -> Tallies:
    """Neighbouring rows err together, so uncertainty is taken from runs of rows."""
    count = losses.shape[1]
    starts = np.arange(0, count, run_length)
    gains = np.add.reduceat(losses - losses[0], starts, axis=1) if count else losses
    lengths = np.diff(starts, append=count).astype(np.float64)
    runs = np.array([(gains**2).sum(axis=1), gains @ lengths, np.full(len(losses), lengths @ lengths)])
    return {"count": np.array([float(count)]), "loss": losses.sum(axis=1), "runs": runs}


def _reliability(chances: Floats, hits: Flags) -> Floats:
    """Examples, predicted hits and real hits in each tenth of probability."""
    bins = np.minimum(chances.ravel() * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(np.int64)
    weights = (np.ones(len(bins)), chances.ravel(), hits.ravel())
    return np.array([np.bincount(bins, weight, RELIABILITY_BINS) for weight in weights], dtype=np.float64)
