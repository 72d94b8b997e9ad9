"""What each input does to a score: the log-odds, less what they would be had the input always been typical.

A typical input has its mean level and its median change in every row, is never missing, and as a category
is an even mix of its levels. The reservoir is run again without each input, so its memory counts too.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.data.dataset import Dataset
from esnfed_core.errors import EsnfedError
from esnfed_core.features.base import FeatureMap, Rows
from esnfed_core.models.readouts import Readouts
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.threads import side_by_side
from esnfed_core.tasks.probability import ProbabilityTask

# An input's curve is weighed as if its standardised level were normal, at these equally likely values.
_EVEN_SCORES = np.array([NormalDist().inv_cdf((at + 0.5) / 21) for at in range(21)])
_CURVE_POINTS, _CURVE_REACH = 25, 4
# Of the reservoir, which keeps reasons within ten times the cost of scoring.
_MOST_RUNS, _LONGEST_PATH = 6, 4
_LONGEST_STEADY_HISTORY = 6


def check_reasons(model: Readouts, count: int) -> None:
    n_inputs = len(model.study.input_names)
    if count and (not isinstance(model.task, ProbabilityTask) or model.needs_link):
        kind = "fedresprompt" if model.needs_link else model.task.kind
        raise EsnfedError(f"A {kind} model gives no reasons: they are for hazard and classify readouts.")
    if not 0 <= count <= n_inputs:
        raise EsnfedError(
            f"The model has {n_inputs} inputs, so it gives 1 to {n_inputs} reasons, not {count}."
        )


def reasons_for(
    model: Readouts, dataset: Dataset, count: int, answers: Floats | None = None
) -> dict[str, pl.Series]:
    """The inputs that raise each PD most or, among several classes, the likeliest of the `answers`."""
    if not count:
        return {}
    places = np.zeros((len(dataset.examples.targets), count), np.int16)
    readouts, names = _in_log_odds(model), pl.Series(model.study.input_names)
    columns = (
        np.zeros(len(places), np.int64) if answers is None or _task(model).gives_pd else answers.argmax(1)
    )
    width = max(features.n_features for features, _ in readouts)

    def explain(entities: Integers) -> None:
        pieces = [dataset.piece(features, entities) for features, _ in readouts]
        total = sum(
            effects(features, weights, piece.rows, columns[piece.examples])
            for (features, weights), piece in zip(readouts, pieces, strict=True)
        )
        places[pieces[0].examples] = np.argsort(-total, axis=1, kind="stable")[:, :count]

    side_by_side(explain, list(dataset.batches(np.arange(dataset.panel.n_entities), model.scaling, width)))
    return {f"reason_{at + 1}": names.gather(places[:, at]) for at in range(count)}


def effects(features: FeatureMap, weights: Floats, rows: Rows, columns: Integers) -> Floats:
    """(examples, inputs), each example on its own column of the weights."""
    scaling, typical = features.scaling, _typical(features.scaling)
    direct, is_node = features.without_nodes(), features.is_node
    terms = direct.sweep(rows._replace(states=None)) - direct.sweep(Rows(typical[None], np.array([0, 1])))
    terms *= weights[~is_node].T[columns if weights.shape[1] > 1 else 0]
    found: Floats = terms @ np.array(
        [[column.source == at for at in range(scaling.n_inputs)] for column in direct.columns], np.float64
    )
    if (shares := features.node_sources()) is not None:
        found += (features.sweep(rows)[:, is_node] * weights[is_node].T[columns]) @ shares
    elif is_node.any():
        found += _through_nodes(features, weights, rows, columns)
    return found


def _through_nodes(features: FeatureMap, weights: Floats, rows: Rows, columns: Integers) -> Floats:
    """Many inputs share a run. What a node then loses is divided by how strongly each of them reaches it."""
    scaling, examples = features.scaling, np.arange(len(columns))
    typical, sources, runs = _typical(scaling), _sources(scaling), np.arange(scaling.n_inputs) % _MOST_RUNS
    reach = _reach(features) + 1e-30
    shares, is_node = reach / (reach @ (runs[:, None] == runs)), features.is_node
    by_input = np.zeros((features.n_features, scaling.n_inputs, weights.shape[1]))
    by_input[is_node] = (
        np.tile(shares, (is_node.sum() // len(shares), 1))[:, :, None] * weights[is_node, None]
    )

    def scores(inputs: Floats, chosen: Flags | slice) -> Floats:
        product = features.node_product(
            rows._replace(inputs=inputs), by_input[:, chosen].reshape(len(weights), -1)
        )
        return product.reshape(len(columns), -1, weights.shape[1])[examples, :, columns]

    found = scores(rows.inputs, slice(None))
    for run in np.unique(runs):
        silenced = (runs[sources] == run) & (sources >= 0)
        found[:, runs == run] -= scores(np.where(silenced, typical, rows.inputs), runs == run)
    return found


def _reach(features: FeatureMap) -> Floats:
    """(nodes, inputs): the sum of squared weights over the short paths from an input to a node."""
    from scipy import sparse

    (reservoir,), sources = features.reservoirs, _sources(features.scaling)
    arrays, first = reservoir.to_arrays(), 1 + reservoir.n_inputs
    entries = arrays["values"] ** 2, arrays["columns"], arrays["row_starts"]
    squares = sparse.csr_array(entries, shape=(reservoir.size, reservoir.n_features))
    reach = np.zeros((reservoir.n_features, features.scaling.n_inputs))
    reach[1:first] = sources[: reservoir.n_inputs, None] == np.arange(reach.shape[1])
    for _ in range(_LONGEST_PATH):
        reach[first:] = squares @ reach
    return reach[first:]


@dataclass(frozen=True)
class Curve:
    """One input's effect on the log-odds of an entity that is otherwise typical, and has always been so."""

    at: int  # the input's place
    levels: Floats  # standardised, or a category's numbers
    effects: Floats
    missing: float | None
    level_spread: float  # the effect's standard deviation
    change_spread: float

    @property
    def spread(self) -> float:
        return float(np.hypot(self.level_spread, self.change_spread))


