"""Replace one unit by anything, under any query: no answer fails, or moves by more than it declares."""

from datetime import date, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from esnfed_client.workspace import Workspace
from esnfed_core.learning.examples import input_names
from esnfed_core.learning.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.tables.settings import FileSettings
from esnfed_protocols.answer import flatten
from esnfed_protocols.queries import private as q
from esnfed_protocols.queries.base import Features
from support.private import TASKS, private_job, table_for

DAY = 86_400 * 10**6
ODD_VALUES = [np.nan, 1e9, -1e9, 1e300, np.inf, 0.0, 1e-300, 1.0, 2.0, -4.0]
JOBS = [
    (task, entities, flagged)
    for task in TASKS
    for entities in ((True,) if "class" in task else (True, False))
    for flagged in (False, True)
]


def any_queries(job, rng):
    """One of each kind, from gentle to absurd: chaotic reservoirs, huge weights and tiny scales."""
    n_inputs, n_targets = len(input_names(job.data, job.task)), job.task.n_targets

    def size():
        return float(10.0 ** rng.choice([-8, -1, 0, 0, 1, 8]))

    def matrix(*shape):
        return size() * rng.normal(size=shape)

    reservoir = ReservoirSettings(size=8, spectral_radius=float(rng.choice([0.5, 30]))).build(n_inputs)
    scale = rng.choice([1, 1, 1e-300], n_inputs + 1)
    scaling = Scaling(np.zeros(n_inputs), scale[1:], np.zeros(1), scale[:1])
    features = Features.of(reservoir, scaling)
    blocks = q.Blocks(span=int(rng.choice([3, 17, 10_000])) * DAY, washout=int(rng.integers(3)))
    common = {"share": 1, "blocks": None if job.data.entity else blocks}

    def projected(width):
        return common | {"features": features, "projection": matrix(features.width(job), width)}

    def clipped():
        return projected(4) | {"clip": size(), "probe": float(rng.choice([0, 0.3, 1]))}

    knots = np.sort(matrix(n_inputs + 1, 5).round(), axis=1)
    yield q.Spacing(share=1)
    yield q.Marginals(input_knots=knots[1:], target_knots=knots[0], **common)
    yield q.NoisyGram(target_weight=size(), **clipped())
    for loss in ("huber", "logistic"):
        terms = {"weights": matrix(4, n_targets), "mixing": matrix(4, 4), "delta": size(), "reach": size()}
        yield q.NoisyGradient(loss=loss, **terms, **clipped())
    if job.task.kind == "classify":
        knots = np.sort(matrix(1 if n_targets == 2 else n_targets, 5), axis=1)
        for calibration in (None, matrix(2, n_targets)):
            yield q.NoisyScores(knots=knots, calibration=calibration, **projected(n_targets))
    else:
        yield q.Contest(**projected(1))
        yield q.NoisyErrors(caps=(size(), size()), **projected(1))


def any_neighbour(job, table, rng):
    """One entity, or the rows at one time: removed, added, or replaced by any number of any rows."""
    n_rows = int(rng.choice([0, 1, 3, 40, 40, q.MAX_UNIT_ROWS + 50]))
    values = np.where(rng.random((3, n_rows)) < rng.random(), rng.choice(ODD_VALUES, (3, n_rows)), -3.0)
    if job.task.kind == "classify":
        values[2] = rng.choice([0, 1, 1, 2, np.nan])
    rows = pl.DataFrame(dict(zip("aby", values, strict=True)) | {"test": rng.random(n_rows) < rng.random()})
    if job.data.entity:
        old = int(rng.choice(table["id"]))
        new = int(rng.choice([old, old, -5]))
        rows = rows.with_columns(id=pl.lit(new, pl.Int64), t=rng.integers(-(2**40), 2**40, n_rows))
        kept = table.filter(pl.col("id") != old)
    else:
        strange = [date(1, 1, 1), date(9999, 12, 31), date(1900, 1, 6), datetime(1900, 1, 3, 12)]
        time = table["t"][int(rng.integers(len(table)))] if rng.random() < 0.7 else rng.choice(strange)
        rows = rows.with_columns(t=pl.lit(time))
        kept = table.with_columns(pl.col("t").cast(rows["t"].dtype)).filter(pl.col("t") != time)
    return pl.concat([kept, rows.select(table.columns)]).sample(fraction=1, shuffle=True, seed=0)


