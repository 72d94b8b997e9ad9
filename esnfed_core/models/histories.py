"""What daily scoring remembers of each entity, and the file that keeps it overnight."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, repeat
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from esnfed_core import stored
from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.errors import EsnfedError
from esnfed_core.models.readouts import Readouts
from esnfed_core.reservoir.threads import side_by_side
from esnfed_core.tables import Panel
from esnfed_core.tasks.forecast import Forecast

# In version 1 `recent` holds the last value of each of the table's columns.
FORMAT_VERSION = 2
_NEVER = np.iinfo(np.int64).min
# Six daily rows hold a weekend, and so show how far apart rows may be. Months and holidays need the slack.
_ROWS_TO_SHOW_SPACING, _SLACK = 6, 1.5
_ROWS_AT_ONCE = 1 << 14


@dataclass
class History:
    """One row per entity in each array."""

    seen: Integers
    first_time: Integers
    last_time: Integers
    longest_step: Integers
    recent: Floats
    signals: Floats
    pending: Floats
    states: list[Floats]  # per member

    @classmethod
    def blank(cls, model: Readouts, n: int) -> Self:
        return cls(
            np.zeros(n, np.int64),
            np.full(n, _NEVER),
            np.full(n, _NEVER),
            np.zeros(n, np.int64),
            model.scaling.blank_memory(n),
            model.task.blank_signals(model.data, n),
            np.zeros((n, model.task.n_pending)),
            [np.zeros((n, member.features.n_states)) for member in model.members],
        )

    @classmethod
    def from_list(cls, arrays: list[NDArray[Any]]) -> Self:
        seen, first, last, step, recent, signals, pending, *states = arrays
        return cls(seen, first, last, step, recent, signals, pending, states)

    def to_list(self) -> list[NDArray[Any]]:
        times = self.first_time, self.last_time, self.longest_step
        return [self.seen, *times, self.recent, self.signals, self.pending, *self.states]


class Resumed(NamedTuple):
    """A copy of some entities' history, so that nothing changes unless their new rows are all scored."""

    panel: Panel
    history: History
    names: list[str]
    # If they are most of the entities, the others follow them in these arrays, which then replace the old.
    everyone: list[NDArray[Any]] | None


