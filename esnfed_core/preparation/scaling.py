"""From raw inputs to the prepared columns U, with numbers that every site shares.

    U = [levels | categories | missing flags | changes | flags for no earlier row]

level = (asinh(x / knee) − center) / scale, with x clipped to its bounds, and no asinh where the knee is 0.
A gap takes the entity's latest value until that goes stale, and is 0 after that. A category is one-hot.
"""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Arrays, Flags, Floats, Integers
from esnfed_core.preparation.changes import Changes
from esnfed_core.preparation.histogram import LARGEST_VALUE
from esnfed_core.preparation.validity import require, whole_numbers
from esnfed_core.reservoir.layout import ranges
from esnfed_core.tables.settings import MAX_LEVELS

_SMALLEST_KNEE = 1e-200  # so that no value over a knee overflows
# A target that lies this many times its bounds' width beyond them is a fault or a code, not an outcome.
_WILD = 30
_ROWS_AT_ONCE = 16  # so that even one column fills the processor's vectors


class Prepared(NamedTuple):
    """What a column of U is."""

    role: str  # "input", "category", "missing", "change" or "no earlier row"
    source: int | None  # the input that it comes from, if only one
    detail: int = 0  # a category's level, or a lag


class RawRows(NamedTuple):
    """Whole histories as they were read, one after another."""

    inputs: Floats
    offsets: Integers
    periods: Integers | None = None  # each row's on a calendar. Without one, rows are counted
    memory: Floats | None = None  # of each entity's earlier rows


