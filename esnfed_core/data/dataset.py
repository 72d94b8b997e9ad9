"""The one way from a panel to features, for training, scoring and reports alike."""

import operator
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.data.study import Study
from esnfed_core.errors import Refusal
from esnfed_core.features.base import FeatureMap, Rows
from esnfed_core.preparation import sizes
from esnfed_core.preparation.scaling import RawRows, Scaling
from esnfed_core.reservoir import grams_of
from esnfed_core.reservoir.layout import edges, ranges
from esnfed_core.reservoir.threads import side_by_side
from esnfed_core.tables import Panel
from esnfed_core.tasks.examples import Examples, Memory
from esnfed_core.tasks.splits import UNUSED, smallest_part

T = TypeVar("T")
Readout = tuple[FeatureMap, Floats]

# How many values of Z, or of prepared inputs, are held at once.
_FEATURE_VALUES, _INPUT_VALUES = 1 << 21, 1 << 23
_BLOCK_VALUES, _SAMPLE_ROWS = 1 << 19, 20_000


class Piece(NamedTuple):
    """Some whole histories, and which of the data set's entities and examples they are."""

    entities: Integers
    examples: Integers
    rows: Rows
    recent: Floats | None  # what preparation remembers after them, if the data set has a memory


@dataclass(frozen=True, eq=False)
class Dataset:
    """A panel under a study. Its matrix Z is made a piece at a time, and need never be held whole."""

    study: Study
    panel: Panel
    memory: Memory | None = None  # of rows before these
    min_rows: int = 1  # in each part
    cache_bytes: int = 0
    differing: Collection[str] = ()  # columns that are known to differ in size from the other sites'
    _small: dict[str, Floats] = field(default_factory=dict, init=False, repr=False)
    _kept: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def examples(self) -> Examples:
        return self.study.task.examples(self.panel, self.study.data, self.memory)

    @cached_property
    def parts(self) -> Integers:
        """Each example's. None is left empty, because its total could then be one other site's alone."""
        study = self.study
        parts = study.task.split(self.panel, self.examples, study.validation, self.min_rows)
        if smallest_part(self.examples, parts, study.n_parts) < self.min_rows:
            raise Refusal(
                f"Too few rows: each of the {study.n_parts} validation parts needs at least "
                f"{self.min_rows} with a known target. Bring more data, or lower validation.folds, "
                "task.washout or task.horizon."
                + (" The held_out column must mark some rows, but not all." if study.data.held_out else "")
            )
        return parts

    def split_at(self, first: int) -> Self:
        """With the periods from `first` on held out, in place of whole entities."""
        study, other = self.study, copy(self)
        vars(other)["parts"] = study.task.split_at(self.examples, self.parts, first, study.validation.folds)
        return other

    @property
    def held_out(self) -> Flags:
        chosen: Flags = self.parts == self.study.validation.folds
        return chosen

    @property
    def training(self) -> Flags:
        return (self.parts >= 0) & ~self.held_out

    def without_wild(self, parts: Integers, scaling: Scaling) -> Integers:
        """An example with a wild target is in no part."""
        if scaling.target_bounds is None:
            return parts
        return np.where(scaling.is_wild(self.examples.targets), UNUSED, parts)

    def over_training_inputs(self, work: Callable[[Floats], T]) -> list[T]:
        """`work` of each block of the raw rows behind the training examples."""
        inputs, rows = self.examples.inputs, np.flatnonzero(self.examples.rows_of(self.training))
        step = max(_BLOCK_VALUES // inputs.shape[1], 1 << 13)
        firsts = range(0, len(rows), step)
        return side_by_side(lambda first: work(inputs.take(rows[first : first + step], axis=0)), firsts)

    def size_shares(self) -> Floats:
        """Of each of the study's amounts, from a sample of rows. One that is known to differ gives none."""
        data, rows = self.study.data, slice(None, None, 1 + self.panel.n_rows // _SAMPLE_ROWS)
        columns = {data.target: self.panel.target[rows]} | dict(
            zip(data.columns, self.panel.inputs[rows].T, strict=True)
        )
        shares = [
            sizes.size_shares(columns[name]) * (name not in self.differing) for name in self.study.amounts
        ]
        return np.reshape(shares, (-1, *sizes.SHAPE))

    def targets(self, scaling: Scaling, chosen: Integers | slice = slice(None)) -> Floats:
        """Y: what a readout should give for these examples."""
        return self.study.task.encode(self.examples.outcomes[chosen], scaling)

    def prepared(self, scaling: Scaling, rows: RawRows) -> Floats:
        return scaling.inputs(rows)

    def batches(self, entities: Integers, scaling: Scaling, n_features: int = 0) -> Iterator[Integers]:
        """As many of them at a time as can be held."""
        return (entities[some] for some in batches(self.loads(entities, scaling, n_features)))

    def loads(self, entities: Integers, scaling: Scaling, n_features: int) -> Floats:
        """Each one's share of what can be held, with its prepared columns and so many columns of Z."""
        loads: Floats = np.diff(self.examples.offsets)[entities] * (scaling.width / _INPUT_VALUES)
        loads += scaling.memory_width / _INPUT_VALUES
        if n_features:
            loads += np.diff(self.examples.example_offsets)[entities] * (n_features / _FEATURE_VALUES)
        return loads

    def history(self, scaling: Scaling, entities: Integers) -> tuple[Integers, RawRows]:
        """These entities' rows, and what preparation reads of them."""
        examples, memory = self.examples, self.memory
        lengths = examples.offsets[entities + 1] - examples.offsets[entities]
        rows, periods = ranges(examples.offsets[entities], lengths), None
        if examples.periods is not None:
            periods = examples.periods[rows]
        elif memory is not None and scaling.counts_periods:
            periods = ranges(memory.seen[entities], lengths)
        recent = None if memory is None or memory.recent is None else memory.recent[entities]
        return rows, RawRows(examples.inputs.take(rows, axis=0), edges(lengths), periods, recent)

    def pieces(self, features: FeatureMap, entities: Integers | None = None) -> Iterator[Piece]:
        """These entities' histories, or all, as many at a time as the feature map can take."""
        return (self.piece(features, some) for some in self._batches_for([features], entities))

    def piece(self, features: FeatureMap, entities: Integers) -> Piece:
        rows, raw = self.history(features.scaling, entities)
        histories = Rows(self.prepared(features.scaling, raw), raw.offsets, self._states(features, entities))
        return Piece(entities, entities if self.examples.per_entity else rows, histories, raw.memory)

    def rows_of_z(self, features: FeatureMap, examples: Integers) -> Floats:
        """Of these distinct examples, in their order."""
        places, matrix = (
            np.full(len(self.examples.targets), -1),
            np.empty((len(examples), features.n_features)),
        )
        places[examples] = np.arange(len(examples))

        def fill(entities: Integers) -> None:
            piece = self.piece(features, entities)
            own = places[piece.examples]
            matrix[own[own >= 0]] = features.picked(piece.rows, own >= 0)

        for kept, block in self._kept.get(features.digest, ()):
            matrix[places[kept][places[kept] >= 0]] = block[places[kept] >= 0]
        if features.digest not in self._kept:
            side_by_side(fill, self._batches_for([features], self.entities_of(places >= 0)))
        return matrix

    def blocks(self, features: FeatureMap, chosen: Flags | None = None) -> Iterator[tuple[Integers, Floats]]:
        """(examples, their rows of Z), a few megabytes at a time. Kept for next time if they fit.

        If they do not, entities with no chosen example are passed over.
        """
        entities = None if chosen is None or self._fits(features) else self.entities_of(chosen)
        blocks = (
            (piece.examples[places], block)
            for piece in self.pieces(features, entities)
            for places, block in features.blocks(piece.rows)
        )
        return iter(self.kept(features.digest, lambda: list(blocks))) if self._fits(features) else blocks

    def grams(self, features: FeatureMap, parts: Integers, n_parts: int) -> Floats:
        """[Z, Y]ᵀ[Z, Y] of each part."""

        def labelled(chosen: Integers) -> tuple[Floats, Integers, int]:
            return self.targets(features.scaling, chosen), parts[chosen], n_parts

        parts = self.without_wild(parts, features.scaling)

        if self.examples.per_entity:
            # Each call fills whole Grams, which for a few wide rows would cost more than their products.
            blocks = _joined(self.blocks(features), 2 * features.n_features)
            each = (grams_of(block, *labelled(chosen)) for chosen, block in blocks)
        else:
            each = (features.grams(piece.rows, *labelled(piece.examples)) for piece in self.pieces(features))
        grams: Floats = reduce(operator.iadd, each)
        return grams

    def scores(self, features: FeatureMap, weights: Floats, chosen: Flags | None = None) -> Floats:
        """Z · weights. Entities with no chosen example may be passed over, and are then given zeros."""
        return self.products([(features, weights)], chosen)[0]

    def products(self, readouts: Sequence[Readout], chosen: Flags | None = None) -> list[Floats]:
        """The scores of each of these, which share a scaling, from one pass over the rows."""
        scores = [np.zeros((len(self.examples.targets), weights.shape[1])) for _, weights in readouts]
        fresh: list[tuple[FeatureMap, Floats, Floats]] = []
        for (features, weights), out in zip(readouts, scores, strict=True):
            for examples, block in self._kept.get(features.digest, ()):
                out[examples] = block @ weights
            fresh += [(features, weights, out)] * (features.digest not in self._kept)

        def score(entities: Integers) -> None:
            piece = self.piece(fresh[0][0], entities)
            for features, weights, out in fresh:
                rows = piece.rows._replace(states=self._states(features, entities))
                out[piece.examples] = features.product(rows, weights)[0]

        if fresh:
            entities = None if chosen is None else self.entities_of(chosen)
            side_by_side(score, self._batches_for([each[0] for each in fresh], entities))
        return scores

    def advance(self, readouts: Sequence[Readout]) -> list[Floats]:
        """Like `products`, and moves the memory on to where each entity ends."""
        assert self.memory is not None and self.memory.recent is not None
        recent, states = self.memory.recent, self.memory.states
        scores = [np.empty((len(self.examples.targets), weights.shape[1])) for _, weights in readouts]

        def score(entities: Integers) -> None:
            piece, ends = self.piece(readouts[0][0], entities), {}
            for (features, weights), out in zip(readouts, scores, strict=True):
                rows = piece.rows._replace(states=self._states(features, entities))
                out[piece.examples], ends[features.digest] = features.product(rows, weights, True)
            recent[entities] = piece.recent
            for digest, end in ends.items():
                states[digest][entities] = end

        side_by_side(score, self._batches_for([features for features, _ in readouts], None))
        return scores

    def entities_of(self, chosen: Flags) -> Integers:
        """Those with a chosen example."""
        return np.flatnonzero(np.diff(np.searchsorted(np.flatnonzero(chosen), self.examples.example_offsets)))

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """The latest thing that was costly to make stays, for the next round."""
        if key not in self._kept:
            self._kept.clear()
            made = make()
            self._kept.clear()
            self._kept[key] = made
        result: T = self._kept[key]
        return result

    def kept_if_small(self, key: str, make: Callable[[], Floats]) -> Floats:
        """Such arrays all stay, until they fill a quarter of the cache."""
        array = self._small[key] if key in self._small else make()
        if array.nbytes + sum(each.nbytes for each in self._small.values()) <= self.cache_bytes // 4:
            self._small[key] = array
        return array

    def _batches_for(self, maps: Sequence[FeatureMap], entities: Integers | None) -> list[Integers]:
        entities = np.arange(self.panel.n_entities) if entities is None else entities
        return list(
            self.batches(entities, maps[0].scaling, max(each.n_features * each.holds_z for each in maps))
        )

    def _states(self, features: FeatureMap, entities: Integers) -> Floats | None:
        states = self.memory.states.get(features.digest) if self.memory else None
        return None if states is None else states[entities]

    def _fits(self, features: FeatureMap) -> bool:
        return 8 * features.n_features * len(self.examples.targets) <= self.cache_bytes


def _joined(blocks: Iterable[tuple[Integers, Floats]], least_rows: int) -> Iterator[tuple[Integers, Floats]]:
    rest = iter(blocks)
    for first in rest:
        held = [first]
        while sum(len(rows) for _, rows in held) < least_rows and (following := next(rest, None)):
            held.append(following)
        examples, rows = zip(*held, strict=True)
        yield first if len(held) == 1 else (np.concatenate(examples), np.concatenate(rows))


def batches(loads: Floats) -> Iterator[slice]:
    """Runs of items whose loads add up to about 1."""
    batch = np.cumsum(loads).astype(np.int64)
    if len(batch) and batch[0] == batch[-1]:
        return iter([slice(0, len(batch))])
    cuts = np.flatnonzero(np.diff(batch, prepend=-1, append=-1))
    return (slice(*bounds) for bounds in pairwise(cuts))
