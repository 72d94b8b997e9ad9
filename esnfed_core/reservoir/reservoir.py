"""The reservoir: fixed weights, and everything that can be computed from a panel of inputs with them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from esnfed_core import checks
from esnfed_core.arrays import Arrays, Floats, Integers
from esnfed_core.errors import EsnfedError
from esnfed_core.files import read_file, write_atomically
from esnfed_core.reservoir.layout import arrange
from esnfed_core.reservoir.weights import VERSION, Layer, assemble, validated

if TYPE_CHECKING:
    from esnfed_core.reservoir.sweep import Sweep

POOLS = ("mean", "last", "both")
# Histories shorter than this are never cut. A panel fills its lanes with entities, so cutting pays later.
_SHORTEST_CUT_ALONE, _SHORTEST_CUT_IN_PANEL = 1024, 8192


def warm_up() -> None:
    """Compiles the kernels that every job uses, or loads them from the cache, for other processes too."""
    _passes()


def grams_of(features: ArrayLike, targets: ArrayLike, groups: ArrayLike, n_groups: int) -> Floats:
    """What Reservoir.grams gives, for features that are already at hand."""
    matrix = checks.numbers("features", features)
    if matrix.ndim != 2:
        raise EsnfedError(f"features must have shape (rows, features), but has shape {matrix.shape}.")
    grams: Floats = _passes().stored_grams(
        matrix, *_labelled(len(matrix), targets, groups, n_groups), n_groups
    )
    return grams


def product_of(features: ArrayLike, weights: ArrayLike) -> Floats:
    """features·weights, row by row. BLAS rounds a row by its place, and its idle threads slow a harvest."""
    matrix = checks.numbers("features", features)
    product: Floats = _passes().stored_product(
        matrix, checks.table("weights", weights, rows=matrix.shape[-1])
    )
    return product


class Reservoir:
    """Layers of leaky nodes, with features z = [bias; u; x of every layer]. Immutable and safe to share.

    A panel is `inputs`, its entities one after another in time order, and `offsets`, where each begins and
    the last ends. `states` has a row per entity to start from; None means zeros.
    """

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = validated(arrays)
        self.n_inputs = int(self._arrays["n_inputs"][0])
        self.size = len(self._arrays["leaks"])
        self.n_features = 1 + self.n_inputs + self.size
        self.n_weights = len(self._arrays["values"])
        self.bias = float(self._arrays["bias"][0])

    @classmethod
    def from_layers(cls, layers: Sequence[Layer], bias: float = 1.0) -> Self:
        return cls(assemble(layers, bias))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """The arrays may come from anyone."""
        return cls(arrays)

    def to_arrays(self) -> Arrays:
        return dict(self._arrays)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        from esnfed_core import stored

        return cls(stored.unpack(read_file(path), "reservoir", VERSION, str(path))[1])

    def save(self, path: str | Path) -> None:
        from esnfed_core import stored

        write_atomically({Path(path): stored.pack("reservoir", VERSION, {}, self._arrays)})

    def harvest(
        self,
        inputs: ArrayLike,
        offsets: ArrayLike | None = None,
        states: ArrayLike | None = None,
        dtype: DTypeLike = np.float64,
    ) -> tuple[Floats, Floats]:
        """Z, a row for each row of inputs, and the end states. Z is computed in float64, then rounded."""
        result = self._short(inputs, offsets, states) if dtype is np.float64 else None
        return result or _passes().harvest(self._sweep(inputs, offsets, states), dtype)

    def blocks(
        self, inputs: ArrayLike, offsets: ArrayLike | None = None, states: ArrayLike | None = None
    ) -> Iterator[tuple[Integers, Floats]]:
        """Row numbers and their rows of Z, a few megabytes at a time, in no particular order."""
        sweep = self._sweep(inputs, offsets, states)
        sweep.settle()
        return sweep.blocks(sweep.batches(), reuse=False)

    def grams(
        self,
        inputs: ArrayLike,
        offsets: ArrayLike | None,
        targets: ArrayLike,
        groups: ArrayLike,
        n_groups: int,
        states: ArrayLike | None = None,
    ) -> Floats:
        """MᵀM for each group's rows of M = [Z, targets]. Rows of group −1 are left out."""
        sweep = self._sweep(inputs, offsets, states)
        grams: Floats = _passes().grams(
            sweep, *_labelled(len(sweep.inputs), targets, groups, n_groups), n_groups
        )
        return grams

    def read_out(
        self,
        inputs: ArrayLike,
        offsets: ArrayLike | None,
        weights: ArrayLike,
        states: ArrayLike | None = None,
        *,
        keep_states: bool = True,
    ) -> tuple[Floats, Floats]:
        """Z·weights without storing Z, and the end states, which have no rows unless they are kept."""
        matrix = checks.table("weights", weights, rows=self.n_features)
        if short := self._short(inputs, offsets, states):
            return _passes().stored_product(short[0], matrix), short[1][: int(keep_states)]
        result: tuple[Floats, Floats] = _passes().read_out(
            self._sweep(inputs, offsets, states), matrix, keep_states
        )
        return result

    def end_states(self, inputs: ArrayLike, offsets: ArrayLike | None) -> Floats:
        """Where each entity's rows lead from rest."""
        sweep = self._sweep(inputs, offsets, None)
        ends = np.empty((sweep.n_entities, self.size))
        sweep.over(sweep.fill, ends)
        return ends

    def pooled(
        self,
        inputs: ArrayLike,
        offsets: ArrayLike | None,
        pool: str,
        washout: int = 0,
        states: ArrayLike | None = None,
    ) -> Floats:
        """A row per entity: its "last" z, its "mean" z after the washout, or "both", with one bias."""
        checks.one_of("pool", pool, POOLS)
        series, bounds = self._panel(inputs, offsets)
        firsts, lengths = bounds[:-1], np.diff(bounds)
        if len(lengths) and lengths.min() <= checks.whole("washout", washout, 0):
            raise EsnfedError(
                f"Sequence {lengths.argmin()} has {lengths.min()} steps, so none is left after "
                f"washout={washout}. Drop it or lower the washout."
            )
        starts = None if states is None else checks.shaped("states", states, (len(lengths), self.size))
        if washout:
            sweep = self._spans(series, firsts, np.full_like(lengths, washout), starts)
            starts = np.empty((len(lengths), self.size))
            sweep.over(sweep.fill, starts)
        sweep = self._spans(series, firsts + washout, lengths - washout, starts)
        out = np.empty((len(lengths), 2 * self.n_features - 1 if pool == "both" else self.n_features))
        if pool == "mean":
            _passes().means(sweep, out, None)
            return out
        ends = out[:, 1 + self.n_inputs : self.n_features]
        if pool == "both":
            _passes().means(sweep, out[:, self.n_features :], ends)
        else:
            sweep.over(sweep.fill, ends)
        out[:, 0], out[:, 1 : 1 + self.n_inputs] = self.bias, series[bounds[1:] - 1]
        return out

    def generate(self, z: ArrayLike, weights: ArrayLike, steps: int) -> Floats:
        """The outputs from features z on, each one fed back as the next input."""
        from esnfed_core.reservoir.closed_loop import generate

        matrix = checks.shaped("weights", weights, (self.n_features, self.n_inputs))
        start = checks.shaped("z", z, (self.n_features,))
        return generate(self._layout, start, matrix, checks.whole("steps", steps, 1))

    def advance(self, series: Floats, state: Floats) -> Floats | None:
        """Z of one short series, at the least cost per call. `state`, of shape (1, size), moves to the end.

        None means that the series is long or that something is amiss: `harvest` deals with both.
        """
        steps, columns = series.shape
        if steps >= _SHORTEST_CUT_ALONE or columns != self.n_inputs or state.shape != (1, self.size):
            return None
        features = np.empty((steps, self.n_features))
        return features if _passes().advance_one(self._layout, series, state, features) else None

    @cached_property
    def _layout(self) -> tuple[Any, ...]:
        return tuple(arrange(self._arrays))

    def _short(
        self, inputs: ArrayLike, offsets: ArrayLike | None, states: ArrayLike | None
    ) -> tuple[Floats, Floats] | None:
        series = checks.numbers("inputs", inputs)
        if series.ndim != 2 or not (offsets is None or np.array_equal(offsets, (0, len(series)))):
            return None
        ends = (
            np.zeros((1, self.size))
            if states is None
            else checks.shaped("states", states, (1, self.size)).copy()
        )
        features = self.advance(series, ends)
        return None if features is None else (features, ends)

    def _panel(self, inputs: ArrayLike, offsets: ArrayLike | None) -> tuple[Floats, Integers]:
        series = checks.finite("inputs", inputs)
        if series.shape[1:] != (self.n_inputs,):
            raise EsnfedError(
                f"inputs must have shape (rows, {self.n_inputs}), but has shape {series.shape}."
            )
        bounds = np.asarray([0, len(series)] if offsets is None else offsets)
        if (
            bounds.ndim != 1
            or bounds.dtype.kind not in "iu"
            or (*bounds[:1], *bounds[-1:]) != (0, len(series))
            or (bounds[1:] < bounds[:-1]).any()
        ):
            raise EsnfedError(f"offsets must be whole numbers that rise from 0 to the {len(series)} rows.")
        return series, bounds.astype(np.int64, copy=False)

    def _sweep(self, inputs: ArrayLike, offsets: ArrayLike | None, states: ArrayLike | None) -> "Sweep":
        series, bounds = self._panel(inputs, offsets)
        starts = None if states is None else checks.shaped("states", states, (len(bounds) - 1, self.size))
        return self._spans(series, bounds[:-1], np.diff(bounds), starts, alone=offsets is None)

    def _spans(
        self, series: Floats, firsts: Integers, lengths: Integers, states: Floats | None, alone: bool = False
    ) -> "Sweep":
        from esnfed_core.reservoir.sweep import Sweep

        shortest_cut = _SHORTEST_CUT_ALONE if alone else _SHORTEST_CUT_IN_PANEL
        return Sweep(self._layout, self.size, series, (firsts, lengths), states, shortest_cut)


@cache
def _passes() -> Any:
    """Importing it imports Numba and loads the compiled code, which a hub may never need."""
    from esnfed_core.reservoir import passes

    return passes


def _labelled(rows: int, targets: ArrayLike, groups: ArrayLike, n_groups: int) -> tuple[Floats, Integers]:
    values, labels = checks.numbers("targets", targets), np.asarray(groups)
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or len(values) != rows or labels.shape != (rows,):
        raise EsnfedError(
            f"targets and groups need {rows} rows, but have shapes {values.shape} and {labels.shape}."
        )
    checks.whole("n_groups", n_groups, 1)
    if labels.dtype.kind not in "iu" or (
        rows and not -1 <= int(labels.min()) <= int(labels.max()) < n_groups
    ):
        raise EsnfedError(f"groups must be whole numbers from -1 to {n_groups - 1}.")
    return values, np.require(labels, np.int64, ["C", "A"])
