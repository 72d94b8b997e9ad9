"""Replace one unit by anything, under any query: no answer fails, or moves by more than it declares."""

from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import get_args

import numpy as np
import polars as pl
import pytest

from esnfed_client.workspace import Workspace
from esnfed_core.data.agreement import agreeing
from esnfed_core.data.units import MAX_UNIT_ROWS, Blocks, Units, parts_are_disjoint
from esnfed_core.features.length import Length
from esnfed_core.preparation.changes import Changes
from esnfed_core.preparation.recipe import Recipe
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.statistics.base import Features
from esnfed_core.statistics.noisy.base import NoisyStatistic, Projected
from esnfed_core.statistics.noisy.errors import NoisyErrors, RelativeGain
from esnfed_core.statistics.noisy.gradient import NoisyGradient
from esnfed_core.statistics.noisy.gram import NoisyGram
from esnfed_core.statistics.noisy.hazard import NoisyDefaulters, NoisyDefaults, NoisyRanking
from esnfed_core.statistics.noisy.magnitudes import Magnitudes
from esnfed_core.statistics.noisy.marginals import Marginals
from esnfed_core.statistics.noisy.scores import NoisyScores
from esnfed_core.statistics.noisy.spacing import Spacing
from esnfed_core.tables.settings import FileSettings
from esnfed_protocols.answer import flatten
from esnfed_protocols.queries import AnyQuery
from support.private import TASKS, private_job, table_for

UNSCALED = Scaling(np.zeros(2), np.ones(2), np.zeros(1), np.ones(1))
DAY = 86_400 * 10**6
ODD_VALUES = [np.nan, 1e9, -1e9, 1e300, np.inf, 0.0, 1e-300, 1.0, 2.0, -4.0]
JOBS = [
    (task, entities, flagged)
    for task in TASKS
    for entities in ((True,) if "class" in task or task == "hazard" else (True, False))
    for flagged in (False, True)
]


def any_queries(job, rng):
    """One of each kind, from gentle to absurd: chaotic reservoirs, huge weights and tiny scales."""
    n_inputs, n_targets = len(job.input_names), job.task.n_targets

    def size():
        return float(10.0 ** rng.choice([-8, -1, 0, 0, 1, 8]))

    def matrix(*shape):
        return size() * rng.normal(size=shape)

    reservoir = ReservoirSettings(size=8, spectral_radius=float(rng.choice([0.5, 30])))
    scale = rng.choice([1, 1, 1e-300], n_inputs + 1)
    scaling = Scaling(np.zeros(n_inputs), scale[1:], np.zeros(1), scale[:1])
    if (own := rng.spawn(1)[0]).random() < 0.5:
        changes = Changes.of_all(n_inputs, Recipe(lags=(1, 3), clips_changes=bool(own.integers(2))))
        changes.knots[:] = np.sort(own.choice([1e-8, 1, 1e300]) * own.normal(size=changes.knots.shape))
        bounds = own.choice([1, 1e8, 1e30]) * np.outer([-1, 1], np.ones(n_inputs))
        cuts = np.zeros((n_inputs, 1)) if scale.min() == 1 else None
        prepared = {"knees": own.choice([0, 1e-200, 1], n_inputs), "patience": np.ones(1), "changes": changes}
        scaling = replace(scaling, bounds=bounds, cuts=cuts, flagged=np.arange(n_inputs), **prepared)
    features = Features.of(job.task.features(scaling, reservoir))
    blocks = Blocks(span=int(rng.choice([3, 17, 10_000])) * DAY, washout=int(rng.integers(3)))
    common = {"share": 1, "blocks": None if job.data.entity else blocks}

    def projected(width):
        return common | {"features": features, "projection": matrix(features.width(job), width)}

    def clipped():
        return projected(4) | {"clip": size(), "probe": float(rng.choice([0, 0.3, 1]))}

    knots = np.sort(matrix(n_inputs + 1, 5).round(), axis=1)
    yield Spacing(share=1)
    yield Magnitudes(columns=job.data.inputs if job.task.labels else (*job.data.inputs, "y"), **common)
    yield Marginals(input_knots=knots[1:], target_knots=knots[0], **common)
    yield NoisyGram(target_weight=size(), **clipped())
    for loss in ("huber", "logistic"):
        terms = {"weights": matrix(4, n_targets), "mixing": matrix(4, 4), "delta": size(), "reach": size()}
        yield NoisyGradient(loss=loss, **terms, **clipped())
    if job.task.kind == "classify":
        knots = np.sort(matrix(1 if n_targets == 2 else n_targets, 5), axis=1)
        for calibration in (None, matrix(2, n_targets)):
            yield NoisyScores(knots=knots, calibration=calibration, **projected(n_targets))
    elif job.task.kind == "hazard":
        yield NoisyDefaults(firsts=(0, 1), repeats=(size(), size()), most_rows=size(), **projected(2))
        yield NoisyDefaulters(rate=float(rng.choice([0, 0.01, 1])), clip=size(), **projected(4))
        yield NoisyRanking(
            knots=np.sort(rng.random((1, 5))), repeats=size(), most_rows=size(), **projected(1)
        )
    else:
        yield RelativeGain(**projected(n_targets))
        yield NoisyErrors(caps=(size(), size()), **projected(n_targets))


