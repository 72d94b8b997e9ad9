"""How far a run has read each entity, so that a later run counts only what is new. It never leaves the site.

A history is read up to its last row with a known target. The rows after that wait here, because a later
file may hold only newer ones. An entity to classify is read once and whole, so only how it ended is kept.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from esnfed_core import stored
from esnfed_core.arrays import Arrays, Flags, Floats, Integers
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_core.features.base import FeatureMap
from esnfed_core.files import read_file, write_atomically
from esnfed_core.models.results import BOOKMARK_FILE
from esnfed_core.tables import Panel
from esnfed_core.tasks.examples import Memory, positions
from esnfed_protocols.job import Job

# Version 1 has no "recent".
FORMAT_VERSION = 2
# Entities × nodes. Past this, the states would take more memory than the training does.
MAX_STATES = 1 << 25
_NEVER = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Bookmark:
    features: str  # the digest of the reservoir and scaling that the states belong to
    ids: list[str]
    read: Arrays  # a row for each id: "time", "signals", "states", "recent"; or "ending" when classifying
    waiting: Arrays  # a row for each waiting row: "place" among the ids, "time", "inputs", "target"

    @classmethod
    def load(cls, folder: Path, job: Job, panel: Panel) -> Self:
        path = folder / BOOKMARK_FILE
        try:
            header, arrays = stored.unpack(read_file(path), "bookmark", FORMAT_VERSION, str(path))
        except EsnfedError as error:
            raise Refusal(
                f"it has no readable bookmark of run {folder.name}, so it cannot tell which rows are new. "
                "Restore its folder from a backup, or train without strategy.resume"
            ) from error
        if job.changed_since(header["subject"]) or header["subject"]["times"] != str(panel.times.dtype):
            raise Refusal("its columns, task or type of time are not those of the run to resume. Keep them")
        ids = json.loads(arrays["ids"].tobytes())
        return cls(header["features"], ids, stored.within("read", arrays), stored.within("waiting", arrays))

    def unread(self, panel: Panel, job: Job) -> Panel:
        """The panel's new rows, after the waiting rows of the same entities."""
        places = self.places(panel)
        entity, times = panel.entity_of_rows(), panel.ticks()
        if job.task.per_entity:
            known = places >= 0
            if (_endings(panel, job)[known] != self.read["ending"][places[known]]).any():
                raise Refusal(
                    "entities that an earlier run counted now have later rows or other labels, and what "
                    "they added cannot be taken back. Train without strategy.resume"
                )
            return panel.take(np.flatnonzero(places[entity] < 0))
        new = np.flatnonzero(times > self._of(places, "time", _NEVER)[entity])
        owners = np.full(len(self.ids), -1)
        owners[places[places >= 0]] = np.flatnonzero(places >= 0)
        owner = owners[self.waiting["place"]]
        present = owner >= 0

        def joined(own: Any, waited: Any) -> Any:
            return np.concatenate([own[new], waited[present]])

        entity, times = joined(entity, owner), joined(times, self.waiting["time"])
        # The sort is stable, so the file's own version of a waiting row comes first, and is the one kept.
        rows = np.lexsort((times, entity))
        rows = rows[(np.diff(entity[rows], prepend=-1) != 0) | (np.diff(times[rows], prepend=0) != 0)]
        kept, firsts = np.unique(entity[rows], return_index=True)
        return Panel(
            None if panel.entities is None else panel.entities.gather(kept),
            np.append(firsts, len(rows)),
            pl.Series(times[rows]).cast(panel.times.dtype),
            joined(panel.inputs, self.waiting["inputs"])[rows],
            joined(panel.target, self.waiting["target"])[rows],
            None if panel.held_out is None else joined(panel.held_out, np.zeros_like(present))[rows],
        )

    def memory(self, panel: Panel, study: Study) -> Memory:
        places = self.places(panel)
        states = {self.features: self._of(places, "states", 0.0)} if "states" in self.read else {}
        return Memory(
            (places >= 0).astype(np.int64),
            self._of(places, "signals", study.task.blank_signals(study.data, 1)),
            None,
            self._of(places, "recent", np.nan) if "recent" in self.read else None,
            states=states,
        )

    def places(self, panel: Panel) -> Integers:
        """Each entity's row here, or −1."""
        ids = pl.Series(self.ids, dtype=pl.String)
        return (
            _ids(panel).replace_strict(ids, np.arange(len(ids)), default=-1, return_dtype=pl.Int64).to_numpy()
        )

    def _of(self, places: Integers, name: str, blank: Any) -> Floats:
        rows = self.read[name][places]
        rows[places < 0] = blank
        return rows


