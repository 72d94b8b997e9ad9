"""Features of long histories, from a linear reservoir of damped oscillators at many time scales.

    z[t] = λ·z[t−1] + u[t] − u[t−1]        λ = exp((−π/Q + 2πi) / P), for periods P from 2.5 rows up
    h[t] = Σ w·(Re z, Im z, u) − θ         over three oscillators, for each of many unlinked nodes

A node gives a history two features: the share of its rows with h > 0, and the root of h's mean height there.
Half of the nodes read the history backwards. Every oscillator starts from rest, so its ringing also tells
the nodes how far they are from that end. The constants were chosen on the sets that docs/results.md names.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Arrays, Floats, Integers
from esnfed_core.errors import Refusal
from esnfed_core.features.base import Column, FeatureMap, Rows
from esnfed_core.features.linear import Linear
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.preparation.validity import whole_numbers
from esnfed_core.reservoir import Reservoir
from esnfed_core.reservoir.weights import Layer

_N_PERIODS, _SHORTEST_PERIOD, _LONGEST_PERIOD = 16, 2.5, 1.5  # in rows, and in mean histories
_MOST_QUALITY = 4
_HEARD = 3  # oscillators for each node, which the kernel spells out
# The chances that a node hears periods that are far apart, that it hears levels, and that it mixes inputs.
_FAR_APART, _HEARS_LEVELS, _MIXES = 0.5, 0.8, 0.5
# It keeps the mean height of a node that is seldom above its threshold from being noise.
_LEAST_SHARE = 0.02
# A node's thresholds are uniform within this many of its mean heights above zero.
_THRESHOLD_REACH = 1.25
# A feature stops at this many spreads. This share of the mean spread is added to each.
_FARTHEST, _LEAST_SPREAD = 8, 0.2


@dataclass(frozen=True, eq=False)
class Oscillators(FeatureMap):
    channels: Integers  # the column of U that drives each oscillator
    decays: Floats  # each one's λ, as two numbers
    sources: Integers  # each node's oscillators
    weights: Floats
    thresholds: Floats
    center: Floats  # of the nodes' shares, and of their heights
    scale: Floats

    prefix: ClassVar[str] = "oscillators"
    least_penalty: ClassVar[float] = 1.0

    @classmethod
    def draw(cls, scaling: Scaling, pool: str | None, n_nodes: int, length: float, seed: int) -> Self:
        """For histories of about `length` rows. `with_thresholds` and `standardised` then fit it to them."""
        rng, shape = np.random.default_rng([seed, 2]), (n_nodes, _HEARD)
        columns = np.flatnonzero([each.role in ("input", "category", "missing") for each in scaling.columns])
        periods = np.geomspace(_SHORTEST_PERIOD, _LONGEST_PERIOD * max(length, 4), _N_PERIODS)
        decays = np.exp((2j * np.pi - np.pi / _MOST_QUALITY ** rng.random(_N_PERIODS)) / periods)

        def each_node(chance: float) -> np.ndarray:
            return rng.random((n_nodes, 1)) < chance

        neighbours = rng.integers(_N_PERIODS - _HEARD + 1, size=(n_nodes, 1)) + np.arange(_HEARD)
        tuned = np.where(each_node(_FAR_APART), rng.integers(_N_PERIODS, size=shape), neighbours)
        heard = rng.choice(columns, shape)
        heard = np.where(each_node(_MIXES), heard, heard[:, :1])
        used, sources = np.unique(heard * _N_PERIODS + tuned, return_inverse=True)
        # Driven by a random walk, an oscillator swings by the root of its period, and u by the longest's.
        weights = rng.normal(size=(*shape, 3))
        weights[:, :, :2] *= np.sqrt(periods[-1] / periods[tuned])[:, :, None]
        weights[:, :, 2] *= each_node(_HEARS_LEVELS) / np.sqrt(_HEARD)
        weights /= np.linalg.norm(weights, axis=(1, 2), keepdims=True)
        return cls(
            scaling,
            pool,
            used // _N_PERIODS,
            np.column_stack([decays.real, decays.imag])[used % _N_PERIODS],
            sources.reshape(shape),
            weights.reshape(n_nodes, -1),
            np.zeros(n_nodes),
            np.zeros((2, n_nodes)),
            np.ones((2, n_nodes)),
        )

    def with_thresholds(self, means: Floats, seed: int) -> Self:
        """`means` are those of Z's columns, as `draw` left them."""
        heights = means[-len(self.sources) :] ** 2
        places = np.random.default_rng([seed, 3]).uniform(-1, 1, len(heights))
        return replace(self, thresholds=_THRESHOLD_REACH * places * _rounded(heights))

    def standardised(self, means: Floats, spreads: Floats) -> Self:
        means, spreads = (each[-self.center.size :].reshape(2, -1) for each in (means, spreads))
        spreads = spreads + _LEAST_SPREAD * spreads.mean(axis=1, keepdims=True) + 1e-6
        return replace(self, center=means, scale=spreads)

    @classmethod
    def from_arrays(cls, scaling: Scaling, pool: str | None, arrays: Arrays) -> Self:
        own = stored.within(cls.prefix, arrays)
        n_oscillators, n_nodes = (np.size(own.get(name, ())) for name in ("channels", "thresholds"))
        shapes = {"channels": (n_oscillators,), "decays": (n_oscillators, 2), "thresholds": (n_nodes,)}
        shapes |= {"sources": (n_nodes, _HEARD), "weights": (n_nodes, 3 * _HEARD)}
        shapes |= dict.fromkeys(("center", "scale"), (2, n_nodes))
        fits = {name: array.shape for name, array in own.items()} == shapes and pool is not None
        if not (fits and 0 < n_oscillators <= _HEARD * n_nodes and (own["scale"] > 0).all()):
            raise Refusal("The oscillators' arrays do not fit each other, or the job.")
        own = {name: np.ascontiguousarray(array, np.float64) for name, array in own.items()}
        own["channels"] = whole_numbers(own["channels"], 0, scaling.width - 1)
        own["sources"] = whole_numbers(own["sources"], 0, n_oscillators - 1)
        return cls(scaling, pool, **own)

    def to_arrays(self) -> Arrays:
        own = fields(self)[len(fields(FeatureMap)) :]
        return stored.nested(self.prefix, {each.name: getattr(self, each.name) for each in own})

    def row_columns(self) -> list[Column]:
        return self.without_nodes().row_columns()

    @cached_property
    def columns(self) -> list[Column]:
        """The pooled inputs, and then the nodes, which pool in their own way."""
        return self.without_nodes().columns + [Column("node")] * self.center.size

    def without_nodes(self) -> Linear:
        return Linear(self.scaling, self.pool)

    def node_sources(self) -> Floats:
        sources = np.array([column.source or 0 for column in self.scaling.columns])[
            self.channels[self.sources]
        ]
        heard = (self.weights.reshape(-1, _HEARD, 3) ** 2).sum(axis=2)
        shares = np.zeros((len(heard), self.scaling.n_inputs))
        np.add.at(shares, (np.arange(len(heard))[:, None], sources), heard / heard.sum(axis=1, keepdims=True))
        return np.tile(shares, (2, 1))

    @cached_property
    def reservoirs(self) -> list[Reservoir]:
        """The nodes, as a layer that hears the oscillators. It is what a site's policy weighs."""
        from scipy import sparse

        n_nodes = len(self.sources)
        places = (
            np.repeat(np.arange(n_nodes), 3 * _HEARD),
            (3 * self.sources[:, :, None] + np.arange(3)).ravel(),
        )
        feed = sparse.csr_array((self.weights.ravel(), places), shape=(n_nodes, 3 * len(self.channels)))
        links = sparse.csr_array((n_nodes, n_nodes))
        layer = Layer(links, feed, -self.thresholds, np.ones(n_nodes), np.full(n_nodes, "relu"))
        return [Reservoir.from_layers([layer])]

    def sweep(self, rows: Rows) -> Floats:
        from esnfed_core.features.oscillator_kernel import excesses

        inputs, lengths, halves = np.ascontiguousarray(rows.inputs), np.diff(rows.offsets), []
        middle = len(self.sources) // 2
        for direction, nodes in ((1, slice(middle)), (-1, slice(middle, None))):
            own = self.sources[nodes], self.weights[nodes], self.thresholds[nodes]
            halves.append(np.zeros((len(lengths), 2, len(own[0]))))
            excesses(inputs, rows.offsets, direction, self.channels, self.decays, *own, halves[-1])
        pooled = np.concatenate(halves, axis=2) / lengths[:, None, None]
        pooled[:, 1] = np.sqrt(pooled[:, 1] / (pooled[:, 0] + _LEAST_SHARE))
        pooled = ((pooled - self.center) / self.scale).clip(-_FARTHEST, _FARTHEST)
        return np.hstack([self.without_nodes().sweep(rows), pooled.reshape(len(lengths), self.center.size)])


def _rounded(values: Floats) -> Floats:
    """To 8 bits, so that the rounding of a sum, which varies with the sites, seldom moves a threshold."""
    mantissas, exponents = np.frexp(values)
    rounded: Floats = np.ldexp((mantissas * 256).round() / 256, exponents)
    return rounded