def any_neighbour(job, table, rng):
    """One entity, or the rows at one time: removed, added, or replaced by any number of any rows."""
    n_rows = int(rng.choice([0, 1, 3, 40, 40, MAX_UNIT_ROWS + 50]))
    values = np.where(rng.random((3, n_rows)) < rng.random(), rng.choice(ODD_VALUES, (3, n_rows)), -3.0)
    if job.task.kind == "classify":
        values[2] = rng.choice([0, 1, 1, 2, np.nan])
    rows = pl.DataFrame(dict(zip("aby", values, strict=True)) | {"test": rng.random(n_rows) < rng.random()})
    if job.task.kind == "hazard":
        rows = rows.with_columns(y=rng.choice([0, 0, 1, np.nan], n_rows))
    if job.data.entity:
        old = int(rng.choice(table["id"]))
        new = int(rng.choice([old, old, -5]))
        rows = rows.with_columns(
            id=pl.lit(new, pl.Int64), t=rng.integers(-(reach := rng.choice([8, 2**40])), reach, n_rows)
        )
        kept = table.filter(pl.col("id") != old)
    else:
        strange = [date(1, 1, 1), date(9999, 12, 31), date(1900, 1, 6), datetime(1900, 1, 3, 12)]
        time = table["t"][int(rng.integers(len(table)))] if rng.random() < 0.7 else rng.choice(strange)
        rows = rows.with_columns(t=pl.lit(time))
        kept = table.with_columns(pl.col("t").cast(rows["t"].dtype)).filter(pl.col("t") != time)
    return pl.concat([kept, rows.select(table.columns)]).sample(fraction=1, shuffle=True, seed=0)


def workspace_of(job, table, cache_bytes, **more):
    return Workspace(
        job, table, FileSettings(), Path(), "run", min_records=10**6, cache_bytes=cache_bytes, **more
    )


def distance(job, query, workspaces):
    before, after = (flatten(each.answer(query), query.shapes(job)) for each in workspaces)
    return np.linalg.norm(after - before) / query.sensitivity


def cost_of(job, query, workspaces):
    moves = [distance(job, query, workspaces)]
    if not isinstance(query, Spacing):
        moves.append(distance(job, query.model_copy(update={"held_out": True}), workspaces))
    # Disjoint parts are charged once between them, even for a unit that changes sides.
    return np.linalg.norm(moves) if parts_are_disjoint(job) else max(moves)


def test_every_noisy_query_is_tried_here():
    asked = {kind for kind in get_args(get_args(AnyQuery)[0]) if issubclass(kind, NoisyStatistic)}
    rng = np.random.default_rng(0)
    assert asked == {type(query) for task in TASKS for query in any_queries(private_job(task), rng)}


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
            cost = cost_of(job, query, workspaces)
            assert cost <= 1 + 1e-9, (query.kind, trial)
            largest = max(largest, cost)
    assert largest > (0.5 if trials > 5 else 0.1)


@pytest.mark.parametrize("flagged", [False, True])
@pytest.mark.parametrize("task", ["classify", "regress"])
def test_all_of_a_customers_accounts_are_one_unit(task, flagged):
    job, rng = private_job(task, True, flagged), np.random.default_rng(1)
    table = table_for(job, 700, length=7).with_columns(owner=(pl.col("id") % 5).cast(pl.String))
    # The customer has twenty accounts, and now also a row in the middle of another customer's.
    is_theirs = pl.col("owner") == "0"
    changed = table.with_columns(
        a=pl.when(is_theirs).then(-pl.col("a")).otherwise("a"),
        y=pl.when(is_theirs).then(1).otherwise("y"),
        test=pl.col("test") ^ is_theirs,
    )
    changed = pl.concat([changed, changed.filter(id=1, t=3).with_columns(owner=pl.lit("0"))])

    def largest(**more):
        pairs = [
            [workspace_of(job, each, 0, **more) for each in (table, other)]
            for other in (changed, table.filter(~is_theirs))
        ]
        return max(
            cost_of(job, query, pair) for pair in pairs for _ in range(3) for query in any_queries(job, rng)
        )

    assert 0.3 < largest(customer="owner") <= 1 + 1e-9 < 2 < largest()


