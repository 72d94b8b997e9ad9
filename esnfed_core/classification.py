"""One label per sequence, from a ridge readout of its pooled features."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from esnfed_core import checks
from esnfed_core.arrays import Floats, Integers
from esnfed_core.errors import EsnfedError
from esnfed_core.networks.base import Network
from esnfed_core.readout import ridge_statistics, solve_readout
from esnfed_core.reservoir.layout import edges
from esnfed_core.reservoir.reservoir import POOLS


def reservoir_features(
    esn: Network, sequences: Iterable[ArrayLike], pool: str = "mean", washout: int = 0
) -> Floats:
    """A row per sequence: its "mean" z after the washout, its "last" z, or "both". Lengths may differ."""
    inputs, offsets = _joined(sequences, esn.n_inputs)
    if esn.is_compiled:
        return esn.to_reservoir().pooled(inputs, offsets, pool, washout)
    checks.one_of("pool", pool, POOLS)
    checks.whole("washout", washout, 0, np.diff(offsets).min() - 1)
    rows = []
    for sequence in np.split(inputs, offsets[1:-1]):
        features = esn.harvest(sequence)[washout:].astype(np.float64)
        last, mean = features[-1], features.mean(axis=0)
        rows.append({"last": last.copy(), "mean": mean, "both": np.concatenate([last, mean[1:]])}[pool])
    return np.array(rows)


def one_hot(labels: ArrayLike, n_classes: int) -> Floats:
    classes = np.arange(checks.whole("n_classes", n_classes, 1))
    given = checks.table("labels", labels, 1)
    hot: Floats = (given == classes).astype(np.float64)
    if not hot.any(axis=1).all():
        stray = given[hot.any(axis=1).argmin(), 0]
        raise EsnfedError(f"labels must be whole numbers from 0 to {n_classes - 1}, but one is {stray:g}.")
    return hot


def class_statistics(
    esn: Network,
    sequences: Iterable[ArrayLike],
    labels: ArrayLike,
    n_classes: int,
    pool: str = "mean",
    washout: int = 0,
) -> tuple[Floats, Floats]:
    targets, features = one_hot(labels, n_classes), reservoir_features(esn, sequences, pool, washout)
    if len(targets) != len(features):
        raise EsnfedError(f"There are {len(targets)} labels for {len(features)} sequences. Give one each.")
    return ridge_statistics(features, targets)


def train_classifier(
    esn: Network,
    sequences: Iterable[ArrayLike],
    labels: ArrayLike,
    n_classes: int,
    pool: str = "mean",
    washout: int = 0,
) -> Floats:
    """W_out, with a column per class. The network is left as it was."""
    return solve_readout(*class_statistics(esn, sequences, labels, n_classes, pool, washout), esn.ridge)


def predict_labels(
    esn: Network, sequences: Iterable[ArrayLike], W_out: ArrayLike, pool: str = "mean", washout: int = 0
) -> Integers:
    labels: Integers = predict_proba(esn, sequences, W_out, pool, washout).argmax(axis=1)
    return labels


def predict_proba(
    esn: Network, sequences: Iterable[ArrayLike], W_out: ArrayLike, pool: str = "mean", washout: int = 0
) -> Floats:
    """The probabilities nearest to the scores, which least squares on one-hot labels already aims at."""
    features = reservoir_features(esn, sequences, pool, washout)
    scores = features @ checks.table("W_out", W_out, rows=features.shape[1])
    excess = (-np.sort(-scores).cumsum(axis=1) - 1) / np.arange(1, scores.shape[1] + 1)
    probabilities: Floats = np.maximum(scores - excess.max(axis=1, keepdims=True), 0)
    return probabilities


def accuracy(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    truth = checks.table("y_true", y_true, 1)
    return float(np.mean(truth == checks.table("y_pred", y_pred, 1, len(truth))))


def _joined(sequences: Iterable[ArrayLike], n_inputs: int) -> tuple[Floats, Integers]:
    parts: list[Any] = list(sequences)
    if not parts:
        raise EsnfedError("sequences is empty. Give at least one.")
    # Checking all at once is far quicker. Only if that fails is each one looked at, to name the fault.
    with suppress(ValueError):
        inputs = checks.table("sequences", np.concatenate(parts), n_inputs)
        return inputs, edges(np.fromiter(map(len, parts), np.int64, len(parts)))
    return _joined(
        [checks.table(f"Sequence {at}", part, n_inputs) for at, part in enumerate(parts)], n_inputs
    )
