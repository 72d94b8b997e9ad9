"""Series as one-step forecasting tasks, and ways to share a task out."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from esnfed_core.arrays import Floats, Integers
from esnfed_core.checks import one_of
from esnfed_core.errors import EsnfedError
from esnfed_core.tables.settings import Hints

Pair: TypeAlias = tuple[Floats, Floats]
Predict: TypeAlias = Literal["next", "change"]


class SequenceDataset(NamedTuple):
    """Labelled (steps, n_features) sequences. A group is who produced one: a speaker or a subject."""

    X_train: Sequence[Floats] | Floats
    y_train: Integers
    groups_train: Integers
    X_test: Sequence[Floats] | Floats
    y_test: Integers
    groups_test: Integers
    n_classes: int
    n_features: int


def from_array(series: ArrayLike, *, predict: Predict = "next", normalize: bool = True) -> Pair:
    """Each value and the next, or each change and the next, as two columns. NaN marks a gap to skip."""
    values = np.asarray(series, dtype=np.float64)
    if values.ndim == 0 or values.size != len(values):
        raise EsnfedError(f"series must be one column of values, but has shape {values.shape}.")
    if np.isinf(values).any():
        raise EsnfedError(f"series is infinite at position {np.isinf(values).argmax()}. Correct that value.")
    return next_step_task(values[~np.isnan(values)].reshape(-1, 1), 0, predict, normalize)


def load_csv(
    path: str | Path,
    column: str | int | None = None,
    *,
    predict: Predict = "next",
    normalize: bool = True,
    **hints: Any,
) -> Pair:
    """A column of a file, by name or position, in time order. By default, the last that holds numbers.

    `hints` are those of a job: `day_first`, `decimal` and `sheet`.
    """
    from esnfed_core.tables.drafting import read_series

    series = read_series(Path(path), column, Hints.parse(hints, "load_csv"))
    return from_array(series.target, predict=predict, normalize=normalize)


def next_step_task(values: Floats, target: int, predict: Predict, normalize: bool) -> Pair:
    """Each row of `values`, and column `target` of the next row."""
    needed = 2 if one_of("predict", predict, ("next", "change")) == "next" else 3
    if len(values) < needed:
        raise EsnfedError(f"The series needs at least {needed} values, but has {len(values)}.")
    if normalize:
        spread = values.std(axis=0)
        values = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
    if predict == "change":
        values = np.diff(values, axis=0)
    return values[:-1].copy(), values[1:, [target]]


def split(u: Floats, y: Floats, train_frac: float = 0.7) -> tuple[Floats, Floats, Floats, Floats]:
    """u_train, y_train, u_test, y_test, with the test rows last."""
    _require_same_length(u=len(u), y=len(y))
    cut = int(len(u) * train_frac) if 0 < train_frac < 1 else 0
    if cut == 0:
        raise EsnfedError(
            f"train_frac must leave some of the {len(u)} rows on each side, but is {train_frac}."
        )
    return u[:cut], y[:cut], u[cut:], y[cut:]


def partition_iid(u: Floats, y: Floats, n_clients: int, rng: object = None) -> list[Pair]:
    """Consecutive blocks of nearly equal length. Nothing is random: `rng` is there for esnfed's callers."""
    _require_same_length(u=len(u), y=len(y))
    if not 1 <= n_clients <= len(u):
        raise EsnfedError(f"n_clients must be from 1 to the {len(u)} rows, but is {n_clients}.")
    bounds = np.arange(n_clients + 1) * len(u) // n_clients
    return [(u[start:stop], y[start:stop]) for start, stop in pairwise(bounds)]


def group_clients(
    X: Sequence[Floats] | Floats, y: ArrayLike, groups: ArrayLike
) -> list[tuple[list[Floats], Integers]]:
    """The sequences and labels of each group, in the groups' sorted order."""
    labels, owners = np.asarray(y), np.asarray(groups)
    _require_same_length(X=len(X), y=len(labels), groups=len(owners))
    members = (np.flatnonzero(owners == group) for group in np.unique(owners))
    return [([X[row] for row in rows.tolist()], labels[rows]) for rows in members]


def _require_same_length(**lengths: int) -> None:
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise EsnfedError(f"The lengths must be equal, but {found}.")