class Histories:
    def __init__(self, model: Readouts) -> None:
        self._model = model
        self._names: list[str] = []
        self._blank = History.blank(model, 1).to_list()
        self._arrays = History.blank(model, 1).to_list()  # they may have spare rows
        self._time_type: str | None = None

    @property
    def longest(self) -> int:
        """The most rows that any entity has had."""
        return int(History.from_list(self._arrays).seen.max())

    def knows(self, panel: Panel) -> Flags:
        (seen,) = self._rows(self._find(_names(panel)), slice(1))
        return seen > 0

    def resume(self, panel: Panel) -> Resumed:
        """From the rows not yet seen."""
        panel = panel if panel.n_rows else panel.take(np.zeros(0, np.int64))
        names = _names(panel)
        places = self._find(names)
        if self._model.data.time is not None and panel.n_rows:
            if self._time_type not in (None, str(panel.times.dtype)):
                raise EsnfedError(f"Earlier times were of type {self._time_type}. Write these the same way.")
            self._time_type = str(panel.times.dtype)
            ticks, entity = panel.ticks(), panel.entity_of_rows()
            seen, first_time, last_time, longest_step = self._rows(places, slice(4))
            _refuse_missed_rows(panel, seen, first_time[entity], last_time[entity], longest_step)
            if not (fresh := ticks > last_time[entity]).all():
                panel, places = panel.take(np.flatnonzero(fresh)), places[np.unique(entity[fresh])]
                names = _names(panel)
        if 2 * len(names) <= len(self._names):
            return Resumed(panel, History.from_list(self._rows(places)), names, None)
        is_absent = np.ones(len(self._names), np.bool_)
        is_absent[places[places >= 0]] = False
        everyone = self._rows(np.append(places, np.flatnonzero(is_absent)))
        history = History.from_list([array[: len(names)] for array in everyone])
        return Resumed(panel, history, [*names, *compress(self._names, is_absent.tolist())], everyone)

    def remember(self, resumed: Resumed) -> None:
        """Its history's memory has been moved on, in place."""
        panel, history, names, everyone = resumed
        ticks, first, last = panel.ticks(), panel.offsets[:-1], panel.offsets[1:] - 1
        is_new = history.last_time == _NEVER
        before = np.roll(ticks, 1)
        before[first] = np.where(is_new, ticks[first], history.last_time)
        np.maximum(history.longest_step, np.maximum.reduceat(ticks - before, first), out=history.longest_step)
        history.first_time[is_new], history.last_time[:] = ticks[first[is_new]], ticks[last]
        history.seen += np.diff(panel.offsets)
        if everyone is not None:
            self._names, self._arrays = names, everyone
            vars(self).pop("_places", None)
            return
        places = self._find(names)
        for at in np.flatnonzero(places < 0).tolist():
            places[at] = self._places[names[at]] = len(self._names)
            self._names.append(names[at])
        if (lacking := len(self._names) - len(self._arrays[0])) > 0:
            # Spare room, so that entities that come one by one do not each cost a copy of all.
            room = History.blank(self._model, max(lacking, len(self._names) // 16)).to_list()
            self._arrays = [np.concatenate(pair) for pair in zip(self._arrays, room, strict=True)]
        for array, update in zip(self._arrays, history.to_list(), strict=True):
            array[places] = update

    def save(self, path: Path) -> None:
        header = {"model": _fingerprint(self._model), "time": self._time_type}
        arrays = {str(at): array[: len(self._names)] for at, array in enumerate(self._arrays)}
        # A header cannot hold millions of ids.
        arrays["ids"] = np.frombuffer(json.dumps(self._names).encode(), np.uint8)
        stored.save_privately(path, "state", FORMAT_VERSION, header, arrays)

    @classmethod
    def load(cls, model: Readouts, path: Path) -> Self:
        header, arrays = stored.load(path, "state", FORMAT_VERSION)
        if header["model"] != _fingerprint(model):
            raise EsnfedError(f"{path} belongs to another model. Score all rows into a new state file.")
        histories = cls(model)
        # Format 1 kept the ids in its header.
        histories._names = json.loads(arrays.pop("ids").tobytes()) if "ids" in arrays else header["entities"]
        known = History.from_list([arrays[str(at)] for at in range(len(arrays))])
        if known.recent.shape[1] != model.scaling.memory_width:
            recent = model.scaling.blank_memory(len(known.seen))
            for name, last in zip(model.data.columns, known.recent.T, strict=True):
                recent[:, np.equal(model.study.input_names, name)] = last[:, None]
            known.recent = recent
        histories._arrays = known.to_list() if histories._names else histories._arrays
        histories._time_type = header["time"]
        return histories

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict(zip(self._names, range(len(self._names)), strict=True))

    def _find(self, names: list[str]) -> Integers:
        """Each one's row in the arrays, or −1."""
        return np.fromiter(map(self._places.get, names, repeat(-1)), np.int64, len(names))

    def _rows(self, places: Integers, which: slice = slice(None)) -> list[NDArray[Any]]:
        """Of some of the arrays. An entity that has no row gets a blank one."""
        pairs = list(zip(self._arrays[which], self._blank[which], strict=True))
        taken = [np.empty((len(places), *array.shape[1:]), array.dtype) for array, _ in pairs]

        def copy(first: int) -> None:
            some = slice(first, first + _ROWS_AT_ONCE)
            is_new = places[some] < 0
            for (array, blank), out in zip(pairs, taken, strict=True):
                array.take(places[some], axis=0, out=out[some], mode="clip")
                out[some][is_new] = blank

        side_by_side(copy, range(0, len(places), _ROWS_AT_ONCE))
        return taken


def _names(panel: Panel) -> list[str]:
    return [""] * panel.n_entities if panel.entities is None else panel.entities.to_list()


def _refuse_missed_rows(
    panel: Panel, seen: Integers, first_time: Integers, last_time: Integers, longest_step: Integers
) -> None:
    """A row that a state has missed would bend every later prediction, and cannot be taken in afterwards.

    The times are those of each row's entity.
    """
    firsts, ticks = panel.offsets[:-1], panel.ticks()
    covered = (first_time <= ticks) & (ticks <= last_time)
    for at in np.flatnonzero(np.add.reduceat(covered, firsts, dtype=np.int64) > seen)[:1]:
        owner = "" if panel.entities is None else f" of {panel.entities[int(at)]!r}"
        raise EsnfedError(
            f"Some earlier rows{owner} were never scored with this state, and it cannot go back for them. "
            "Score the whole history into a new state."
        )
    judged = seen >= _ROWS_TO_SHOW_SPACING
    firsts = firsts[judged]
    late = firsts[ticks[firsts] - last_time[firsts] > _SLACK * longest_step[judged]]
    # A few accounts may well skip a month. When most do, it is a file that was skipped.
    if 2 * len(late) > len(firsts):
        raise EsnfedError(
            f"Rows seem to be missing before {panel.times[int(late[0])]}: the state has seen no step in time "
            "nearly as long. Give them too. If there are none, begin with the last row that was scored."
        )


def _fingerprint(model: Readouts) -> str:
    """Of what shapes a state, named one by one so that a state outlives new keys in the model's header."""
    task, interval = model.task, [] if model.interval is None else model.interval.tolist()
    columns = [*model.data.columns, model.data.target]
    forecast = task if isinstance(task, Forecast) else Forecast(kind="forecast")
    settings = json.dumps(
        [columns, task.kind, forecast.predict, forecast.horizon, forecast.coverage, interval]
    )
    parts = [model.scaling.to_arrays(), *(member.to_arrays() for member in model.members)]
    return hashlib.sha256("".join([settings, *map(stored.digest, parts)]).encode()).hexdigest()