def workspace_of(job, table, cache_bytes):
    return Workspace(job, table, FileSettings(), Path(), "run", min_records=10**6, cache_bytes=cache_bytes)


def distance(job, query, workspaces):
    before, after = (flatten(each.answer(query), query.shapes(job)) for each in workspaces)
    return np.linalg.norm(after - before) / query.sensitivity


@pytest.mark.parametrize("trials", [5, pytest.param(25, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("task", "entities", "flagged"), JOBS)
def test_no_answer_moves_by_more_than_its_sensitivity(task, entities, flagged, trials):
    job = private_job(task, entities, flagged)
    rng = np.random.default_rng([JOBS.index((task, entities, flagged)), trials])
    table, largest = table_for(job, 280, length=7), 0
    for trial in range(trials):
        neighbours = table, any_neighbour(job, table, rng)
        workspaces = [workspace_of(job, each, trial % 2 << 30) for each in neighbours]
        for query in any_queries(job, rng):
            moves = [distance(job, query, workspaces)]
            if not isinstance(query, q.Spacing):
                moves.append(distance(job, query.model_copy(update={"held_out": True}), workspaces))
            # Disjoint parts are charged once between them, even for a unit that changes sides.
            cost = np.linalg.norm(moves) if q.parts_are_disjoint(job) else max(moves)
            assert cost <= 1 + 1e-9, (query.kind, trial)
            largest = max(largest, cost)
    assert largest > (0.5 if trials > 5 else 0.1)


def test_a_gradient_can_reach_its_sensitivity():
    job = private_job("classify", validation={"holdout": 0})
    table = table_for(job, 50)
    flipped = table.with_columns(y=pl.when(pl.col("id") == 0).then(1 - pl.col("y")).otherwise("y"))
    features = Features.of(
        ReservoirSettings(size=4).build(2), Scaling(*map(np.array, ([0.0, 0], [1.0, 1], [0.0], [1.0])))
    )
    query = q.NoisyGradient(
        share=1,
        features=features,
        projection=np.eye(features.width(job), 3),
        weights=np.zeros((3, 2)),
        mixing=np.eye(3),
        loss="logistic",
        clip=0.01,
        probe=0,
    )
    assert distance(job, query, [workspace_of(job, each, 0) for each in (table, flipped)]) == pytest.approx(1)


@pytest.mark.parametrize("task", TASKS)
def test_a_site_with_nothing_usable_answers_zeros(task):
    job = private_job(task)
    workspace = workspace_of(job, table_for(job, 1).with_columns(a=None, y=np.nan), 0)
    for query in any_queries(job, np.random.default_rng(0)):
        assert not flatten(workspace.answer(query), query.shapes(job)).any()


@pytest.mark.parametrize("size", 10.0 ** np.arange(7, 13))
def test_a_huge_unit_leaves_no_rounding_in_the_volatility_of_others(size):
    ranges = {"a": (-4, 4), "b": (-4, 4), "y": (-1e30, 1e30)}
    job = private_job("volatility", entities=True, privacy={"ranges": ranges}, validation={"holdout": 0})
    table = table_for(job, 4000, length=20)
    huge = table.with_columns(y=pl.when(pl.col("id") == 0).then(pl.col("y") * size).otherwise("y"))
    knots = np.tile(np.linspace(-2, 2, 5), (len(input_names(job.data, job.task)), 1))
    query = q.Marginals(share=1, input_knots=knots, target_knots=knots[0])
    assert distance(job, query, [workspace_of(job, each, 0) for each in (table, huge)]) <= 1
