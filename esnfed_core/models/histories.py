"""What daily scoring remembers of each entity, and the file that keeps it overnight."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from esnfed_core import stored
from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.errors import EsnfedError
from esnfed_core.models.readouts import Readouts
from esnfed_core.tables import Panel
from esnfed_core.tasks.forecast import Forecast

# In version 1 `recent` holds the last value of each of the table's columns.
FORMAT_VERSION = 2
_NEVER = np.iinfo(np.int64).min
# Six daily rows hold a weekend, and so show how far apart rows may be. Months and holidays need the slack.
_ROWS_TO_SHOW_SPACING, _SLACK = 6, 1.5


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


class Histories:
    def __init__(self, model: Readouts) -> None:
        self._model = model
        self._places: dict[str, int] = {}
        self._arrays = History.blank(model, 0).to_list()
        self._time_type: str | None = None

    @property
    def longest(self) -> int:
        """The most rows that any entity has had."""
        return int(History.from_list(self._arrays).seen.max(initial=0))

    def knows(self, panel: Panel) -> Flags:
        places = self._find(panel)
        return History.from_list(self._arrays).seen[places] > 0

    def resume(self, panel: Panel) -> tuple[Panel, History]:
        """The rows not yet seen, and their entities' history."""
        if not panel.n_rows:
            return panel.take(np.zeros(0, np.int64)), History.blank(self._model, 0)
        places = self._find(panel)
        known = History.from_list(self._arrays)
        entity = places[panel.entity_of_rows()]
        fresh = np.ones(panel.n_rows, np.bool_)
        if self._model.data.time is not None:
            if self._time_type not in (None, str(panel.times.dtype)):
                raise EsnfedError(f"Earlier times were of type {self._time_type}. Write these the same way.")
            self._time_type = str(panel.times.dtype)
            ticks = panel.ticks()
            _refuse_missed_rows(panel, ticks, known, places, entity)
            fresh &= ticks > known.last_time[entity]
        if not fresh.all():
            panel = panel.take(np.flatnonzero(fresh))
            places = self._find(panel)
        return panel, History.from_list([array[places] for array in self._arrays])

    def remember(self, panel: Panel, history: History) -> None:
        ticks, first, last = panel.ticks(), panel.offsets[:-1], panel.offsets[1:] - 1
        is_new = history.last_time == _NEVER
        before = np.roll(ticks, 1)
        before[first] = np.where(is_new, ticks[first], history.last_time)
        history.longest_step = np.maximum(history.longest_step, np.maximum.reduceat(ticks - before, first))
        history.first_time, history.last_time = (
            np.where(is_new, ticks[first], history.first_time),
            ticks[last],
        )
        places = self._find(panel)
        for array, update in zip(self._arrays, history.to_list(), strict=True):
            array[places] = update

    def save(self, path: Path) -> None:
        header = {"model": _fingerprint(self._model), "time": self._time_type}
        arrays = {str(at): array[: len(self._places)] for at, array in enumerate(self._arrays)}
        # A header cannot hold millions of ids.
        arrays["ids"] = np.frombuffer(json.dumps(list(self._places)).encode(), np.uint8)
        stored.save_privately(path, "state", FORMAT_VERSION, header, arrays)

    @classmethod
    def load(cls, model: Readouts, path: Path) -> Self:
        header, arrays = stored.load(path, "state", FORMAT_VERSION)
        if header["model"] != _fingerprint(model):
            raise EsnfedError(f"{path} belongs to another model. Score all rows into a new state file.")
        histories = cls(model)
        # Format 1 kept the ids in its header.
        ids = json.loads(arrays.pop("ids").tobytes()) if "ids" in arrays else header["entities"]
        histories._places = {entity: place for place, entity in enumerate(ids)}
        known = History.from_list([arrays[str(at)] for at in range(len(arrays))])
        if known.recent.shape[1] != model.scaling.memory_width:
            recent = model.scaling.blank_memory(len(known.seen))
            for name, last in zip(model.data.columns, known.recent.T, strict=True):
                recent[:, np.equal(model.study.input_names, name)] = last[:, None]
            known.recent = recent
        histories._arrays = known.to_list()
        histories._time_type = header["time"]
        return histories

    def _find(self, panel: Panel) -> Integers:
        """Each entity's row in the arrays, which grow to make room for new ones."""
        names = [""] * panel.n_entities if panel.entities is None else panel.entities.to_list()
        places = np.array([self._places.setdefault(name, len(self._places)) for name in names], np.int64)
        if (lacking := len(self._places) - len(self._arrays[0])) > 0:
            # Spare room, so that entities that come one by one do not each cost a copy of all.
            room = History.blank(self._model, max(lacking, len(self._places) // 16)).to_list()
            self._arrays = [np.concatenate(pair) for pair in zip(self._arrays, room, strict=True)]
        return places


def _refuse_missed_rows(
    panel: Panel, ticks: Integers, known: History, places: Integers, entity: Integers
) -> None:
    """A row that a state has missed would bend every later prediction, and cannot be taken in afterwards."""
    firsts = panel.offsets[:-1]
    covered = (known.first_time[entity] <= ticks) & (ticks <= known.last_time[entity])
    for at in np.flatnonzero(np.add.reduceat(covered, firsts, dtype=np.int64) > known.seen[places])[:1]:
        owner = "" if panel.entities is None else f" of {panel.entities[int(at)]!r}"
        raise EsnfedError(
            f"Some earlier rows{owner} were never scored with this state, and it cannot go back for them. "
            "Score the whole history into a new state."
        )
    judged = known.seen[places] >= _ROWS_TO_SHOW_SPACING
    firsts, places = firsts[judged], places[judged]
    late = firsts[ticks[firsts] - known.last_time[places] > _SLACK * known.longest_step[places]]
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