def keep_bookmark(
    folder: Path, job: Job, dataset: Dataset, features: FeatureMap, earlier: Bookmark | None
) -> None:
    """Write where this run leaves off. `dataset` holds the rows that it read."""
    panel = dataset.panel
    if dataset.examples.per_entity:
        ids = (earlier.ids if earlier else []) + _ids(panel).filter(dataset.examples.usable).to_list()
        read = {"ending": _endings(panel, job)[dataset.examples.usable]}
        arrays = stored.nested("read", _stacked(earlier.read, read) if earlier else read)
    elif job.data.time is not None and panel.n_entities * features.n_states <= MAX_STATES:
        ids, arrays = _histories(dataset, features, earlier)
    else:
        return
    header = {"subject": job.subject | {"times": str(panel.times.dtype)}, "features": features.digest}
    # A header cannot hold millions of ids.
    arrays["ids"] = np.frombuffer(json.dumps(ids).encode(), np.uint8)
    write_atomically(
        {folder / BOOKMARK_FILE: stored.pack("bookmark", FORMAT_VERSION, header, arrays)}, private=True
    )


def _histories(dataset: Dataset, features: FeatureMap, earlier: Bookmark | None) -> tuple[list[str], Arrays]:
    panel = dataset.panel
    entity, times, place = panel.entity_of_rows(), panel.ticks(), positions(panel.offsets)
    n_read = np.maximum.reduceat((place + 1) * dataset.examples.usable, panel.offsets[:-1])
    # An entity with nothing read yet keeps what it had: an earlier entry, or none.
    is_read, moved, ids = place < n_read[entity], n_read > 0, _ids(panel)
    so_far = panel.take(np.flatnonzero(is_read))
    study, n_moved = dataset.study, so_far.n_entities
    memory = (
        earlier.memory(so_far, study)
        if earlier
        else Memory(np.zeros(n_moved, np.int64), study.task.blank_signals(study.data, n_moved))
    )
    recent = features.scaling.blank_memory(n_moved) if memory.recent is None else memory.recent
    states = {features.digest: np.zeros((n_moved, features.n_states))} | memory.states
    counted = Dataset(study, so_far, replace(memory, recent=recent, states=states))
    counted.advance([(features, np.zeros((features.n_features, 1)))])
    read = {
        "time": so_far.ticks()[so_far.offsets[1:] - 1],
        "signals": memory.signals,
        "states": states[features.digest],
        "recent": recent,
    }
    rows = {"time": times, "inputs": panel.inputs, "target": panel.target}
    if earlier is None:
        names = ids.filter(moved).to_list()
        places, waiting = np.where(moved, np.cumsum(moved) - 1, -1), None
    else:
        places = earlier.places(panel).copy()
        waiting = _where(earlier.waiting, ~np.isin(earlier.waiting["place"], places))
        added = moved & (places < 0)
        names = earlier.ids + ids.filter(added).to_list()
        places[added] = np.arange(len(earlier.ids), len(names))
        before = {"recent": features.scaling.blank_memory(len(earlier.ids))} | earlier.read
        updates, read = read, _stacked(before, _where(read, added[moved]))
        for name, update in updates.items():
            read[name][places[moved]] = update
    newest = _where(rows | {"place": places[entity]}, ~is_read & (places[entity] >= 0))
    waiting = newest if waiting is None else _stacked(waiting, newest)
    return names, stored.nested("read", read) | stored.nested("waiting", waiting)


def _endings(panel: Panel, job: Job) -> Integers:
    """Each entity's last time, or its length if it has no times, and its label."""
    last = panel.offsets[1:] - 1
    when = np.diff(panel.offsets) if job.data.time is None else panel.ticks()[last]
    return np.column_stack([when, np.nan_to_num(panel.target[last], nan=-1).astype(np.int64)])


def _where(arrays: Arrays, chosen: Flags) -> Arrays:
    return {name: array[chosen] for name, array in arrays.items()}


def _stacked(first: Arrays, second: Arrays) -> Arrays:
    return {name: np.concatenate([array, second[name]]) for name, array in first.items()}


def _ids(panel: Panel) -> pl.Series:
    return pl.Series([""]) if panel.entities is None else panel.entities
