"""A scorecard with a reservoir beside it, which adds memory and the interplay of inputs.

    z[t] = [1; ramps(u[t]); x[t]]

Each history starts at the fixed point of its first row, x = f(W_in·[b; u[0]] + W·x), as if the entity had
always been so. From rest, an unchanged borrower's score would drift with the number of its rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Arrays, Flags, Floats
from esnfed_core.errors import Refusal
from esnfed_core.features.base import Column, FeatureMap, Rows
from esnfed_core.features.scorecard import Scorecard
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir import Reservoir, product_of
from esnfed_core.reservoir.settings import ReservoirSettings

# Chosen by validation on the embedded credit cards and on US companies' accounts up to 2011.
RESERVOIR_DEFAULTS = {
    "size": 100,
    "spectral_radius": 0.3,
    "leaking_rate": 0.5,
    "input_scaling": 1.0,
    "bias_scaling": 1.0,
    "inputs_per_node": 2,
}
# How often nodes hear an input's changes, all together, for each time that they hear the input.
_ATTENTION_TO_CHANGES = 0.5
_ATTENTION_TO_FLAGS = 0.2
_MOST_STEPS_TO_SETTLE, _SETTLED = 64, 1e-6
_ROUGH_STEPS = 2


@dataclass(frozen=True, eq=False)
class ScorecardEchoState(FeatureMap):
    scorecard: Scorecard
    reservoir: Reservoir  # it hears the first columns of U

    prefix: ClassVar[str] = "nodes"

    def __post_init__(self) -> None:
        if self.reservoir.n_inputs > self.scaling.width:
            raise Refusal("The reservoir does not have the job's number of inputs.")

    @classmethod
    def of(
        cls, scaling: Scaling, pool: str | None, settings: ReservoirSettings, unheard: tuple[int, ...] = ()
    ) -> Self:
        """A reservoir from a file hears the numbers' levels alone."""
        n_inputs = scaling.n_numbers if settings.file else scaling.width
        return cls(
            scaling, pool, Scorecard.of(scaling, pool), settings.build(n_inputs, _attention(scaling, unheard))
        )

    @classmethod
    def from_arrays(cls, scaling: Scaling, pool: str | None, arrays: Arrays) -> Self:
        reservoir = Reservoir.from_arrays(stored.within(cls.prefix, arrays))
        return cls(scaling, pool, Scorecard.from_arrays(scaling, pool, arrays), reservoir)

    def to_arrays(self) -> Arrays:
        return self.scorecard.to_arrays() | stored.nested(self.prefix, self.reservoir.to_arrays())

    def row_columns(self) -> list[Column]:
        return self.scorecard.row_columns() + [Column("node")] * self.reservoir.size

    def without_nodes(self) -> Scorecard:
        return self.scorecard

    @property
    def reservoirs(self) -> list[Reservoir]:
        return [self.reservoir]

    def sweep(self, rows: Rows) -> Floats:
        if self.pool is None:
            return self.picked(rows, slice(None))
        heard, size = self._heard(rows), self.reservoir.size
        ramps = self.scorecard.sweep(rows)
        nodes = self.reservoir.pooled(heard, rows.offsets, self.pool, states=self._starts(heard, rows))
        parts = [ramps, nodes[:, -size:]]
        if self.pool == "both":
            half, end = 1 + len(self.scorecard.of_columns), self.reservoir.n_features
            parts[:1] = ramps[:, :half], nodes[:, end - size : end], ramps[:, half:]
        return np.hstack(parts)

    def picked(self, rows: Rows, wanted: Flags | slice) -> Floats:
        if self.pool is not None:
            return super().picked(rows, wanted)
        heard, size = self._heard(rows), self.reservoir.size
        nodes = self.reservoir.harvest(heard, rows.offsets, self._starts(heard, rows))[0]
        features = self.scorecard.ramped(rows.inputs[wanted], size)
        features[:, -size:] = nodes[wanted, -size:]
        return features

    def product(self, rows: Rows, weights: Floats, keep_states: bool = False) -> tuple[Floats, Floats | None]:
        if self.pool is not None:
            return super().product(rows, weights)
        scores, states = self._of_nodes(rows, weights, _MOST_STEPS_TO_SETTLE, keep_states)
        scores += self.scorecard.product(rows, weights[: -self.reservoir.size])[0]
        return scores, states

    def node_product(self, rows: Rows, weights: Floats) -> Floats:
        return self._of_nodes(rows, weights, _ROUGH_STEPS, keep_states=False)[0]

    def _of_nodes(
        self, rows: Rows, weights: Floats, most_steps: int, keep_states: bool
    ) -> tuple[Floats, Floats | None]:
        reservoir, heard = self.reservoir, self._heard(rows)
        starts, n_plain = self._starts(heard, rows, most_steps), reservoir.n_features - reservoir.size
        on_nodes = weights[self.is_node]
        own = np.vstack([np.zeros((n_plain, weights.shape[1])), on_nodes[: reservoir.size]])
        if self.pool is None:
            return reservoir.read_out(heard, rows.offsets, own, starts, keep_states=keep_states)
        if self.pool == "both":
            own = np.vstack([own, np.pad(on_nodes[reservoir.size :], ((n_plain - 1, 0), (0, 0)))])
        return product_of(reservoir.pooled(heard, rows.offsets, self.pool, states=starts), own), None

    def _heard(self, rows: Rows) -> Floats:
        return np.ascontiguousarray(rows.inputs[:, : self.reservoir.n_inputs])

    def _starts(self, heard: Floats, rows: Rows, most_steps: int = _MOST_STEPS_TO_SETTLE) -> Floats:
        """A state of zeros is that of an entity with no earlier rows."""
        starts = (
            np.zeros((len(rows.offsets) - 1, self.reservoir.size))
            if rows.states is None
            else rows.states.copy()
        )
        new = np.flatnonzero(starts[:, 0] == 0)
        new = new[~starts[new].any(axis=1)]
        if len(new):
            unleaky, steps = self._settling
            steps = min(steps, most_steps)
            repeated = heard[np.repeat(rows.offsets[new], steps)]
            starts[new] = unleaky.end_states(repeated, np.arange(len(new) + 1) * steps)
        return starts

    @cached_property
    def _settling(self) -> tuple[Reservoir, int]:
        """Leaks only slow the way to a fixed point. The steps depend on the weights, never on the rows."""
        arrays = self.reservoir.to_arrays()
        size, first = self.reservoir.size, 1 + self.reservoir.n_inputs
        owners = np.repeat(np.arange(size), np.diff(arrays["row_starts"]))
        echo, steps = np.append(np.zeros(first), np.cos(np.arange(size))), 1
        while steps < _MOST_STEPS_TO_SETTLE and _SETTLED < np.abs(echo).max() < 1 / _SETTLED:
            echo[first:] = np.bincount(owners, arrays["values"] * echo[arrays["columns"]], size)
            steps += 1
        if np.abs(echo).max() > _SETTLED:
            return self.reservoir, _MOST_STEPS_TO_SETTLE
        return Reservoir.from_arrays(arrays | {"leaks": np.ones(size)}), steps


def _attention(scaling: Scaling, unheard: tuple[int, ...]) -> Floats:
    """The chance, up to a factor, that a node hears each column."""
    n_lags = len(scaling.changes.distinct_lags) if scaling.changes else 1
    shares = {"input": 1, "change": _ATTENTION_TO_CHANGES / n_lags, "missing": _ATTENTION_TO_FLAGS}
    attention = np.array([shares.get(column.role, 0) for column in scaling.columns], np.float64)
    levels = slice(scaling.n_numbers, scaling.n_numbers + scaling.n_levels.sum())
    attention[levels] = 1 / np.repeat(scaling.n_levels, scaling.n_levels)
    attention[[column.source in unheard for column in scaling.columns]] = 0
    return attention
