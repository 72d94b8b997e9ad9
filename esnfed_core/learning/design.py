"""The design matrix Z of some examples under one reservoir, which need never be held whole."""

import operator
from collections.abc import Iterator
from functools import cached_property, reduce

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.learning.examples import Examples
from esnfed_core.learning.scaling import Scaling
from esnfed_core.reservoir import Reservoir, grams_of, product_of
from esnfed_core.reservoir.layout import edges, ranges

_BLOCK_VALUES = 1 << 21


class Design:
    def __init__(
        self,
        examples: Examples,
        scaling: Scaling,
        reservoir: Reservoir,
        cache_bytes: int = 0,
        states: Floats | None = None,
    ):
        self.states = states  # where each entity's rows start from, if not from rest
        self.examples = examples
        self.scaling = scaling
        self.reservoir = reservoir
        self.n_features = examples.task.n_features(reservoir.n_features)
        self._fits_cache = 8 * self.n_features * len(examples.targets) <= cache_bytes
        self._cache: list[tuple[Integers, Floats]] | None = None

    @cached_property
    def inputs(self) -> Floats:
        """Every harvest must read these, because a private run replaces them with bounded ones."""
        return self.scaling.inputs(self.examples.inputs)

    def targets(self, chosen: Integers | slice = slice(None)) -> Floats:
        """What the readout should give for these examples: one-hot classes, or the scaled target."""
        raw = self.examples.targets[chosen, None]
        if self.examples.per_entity:
            one_hot: Floats = (raw == np.arange(self.examples.task.n_targets)).astype(np.float64)
            return one_hot
        return self.scaling.targets(raw)

    def blocks(self) -> Iterator[tuple[Integers, Floats]]:
        """(example numbers, their rows of Z), a few megabytes at a time. Kept for next time if they fit."""
        if self._fits_cache and self._cache is None:
            self._cache = list(self._harvest())
        return self._harvest() if self._cache is None else iter(self._cache)

    def grams(self, parts: Integers, n_parts: int) -> Floats:
        """[Z, Y]ᵀ[Z, Y] of each part."""
        if not self.examples.per_entity:
            return self.reservoir.grams(
                self.inputs, self.examples.offsets, self.targets(), parts, n_parts, self.states
            )
        each = (
            grams_of(block, self.targets(numbers), parts[numbers], n_parts)
            for numbers, block in self.blocks()
        )
        grams: Floats = reduce(operator.iadd, each)
        return grams

    def scores(self, weights: Floats, chosen: Flags | slice = slice(None)) -> Floats:
        """Z[chosen] · weights."""
        if not self.examples.per_entity and self._cache is None:
            return self.reservoir.read_out(
                self.inputs, self.examples.offsets, weights, self.states, keep_states=False
            )[0][chosen]
        scores = np.empty((len(self.examples.targets), weights.shape[1]))
        if self._fits_cache:
            for numbers, features in self.blocks():
                scores[numbers] = features @ weights
        else:
            for numbers, features in self._pooled_blocks(np.arange(len(scores))[chosen]):
                scores[numbers] = product_of(features, weights)
        return scores[chosen]

    def pooled(self, entities: Integers) -> Floats:
        """These entities' rows of Z. The others are not harvested."""
        starts = self.examples.offsets[entities]
        lengths = self.examples.offsets[entities + 1] - starts
        inputs = self.inputs.take(ranges(starts, lengths), axis=0)
        return self.reservoir.pooled(inputs, edges(lengths), self.examples.task.pool)

    def _harvest(self) -> Iterator[tuple[Integers, Floats]]:
        if self.examples.per_entity:
            return self._pooled_blocks(np.arange(len(self.examples.targets)))
        return self.reservoir.blocks(self.inputs, self.examples.offsets, self.states)

    def _pooled_blocks(self, entities: Integers) -> Iterator[tuple[Integers, Floats]]:
        step = max(_BLOCK_VALUES // self.n_features, 256)
        for first in range(0, len(entities), step):
            yield entities[first : first + step], self.pooled(entities[first : first + step])
