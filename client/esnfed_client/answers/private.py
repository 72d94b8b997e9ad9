"""Sums over units, each unit cut down to norm 1. Noise is added where they leave the site."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from esnfed_client.answers.base import Answer, answer, zeros
from esnfed_client.units import Chunk, clock, cut_into_units, project
from esnfed_client.workspace import Workspace
from esnfed_core import stored
from esnfed_core.arrays import Floats
from esnfed_core.learning.calibration import probabilities
from esnfed_core.learning.examples import Examples
from esnfed_core.learning.triangles import to_triangles
from esnfed_core.solvers.losses import huber, logistic
from esnfed_protocols.queries import private as q


@dataclass
class _Latest:
    """The units of the latest query, and their F if it fits the cache, for the next round."""

    cut: tuple[q.Blocks | None, bool]
    examples: Examples
    projected: dict[tuple[str, str], list[Chunk]] = field(default_factory=dict)


_LATEST: WeakKeyDictionary[Workspace, _Latest] = WeakKeyDictionary()


@answer.register
def _spacing(query: q.Spacing, workspace: Workspace) -> Answer:
    # An entity's many times would each count, so only a single series has a spacing.
    times = np.unique(clock(workspace.panel)) if workspace.panel.entities is None else np.empty(0, np.int64)
    gaps = np.diff(times).view(np.uint64)
    bins = np.rint(q.GAP_BINS_PER_OCTAVE * np.log2(gaps)).astype(np.int64).clip(0, q.GAP_BINS - 1)
    return {"gaps": np.bincount(bins, minlength=q.GAP_BINS).astype(np.float64)}


@answer.register
def _marginals(query: q.Marginals, workspace: Workspace) -> Answer:
    examples = _units(query, workspace).examples
    lengths, usable = np.diff(examples.offsets), examples.usable
    rows = np.flatnonzero(examples.rows_of(usable))
    owners = np.searchsorted(examples.offsets, rows, "right") - 1
    counted = np.bincount(owners, minlength=len(lengths))
    shares = 1 / counted[owners]
    spreads, crossings = [], []
    for column, knots in zip(examples.inputs.T, query.input_knots, strict=True):
        spreads.append(_spread_over(knots, column[rows], shares))
        above = column[rows] > knots[len(knots) // 2]
        crossed = (above[1:] != above[:-1]) & (owners[1:] == owners[:-1])
        crossings.append((1 / (counted[owners[1:][crossed]] - 1)).sum())
    if examples.per_entity:
        labels = examples.targets[usable].astype(np.int64)
        target = np.bincount(labels, minlength=examples.task.n_targets).astype(np.float64)
    else:
        target = _spread_over(np.sort(query.target_knots), examples.targets[rows], shares)
    sums = {
        "inputs": np.array(spreads),
        "target": target,
        "crossings": q.CROSSING_WEIGHT * np.array(crossings),
        "lengths": _spread_over(q.LOG_LENGTH_KNOTS, np.log(counted[counted > 0])),
    }
    return {name: query.weight * total for name, total in sums.items()}


@answer.register
def _gram(query: q.NoisyGram, workspace: Workspace) -> Answer:
    width = query.width(workspace.job) + workspace.job.task.n_targets
    total, sizes = np.zeros((width, width)), np.zeros(len(q.LOG_SIZE_KNOTS))
    for chunk in _chunks(query, workspace):
        joined = np.hstack([chunk.features, query.target_weight * chunk.targets])
        norms = np.empty(len(chunk.starts))
        for units, (rows,) in chunk.by_length(joined):
            # MᵀM and MMᵀ have the same norm. Take the smaller.
            narrow = rows if rows.shape[1] <= width else rows.swapaxes(1, 2)
            norms[units] = np.linalg.norm(narrow @ narrow.swapaxes(1, 2), axis=(1, 2))
        sizes += _sizes(norms, query.clip)
        if query.probe < 1:
            joined /= np.repeat(np.sqrt(np.maximum(norms, query.clip)), chunk.lengths)[:, None]
            total += joined.T @ joined
    triangle = to_triangles(total * np.sqrt(2 - np.eye(width))) if query.probe < 1 else np.empty(0)
    return _with_probe(query, triangle, sizes)


@answer.register
def _gradient(query: q.NoisyGradient, workspace: Workspace) -> Answer:
    total, sizes = np.zeros(query.weights.shape[::-1]), np.zeros(len(q.LOG_SIZE_KNOTS))
    for chunk in _chunks(query, workspace):
        scores = chunk.features @ query.weights
        if query.loss == "logistic":
            slopes = logistic(scores, chunk.targets).slopes
        else:
            slopes = huber(scores, chunk.targets, query.delta).slopes
        for _, (features, unit_slopes) in chunk.by_length(chunk.features, slopes):
            if features.shape[1] == 1:
                # A gradient is then an outer product, which need not be formed.
                mixed = features[:, 0] @ query.mixing
                lengths = np.sqrt(np.vecdot(mixed, mixed))
                weighted = unit_slopes[:, 0] / np.maximum(lengths / query.reach, 1)[:, None]
                norms = lengths * np.sqrt(np.vecdot(weighted, weighted))
                total += (weighted / np.maximum(norms, query.clip)[:, None]).T @ mixed
            else:
                mixed = (unit_slopes.swapaxes(1, 2) @ features)[:, 0] @ query.mixing
                norms = np.linalg.norm(mixed, axis=1)
                total += 1 / np.maximum(norms, query.clip) @ mixed
            sizes += _sizes(norms, query.clip)
    return _with_probe(query, total.T, sizes)


@answer.register
def _scores(query: q.NoisyScores, workspace: Workspace) -> Answer:
    sums = zeros(query, workspace)
    for chunk in _chunks(query, workspace):
        scores, hits = chunk.features, chunk.targets == 1
        if query.calibration is not None:
            scores = probabilities(scores, query.calibration)
        sums["correct"] += hits[np.arange(len(hits)), scores.argmax(axis=1)].sum()
        for at, knots in enumerate(query.knots, -len(query.knots)):
            for hit in (0, 1):
                sums["counts"][at, hit] += _spread_over(knots, scores[hits[:, at] == hit, at])
    return {name: query.weight * total for name, total in sums.items()}


@answer.register
def _contest(query: q.Contest, workspace: Workspace) -> Answer:
    gain = np.zeros(2)
    for chunk in _chunks(query, workspace):
        own, baseline = chunk.means(_errors(chunk) ** 2).T
        gains = (baseline - own) / np.maximum(baseline + own, 1e-300)
        gain += np.outer(gains, q.CONTEST_MAGNIFICATIONS).clip(-1, 1).sum(axis=0)
    return {"gain": gain / np.sqrt(2)}


@answer.register
def _error_totals(query: q.NoisyErrors, workspace: Workspace) -> Answer:
    sums = zeros(query, workspace)
    caps = np.array(query.caps)
    for chunk in _chunks(query, workspace):
        errors = _errors(chunk)
        squared = np.minimum(chunk.means(errors**2), caps)
        sums["count"] += len(squared)
        sums["squared"] += (squared / caps).sum(axis=0)
        sums["absolute"] += np.minimum(chunk.means(np.abs(errors)) / np.sqrt(caps), 1).sum(axis=0)
        sums["spread"] += ((np.diff(squared) / caps.max()) ** 2).sum()
    return {name: q.ERROR_WEIGHTS[name] * total for name, total in sums.items()}


def _errors(chunk: Chunk) -> Floats:
    return np.hstack([chunk.features - chunk.targets, chunk.targets])


def _spread_over(knots: Floats, values: Floats, shares: Floats | float = 1.0) -> Floats:
    """A histogram in which each value is split between its two nearest knots, which keeps the mean."""
    with np.errstate(all="ignore"):
        places = np.interp(values, knots, np.arange(len(knots), dtype=np.float64))
    places = np.nan_to_num(places, nan=len(knots) // 2).clip(0, len(knots) - 1)
    lower = np.minimum(places.astype(np.int64), len(knots) - 2)
    upper_share = (places - lower) * shares
    counts = np.bincount(lower, shares - upper_share, len(knots))
    return np.add(counts, np.bincount(lower + 1, upper_share, len(knots)), dtype=np.float64)


def _sizes(norms: Floats, clip: float) -> Floats:
    return _spread_over(q.LOG_SIZE_KNOTS, np.log(np.maximum(norms / clip, 1e-300)))


def _with_probe(query: q.Clipped, total: Floats, sizes: Floats) -> Answer:
    return {"total": np.sqrt(1 - query.probe) * total, "sizes": np.sqrt(query.probe) * sizes}


def _units(query: q.NoisyQuery, workspace: Workspace) -> _Latest:
    cut = query.blocks, query.held_out
    if workspace not in _LATEST or _LATEST[workspace].cut != cut:
        _LATEST[workspace] = _Latest(cut, cut_into_units(workspace.panel, workspace.job, *cut))
    return _LATEST[workspace]


def _chunks(query: q.Projected, workspace: Workspace) -> Iterator[Chunk]:
    latest = _units(query, workspace)
    chunks = project(latest.examples, query, workspace.job)
    if 8 * len(latest.examples.targets) * query.projection.shape[1] > workspace.cache_bytes:
        return chunks
    key = query.features.digest, stored.digest({"projection": query.projection})
    if key not in latest.projected:
        latest.projected = {key: list(chunks)}
    return iter(latest.projected[key])
