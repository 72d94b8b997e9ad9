"""The reservoir: fixed weights, and everything that can be computed from a panel of inputs with them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from esnfed_core import checks
from esnfed_core.arrays import Arrays, Floats, Integers
from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_core.reservoir.layout import arrange
from esnfed_core.reservoir.weights import Layer, assemble, validated

if TYPE_CHECKING:
    from esnfed_core.reservoir.sweep import Sweep

POOLS = ("mean", "last", "both")


def warm_up() -> None:
    """Compiles all that a job uses, or loads it from the cache. Other processes then start at once."""
    import_module("esnfed_core.reservoir.sweep")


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
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        try:
            return cls(load_file(path))
        except (OSError, SafetensorError, TypeError, EsnfedError) as error:
            raise EsnfedError(f"Cannot read a saved reservoir from {path}: {error}") from None

    def save(self, path: str | Path) -> None:
        from safetensors.numpy import save

        write_atomically({Path(path): save(self._arrays)})

    def harvest(
        self, inputs: ArrayLike, offsets: ArrayLike | None = None, states: ArrayLike | None = None
    ) -> tuple[Floats, Floats]:
        """Z, with a row for each row of inputs, and the end states."""
        from esnfed_core.reservoir.kernel import KEEP

        sweep = self._sweep(inputs, offsets, states)
        features = np.empty((len(sweep.inputs), self.n_features))
        sweep.end_states = ends = np.empty((sweep.entities.max(initial=-1) + 1, self.size))
        sweep.over(lambda batches: sweep.fill(batches, features, KEEP))
        return features, ends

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
        values, labels = checks.numbers("targets", targets), np.asarray(groups)
        values = values[:, None] if values.ndim == 1 else values
        width = self.n_features + values.shape[1]

        def add(batches: list[Integers]) -> Floats:
            total = np.zeros((n_groups, width, width))
            for rows, block in sweep.blocks(batches):
                joined, owners = np.hstack([block, values[rows]]), labels[rows]
                for group in np.unique(owners[owners >= 0]):
                    part = joined[owners == group]
                    total[group] += part.T @ part
            return total

        return sweep.over(add, 1)[0]

    def read_out(
        self,
        inputs: ArrayLike,
        offsets: ArrayLike | None,
        weights: ArrayLike,
        states: ArrayLike | None = None,
    ) -> tuple[Floats, Floats]:
        """Z·weights without storing Z, and the end states."""
        matrix = checks.table("weights", weights, rows=self.n_features)
        sweep = self._sweep(inputs, offsets, states)
        outputs = np.empty((len(sweep.inputs), matrix.shape[1]))
        sweep.end_states = ends = np.empty((sweep.entities.max(initial=-1) + 1, self.size))

        def multiply(batches: list[Integers]) -> None:
            for rows, block in sweep.blocks(batches):
                outputs[rows] = block @ matrix

        sweep.over(multiply)
        return outputs, ends

    def pooled(self, inputs: ArrayLike, offsets: ArrayLike | None, pool: str) -> Floats:
        """A row per entity: its "last" z, its "mean" z, or "both", in that order and with one bias."""
        checks.one_of("pool", pool, POOLS)
        if pool == "both":
            return np.hstack(
                [self.pooled(inputs, offsets, "last"), self.pooled(inputs, offsets, "mean")[:, 1:]]
            )
        series, bounds, _ = self._panel(inputs, offsets, None)
        out = np.zeros((len(bounds) - 1, self.n_features))
        for rows, block in self.blocks(series, bounds):
            owners = np.searchsorted(bounds, rows, "right") - 1
            if pool == "mean":
                np.add.at(out, owners, block / np.diff(bounds)[owners, None])
            else:
                last = rows + 1 == bounds[owners + 1]
                out[owners[last]] = block[last]
        return out

    @cached_property
    def _layout(self) -> tuple[Any, ...]:
        return tuple(arrange(self._arrays))

    def _panel(
        self, inputs: ArrayLike, offsets: ArrayLike | None, states: ArrayLike | None
    ) -> tuple[Floats, Integers, Floats | None]:
        series = checks.finite("inputs", inputs)
        if series.ndim != 2 or series.shape[1] != self.n_inputs:
            raise EsnfedError(
                f"inputs must have shape (rows, {self.n_inputs}), but has shape {series.shape}."
            )
        bounds = np.asarray([0, len(series)] if offsets is None else offsets)
        if (
            bounds.ndim != 1
            or bounds.dtype.kind not in "iu"
            or not len(bounds)
            or (bounds[0], bounds[-1]) != (0, len(series))
            or (len(bounds) > 2 and (bounds[1:] < bounds[:-1]).any())
        ):
            raise EsnfedError(f"offsets must be whole numbers that rise from 0 to the {len(series)} rows.")
        starts = None if states is None else checks.shaped("states", states, (len(bounds) - 1, self.size))
        return series, bounds.astype(np.int64, copy=False), starts

    def _sweep(self, inputs: ArrayLike, offsets: ArrayLike | None, states: ArrayLike | None) -> "Sweep":
        from esnfed_core.reservoir.sweep import Sweep

        series, bounds, starts = self._panel(inputs, offsets, states)
        return Sweep(self._layout, self.size, series, (bounds[:-1], np.diff(bounds)), starts)