@pytest.mark.parametrize("task", ["classify", "regress"])
@pytest.mark.parametrize("width", [3, 40])
def test_matrices_that_cancel_leave_other_units_rounded_as_they_were(task, width):
    """Each product here is nothing but rounding, blown up. BLAS would round a row by its place."""
    job, rng = private_job(task, entities=True, validation={"holdout": 0}), np.random.default_rng(0)
    table = table_for(job, 6000, length=3).with_columns(b=pl.col("a"))
    features = Features.of(job.task.features(UNSCALED, ReservoirSettings(size=30)))
    projection = rng.normal(size=(features.width(job), width))
    projection[1], projection[2] = 0.9e9, -0.9e9
    projection[:, -1] = projection[:, 0]
    weights, mixing = (
        1e-9 * rng.normal(size=(width, job.task.n_targets)),
        1e-9 * rng.normal(size=(width, width)),
    )
    for matrix in (weights, mixing):
        matrix[0] = 0.9e9 * rng.random(matrix.shape[1])
        matrix[-1] = -matrix[0]
    terms = {"share": 1, "features": features, "projection": projection, "clip": 1e-9, "probe": 0}
    queries = [
        NoisyGradient(weights=weights, mixing=mixing, loss="huber", **terms),
        NoisyGram(target_weight=1, **terms),
    ]
    for removed in (0, 1, 1000):
        workspaces = [workspace_of(job, each, 0) for each in (table, table.filter(pl.col("id") != removed))]
        # One unit fewer moves a sum by that unit's own vector, of norm at most 1.
        for query in queries:
            assert 0 < distance(job, query, workspaces) * query.sensitivity <= 1 + 1e-6


def test_a_gradient_can_reach_its_sensitivity():
    job = private_job("classify", validation={"holdout": 0})
    table = table_for(job, 50)
    flipped = table.with_columns(y=pl.when(pl.col("id") == 0).then(1 - pl.col("y")).otherwise("y"))
    features = Features.of(job.task.features(UNSCALED, ReservoirSettings(size=4)))
    query = NoisyGradient(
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
    knots = np.tile(np.linspace(-2, 2, 5), (len(job.input_names), 1))
    query = Marginals(share=1, input_knots=knots, target_knots=knots[0])
    assert distance(job, query, [workspace_of(job, each, 0) for each in (table, huge)]) <= 1


@pytest.mark.parametrize("column", ["y", "t", "test"])
@pytest.mark.parametrize(
    ("task", "entities"), [(task, entities) for task, entities, flagged in JOBS if flagged]
)
def test_every_row_is_worked_on_whichever_of_them_count(task, entities, column):
    """Or a hub could make one record the only one with a target, a time or a mark, and time the answer."""
    job = private_job(task, entities, flagged=True)
    table = table_for(job, 200).with_columns(test=1)
    for n_kept in (0, 5, 200):
        kept = table.with_columns(pl.when(pl.int_range(200) < n_kept).then(column))
        workspace = workspace_of(job, kept, 0)
        for query in list(any_queries(job, np.random.default_rng(0)))[1:]:
            units = workspace.units(query.blocks)
            assert units.panel.n_rows == 200
            chunks = query.model_copy(update={"held_out": True}).chunks(units)
            n_examples = len(units.examples.targets) if isinstance(query, Projected) else 200
            assert sum(len(chunk.features) for chunk in chunks) == n_examples


@pytest.mark.parametrize(
    ("task", "entities"), [(task, entities) for task, entities, flagged in JOBS if flagged]
)
def test_rows_with_no_time_add_nothing_to_an_answer(task, entities):
    job = private_job(task, entities)
    table = table_for(job, 200)
    undated = pl.concat([table, table[:50].with_columns(t=None)])
    for query in any_queries(job, np.random.default_rng(0)):
        assert cost_of(job, query, [workspace_of(job, each, 0) for each in (table, undated)]) < 1e-9


def test_few_features_of_many_prepared_columns_do_not_make_a_site_hold_them_all(monkeypatch):
    data = {"entity": "id", "time": "t", "categories": {"a": list(range(1999))}, "target": "y"}
    job, sizes, piece = private_job("classify", data=data, privacy={"ranges": {}}), [], Units.piece
    monkeypatch.setattr(
        Units, "piece", lambda *given: (made := piece(*given), sizes.append(made.rows.inputs.size))[0]
    )
    features = Features.of(Length(job.unscaled(), "both", 5.0))
    query = NoisyGram(
        share=1, features=features, projection=np.ones((15, 1)), clip=1, probe=0, target_weight=1
    )
    workspace_of(job, table_for(job, 15_000), 0).answer(query)
    assert max(sizes) < sum(sizes) / 3


@pytest.mark.parametrize(
    ("task", "tables", "agreed"),
    [
        ("hazard", {"validation": {"from": 4}}, {"data": {"period": "week"}}),
        ("level", {}, {"data": {"period": "day"}, "task": {"season": 7, "scale": "own", "clip": 1e-300}}),
    ],
)
def test_nor_does_one_under_a_split_in_time_or_keys_that_the_hub_fills_in(task, tables, agreed):
    written, rng = private_job(task, **tables), np.random.default_rng(0)
    job, table = agreeing(written, agreed), table_for(written, 280, length=7)
    assert parts_are_disjoint(job) == parts_are_disjoint(written) == (not tables)
    for _ in range(8):
        workspaces = [workspace_of(written, each, 0) for each in (table, any_neighbour(job, table, rng))]
        for query in any_queries(job, rng):
            assert cost_of(job, query.model_copy(update={"agreed": agreed}), workspaces) <= 1 + 1e-9