def curves(model: Readouts) -> list[Curve]:
    """From the model alone, so they cost no data and no budget. The strongest input comes first."""
    scaling, found = model.scaling, []
    low, high = np.tile([[-_CURVE_REACH], [_CURVE_REACH]], scaling.n_numbers).astype(np.float64)
    if scaling.bounds is not None:
        low, high = scaling.standardised(scaling.bounds)
    n_rows = 2
    if model.task.per_entity:
        n_rows = int(np.clip(model.about.get("rows_per_example", np.inf), 1, _LONGEST_STEADY_HISTORY))
    readouts, sources = _in_log_odds(model), _sources(scaling)
    roles = np.array([column.role for column in scaling.columns])

    def effect(columns: Flags | Integers | list[int], values: Floats, since: int = 0) -> Floats:
        inputs = np.tile(_typical(scaling), (1 + len(values), n_rows, 1))
        inputs[1:, since:, columns] = values.reshape(len(values), 1, -1)
        rows = Rows(inputs.reshape(-1, scaling.width), np.arange(len(inputs) + 1) * n_rows)
        scores = np.sum([features.product(rows, weights)[0][:, 0] for features, weights in readouts], axis=0)
        scores = scores.reshape(len(inputs), -1)[:, -1]
        return np.asarray(scores[1:] - scores[0])

    for at in range(scaling.n_inputs):
        own = {role: (sources == at) & (roles == role) for role in ("category", "change", "missing")}
        if at < scaling.n_numbers:
            levels = np.linspace(low[at], high[at], _CURVE_POINTS)
            both = effect([at], np.append(levels, _EVEN_SCORES.clip(low[at], high[at])))
            drawn, usual = np.split(both, [_CURVE_POINTS])
        else:
            levels = np.arange(own["category"].sum(), dtype=np.float64)
            drawn = usual = effect(own["category"], np.eye(len(levels)))
        missing = float(effect(own["missing"], np.ones(1))[0]) if own["missing"].any() else None
        moved = effect(own["change"], _EVEN_SCORES, since=-1).std() if own["change"].any() else 0
        found.append(Curve(at, levels, drawn, missing, float(usual.std()), float(moved)))
    return sorted(found, key=lambda curve: -curve.spread)


def _task(model: Readouts) -> ProbabilityTask:
    assert isinstance(model.task, ProbabilityTask)
    return model.task


def _in_log_odds(model: Readouts) -> list[tuple[FeatureMap, Floats]]:
    """An ensemble's effects are its members', each by its share."""
    task, readouts = _task(model), []
    for member in model.members:
        weights = member.share * task.log_odds(member.weights, member.calibration, member.features.constant)
        readouts.append((member.features, weights[:, :1] if task.gives_pd else weights))
    return readouts


def _typical(scaling: Scaling) -> Floats:
    typical = np.zeros(scaling.width)
    typical[scaling.n_numbers :][: scaling.n_levels.sum()] = 1 / np.repeat(scaling.n_levels, scaling.n_levels)
    return typical


def _sources(scaling: Scaling) -> Integers:
    return np.array([-1 if column.source is None else column.source for column in scaling.columns])