@dataclass(frozen=True)
class Scaling:
    center: Floats  # of each input that is a number. Categories come after those
    scale: Floats
    target_center: Floats
    target_scale: Floats
    # In a private model of format 1, a level is the broken line through these, flat beyond its ends.
    knots: Floats | None = None
    levels: Floats | None = None
    bounds: Floats | None = None  # the lows and the highs. Models of format 1 have none, and nothing below
    knees: Floats | None = None
    cuts: Floats | None = None  # for a scorecard alone: the quantiles at which each number's curve bends
    target_bounds: Floats | None = None
    patience: Floats | None = None  # the periods after which a value is stale, if ever
    follows: Floats | None = None  # if present, an input that passes its bounds step by step is not clipped
    n_levels: Integers = field(
        default_factory=lambda: np.zeros(0, np.int64)
    )  # of each category, with "other"
    flagged: Integers = field(default_factory=lambda: np.zeros(0, np.int64))  # inputs with a missing flag
    changes: Changes | None = None

    @property
    def n_numbers(self) -> int:
        return len(self.center)

    @property
    def n_inputs(self) -> int:
        return self.n_numbers + len(self.n_levels)

    @cached_property
    def columns(self) -> list[Prepared]:
        columns = [Prepared("input", at) for at in range(self.n_numbers)]
        for at, count in enumerate(self.n_levels.tolist(), self.n_numbers):
            columns += [Prepared("category", at, level) for level in range(count)]
        columns += [Prepared("missing", at) for at in self.flagged.tolist()]
        if changes := self.changes:
            pairs = zip(changes.inputs.tolist(), changes.lags.tolist(), strict=True)
            columns += [Prepared("change", at, lag) for at, lag in pairs]
            columns += [Prepared("no earlier row", None, lag) for lag in changes.distinct_lags.tolist()]
        return columns

    @property
    def width(self) -> int:
        return len(self.columns)

    @property
    def counts_periods(self) -> bool:
        return self.changes is not None or self.patience is not None

    @property
    def memory_width(self) -> int:
        """An entity's latest values, their periods if they go stale, and the rows that changes need."""
        width = self.n_numbers * (1 + (self.patience is not None))
        return width + (self.changes.memory_width(self.n_numbers) if self.changes else 0)

    def blank_memory(self, n_entities: int) -> Floats:
        return np.full((n_entities, self.memory_width), np.nan)

    def inputs(self, rows: RawRows, *, ranked: bool = True) -> Floats:
        """U. Moves the rows' memory on."""
        (raw, offsets, periods, memory), n, follows = rows, self.n_numbers, self.follows is not None
        is_plain = self.width == n and memory is None
        if is_plain and not (np.isnan(raw).any() or (follows and self.outside(raw).any())):
            return self.standardised(raw)
        from esnfed_core.preparation import kernels

        lengths = np.diff(offsets)
        periods = ranges(np.zeros_like(lengths), lengths) if periods is None else periods
        memory = self.blank_memory(len(lengths)) if memory is None else memory
        require(
            raw.shape[1] == self.n_inputs and memory.shape[1] == self.memory_width, "it is for other columns"
        )
        numbers, out = np.empty((len(raw), n)), np.empty((len(raw), self.width))
        patience, first_when = (np.inf, 0) if self.patience is None else (self.patience[0], n)
        fences = np.ascontiguousarray(self.bounds if follows and self.bounds is not None else numbers[:0])
        kernels.carry(
            np.ascontiguousarray(raw), offsets, periods, patience, fences, memory, first_when, numbers
        )
        values = self.compressed(numbers, clip=not follows)
        if self.knots is None:
            kernels.levels(values, self.center, self.scale, out)
        else:
            out[:, :n] = np.nan_to_num(self.standardised(numbers))
        first = n
        for at, count in enumerate(self.n_levels.tolist(), n):
            out[:, first : (first := first + count)] = raw[:, at, None] == np.arange(count)
        out[:, first : first + len(self.flagged)] = np.isnan(raw[:, self.flagged])
        if changes := self.changes:
            values = values if changes.clipped != follows else self.compressed(numbers, clip=changes.clipped)
            changes.write(values, offsets, periods, memory, out)
            if ranked:
                changes.rank(out)
        return out

    def compressed(self, numbers: Floats, *, clip: bool = True) -> Floats:
        low, high = self.bounds if clip and self.bounds is not None else (-LARGEST_VALUE, LARGEST_VALUE)
        values = np.empty(numbers.shape)
        if self.knees is None or not self.knees.any():
            return np.clip(numbers, low, high, out=values)
        from esnfed_core.preparation import kernels

        terms = np.empty((3, _ROWS_AT_ONCE, self.n_numbers))
        terms[0], terms[1], terms[2] = low, high, self.knees
        kernels.compress(numbers.ravel(), *terms.reshape(3, -1), values.ravel())
        return values

    def expanded(self, values: Floats) -> Floats:
        """The reverse of compressing."""
        knees = np.zeros(self.n_numbers) if self.knees is None else self.knees
        return np.where(knees > 0, knees * np.sinh(values * (knees > 0)), values)

    def standardised(self, numbers: Floats) -> Floats:
        if self.knots is not None and self.levels is not None:
            levels = list(map(np.interp, numbers.T, self.knots, self.levels))
            return np.ascontiguousarray(np.reshape(levels, numbers.shape[::-1]).T)
        values = self.compressed(numbers)
        values -= self.center
        values /= self.scale
        return values

    def outside(self, raw: Floats) -> Flags:
        """Which numbers lie outside the training range."""
        low, high = (-np.inf, np.inf) if self.bounds is None else self.bounds
        numbers = raw[:, : self.n_numbers]
        return (numbers < low) | (numbers > high)

    def is_wild(self, targets: Floats) -> Flags:
        low, high = (-np.inf, np.inf) if self.target_bounds is None else self.target_bounds
        # A target that never moved in training has no width to go by.
        low, high = (low, high) if high > low else (-np.inf, np.inf)
        return (targets < low - _WILD * (high - low)) | (targets > high + _WILD * (high - low))

    def bounded(self, targets: Floats) -> Floats:
        return targets if self.target_bounds is None else targets.clip(*self.target_bounds)

    def targets(self, raw: Floats) -> Floats:
        return (self.bounded(raw) - self.target_center) / self.target_scale

    def unscaled(self, scores: Floats) -> Floats:
        return scores * self.target_scale + self.target_center

    def to_arrays(self) -> Arrays:
        arrays: Arrays = stored.nested("changes", self.changes.to_arrays()) if self.changes else {}
        for each in fields(self):
            value = getattr(self, each.name)
            if isinstance(value, np.ndarray) and (value.size or value.dtype == np.float64):
                arrays[each.name] = value.astype(np.float64, copy=False)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The arrays may come from anyone."""
        own = {name: array for name, array in arrays.items() if not name.startswith("changes.")}
        require(own.keys() >= {"center", "scale", "target_center", "target_scale"}, "it lacks a part")
        require(all(np.isfinite(array).all() for array in arrays.values()), "it is not finite")
        n = own["center"].size

        def shaped(name: str, least: int) -> tuple[int, int]:
            return n, max(own[name].shape[-1] if name in own and own[name].ndim else 0, least)

        shapes: dict[str, tuple[int, ...]] = {
            **dict.fromkeys(("center", "scale", "knees"), (n,)),
            "bounds": (2, n),
            "cuts": shaped("cuts", 0),
            "target_bounds": (2,),
            **dict.fromkeys(("knots", "levels"), shaped("knots", 2)),
            **dict.fromkeys(("target_center", "target_scale", "patience", "follows"), (1,)),
            **{name: (own[name].size,) for name in ("n_levels", "flagged") if name in own},
        }
        require(
            all(array.shape == shapes.get(name) for name, array in own.items()), "a part has the wrong shape"
        )
        require(("knots" in own) == ("levels" in own), "it lacks a part")
        require(
            (own["scale"] > 0).all() and own["target_scale"] > 0,
            "it divides by a number that is not positive",
        )
        for name, axis in (("knots", 1), ("cuts", 1), ("bounds", 0), ("target_bounds", 0)):
            require(name not in own or (np.diff(own[name], axis=axis) >= 0).all(), f"its {name} do not rise")
        knees = own.get("knees", np.zeros(0))
        require(((knees == 0) | (knees >= _SMALLEST_KNEE)).all(), "a knee is too small")
        n_levels = whole_numbers(own.pop("n_levels", np.zeros(0)), 2, MAX_LEVELS + 1)
        require(n_levels.sum() <= 2 * MAX_LEVELS, "it has too many levels")
        flagged = whole_numbers(own.pop("flagged", np.zeros(0)), 0, n + len(n_levels) - 1)
        require((np.diff(flagged) > 0).all(), "its flags do not rise")
        changes = stored.within("changes", arrays)
        return cls(
            **{name: np.ascontiguousarray(array, np.float64) for name, array in own.items()},
            n_levels=n_levels,
            flagged=flagged,
            changes=Changes.from_arrays(changes, n) if changes else None,
        )
