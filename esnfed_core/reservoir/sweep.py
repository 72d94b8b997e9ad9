"""One pass over a panel, shared out among lanes and threads.

A long history is cut into pieces that run side by side. A reservoir forgets, so a piece that starts some
steps early reaches the true state. That is checked, never assumed: each piece's start is compared with the
end of the piece before it, and mended if they differ. Where a history is cut depends on that history alone.
"""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from esnfed_core.arrays import Flags, Floats, Integers
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir import kernel
from esnfed_core.reservoir.layout import LANES, edges, ranges
from esnfed_core.reservoir.threads import in_threads, most_threads, threads_for

T = TypeVar("T")

_MAX_PIECES = 16 * LANES
_PROBE_STEPS = 16
_SEAM_TOLERANCE = 3e-14
_BLOCK_VALUES = 1 << 18
_MIN_BLOCK_ROWS = 256
# Multiply-adds that a node's activation is worth.
_NODE_COST = 20
_NOWHERE = np.empty((0, 0))


class Sweep:
    """Pieces are numbered with the whole histories first, then the cut ones, each in time order."""

    def __init__(
        self,
        layout: Any,
        size: int,
        inputs: Floats,
        spans: tuple[Integers, Integers],
        states: Floats | None,
        shortest_cut: int,
    ) -> None:
        self.layout, self.size, self.inputs, self.states = layout, size, inputs, states
        self.n_features = 1 + inputs.shape[1] + size
        self.block_rows = max(_MIN_BLOCK_ROWS, _BLOCK_VALUES // self.n_features)
        self._end_states: Floats | None = None
        firsts, lengths = spans
        self.n_entities = len(lengths)
        leads = self._forgetting_times(firsts, lengths, shortest_cut)
        whole, cut = np.flatnonzero(leads == 0), np.flatnonzero(leads)
        # Each lane repeats `lead` steps. A second set of lanes gives a second thread work, so it comes early.
        room = lengths[cut] // (LANES * leads[cut])
        counts = np.minimum(_MAX_PIECES, LANES * np.where(room < 4, 1, np.maximum(2, room // 32 * 2)))
        owners, ranks = np.repeat(cut, counts), ranges(np.zeros_like(counts), counts)
        start, stop = (lengths[owners] * (ranks + i) // np.repeat(counts, counts) for i in (0, 1))

        self.n_whole = len(whole)
        self.entities = np.concatenate([whole, owners])
        self.firsts = np.concatenate([firsts[whole], firsts[owners] + start])
        self.lengths = np.concatenate([lengths[whole], stop - start])
        self._seams = np.flatnonzero(ranks)
        self._lasts = edges(counts)[1:] - 1
        self._leads = np.minimum(leads[owners], start)
        self._starts = self._start_states(owners)
        self._ends = np.empty_like(self._starts)
        self._guessed = np.zeros(len(owners), bool)

    def over(
        self,
        consume: Callable[[list[Integers]], T],
        end_states: Floats | None = None,
        row_cost: int = 0,
        max_threads: int = _MAX_PIECES,
    ) -> list[T]:
        """Gives each thread a fixed share of the batches. If a seam had to be mended, does it all again."""
        self._end_states = end_states
        batches = self.batches()
        work = int(self.lengths.sum()) * (len(self.layout[3]) + _NODE_COST * self.size + row_cost)
        count = max(1, min(threads_for(work), max_threads, len(batches)))
        results = in_threads(lambda thread: consume(batches[thread::count]), count)
        if self._mend():
            results.clear()
            results = in_threads(lambda thread: consume(batches[thread::count]), count)
        if end_states is not None:
            end_states[self.entities[self.n_whole + self._lasts]] = self._ends[self._lasts]
        return results

    def settle(self) -> None:
        """Finds the true start of every piece, for a consumer that cannot start again."""
        if batches := self._batched(np.arange(self.n_whole, len(self.lengths))):
            count = min(most_threads(), len(batches))
            in_threads(lambda thread: self.fill(batches[thread::count]), count)
            self._mend()

    def batches(self) -> list[Integers]:
        return self._batched(np.arange(len(self.lengths)))

    def fill(self, batches: list[Integers], features: Floats | None = None) -> None:
        """Runs each piece to its end, and writes its rows of `features` if they are wanted."""
        out, mode = (_NOWHERE, kernel.DISCARD) if features is None else (features, kernel.KEEP)
        for batch in batches:
            states = self._open(batch)
            self._run((self.firsts[batch], self.lengths[batch], self.firsts[batch]), states, out, mode)
            self._close(batch, states)

    def totals(self, batch: Integers) -> Floats:
        """The sum of z over each piece."""
        states, totals = self._open(batch), np.zeros((len(batch), self.n_features))
        self._run(
            (self.firsts[batch], self.lengths[batch], np.arange(len(batch))), states, totals, kernel.ADD
        )
        self._close(batch, states)
        return totals

    def blocks(self, batches: list[Integers], reuse: bool = True) -> Iterator[tuple[Integers, Floats]]:
        """Row numbers and their z. With `reuse`, a block lasts only until the next one."""
        buffer = _NOWHERE
        for batch in batches:
            states = self._open(batch)
            firsts, lengths = self.firsts[batch], self.lengths[batch]
            window = self.block_rows // min(len(batch), LANES)
            for done in range(0, lengths[0], window):
                steps = np.minimum(np.maximum(lengths - done, 0), window)
                places = edges(steps)
                if not reuse or len(buffer) < places[-1]:
                    buffer = np.empty((places[-1], self.n_features))
                self._run((firsts + done, steps, places[:-1]), states, buffer, kernel.KEEP)
                yield (
                    np.arange(places[-1]) + (firsts + done - places[:-1]).repeat(steps),
                    buffer[: places[-1]],
                )
            self._close(batch, states)

    def _run(self, plan: tuple[Integers, ...], states: Floats, out: Floats, mode: int) -> None:
        if not kernel.advance(self.layout, self.inputs, np.array(plan).T.copy(), states, out, mode):
            raise EsnfedError(
                "The reservoir's states blew up to infinity. Lower spectral_radius or input_scaling, "
                "or use a bounded activation such as tanh."
            )

    def _batched(self, pieces: Integers) -> list[Integers]:
        """Longest first, in whole sets of lanes: one set, or as many as fill a block."""
        pieces = pieces[np.argsort(-self.lengths[pieces], kind="stable")]
        batches, done = [], 0
        while done < len(pieces):
            count = LANES * max(1, self.block_rows // (LANES * max(1, int(self.lengths[pieces[done]]))))
            batches.append(pieces[done : done + count])
            done += count
        return batches

    def _start_states(self, entities: Integers) -> Floats:
        return np.zeros((len(entities), self.size)) if self.states is None else self.states[entities]

    def _open(self, batch: Integers) -> Floats:
        states = self._start_states(self.entities[batch])
        if len(self._seams):
            is_cut = batch >= self.n_whole
            cut = batch[is_cut] - self.n_whole
            new = cut[~self._guessed[cut]]
            leads = self._leads[new]
            self._starts[new] = self._after(self._starts[new], self.firsts[self.n_whole + new] - leads, leads)
            self._guessed[new] = True
            states[is_cut] = self._starts[cut]
        return states

    def _close(self, batch: Integers, states: Floats) -> None:
        if self._end_states is not None:
            self._end_states[self.entities[batch]] = states
        is_cut = batch >= self.n_whole
        self._ends[batch[is_cut] - self.n_whole] = states[is_cut]

    def _after(self, states: Floats, firsts: Integers, lengths: Integers) -> Floats:
        """Where these rows lead from these states. A guess may blow up: it then agrees with nothing."""
        order = np.argsort(-lengths, kind="stable")
        moved = states[order]
        plan = np.column_stack([firsts, lengths, firsts])[order]
        kernel.advance(self.layout, self.inputs, plan, moved, _NOWHERE, kernel.DISCARD)
        return moved[np.argsort(order)]

    def _forgetting_times(self, firsts: Integers, lengths: Integers, shortest_cut: int) -> Integers:
        """Per entity, the steps after which two starts agree, with a margin; 0 if cutting would not pay."""
        leads = np.zeros(len(lengths), np.int64)
        waiting = np.flatnonzero(lengths >= shortest_cut)
        pairs = np.tile([np.zeros(self.size), np.cos(np.arange(self.size)) / 4], (len(waiting), 1, 1))
        done = 0
        while len(waiting):
            steps = max(_PROBE_STEPS, done // 4)
            rows = np.repeat(firsts[waiting] + done, 2)
            pairs = self._after(pairs.reshape(-1, self.size), rows, np.full(len(rows), steps))
            pairs = pairs.reshape(-1, 2, self.size)
            done += steps
            lead, agreed = done * 5 // 4, _agree(pairs[:, 0], pairs[:, 1])
            pays = lengths[waiting] >= lead * LANES // 2
            leads[waiting[agreed & pays]] = lead
            waiting, pairs = waiting[pays & ~agreed], pairs[pays & ~agreed]
        return leads

    def _mend(self) -> bool:
        """Reruns pieces from their forerunners' ends until all seams agree. Returns whether any did not."""
        rounds = 0
        while len(torn := self._seams[~_agree(self._starts[self._seams], self._ends[self._seams - 1])]):
            if rounds >= 2:
                # This history is not being forgotten, so only its first tear can be mended for good.
                torn = torn[np.unique(self.entities[self.n_whole + torn], return_index=True)[1]]
            self._starts[torn] = self._ends[torn - 1]
            self.fill(self._batched(self.n_whole + torn))
            rounds += 1
        return rounds > 0


def _agree(first: Floats, second: Floats) -> Flags:
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.abs(first - second).max(axis=1)
    agreed: Flags = np.isfinite(gaps) & (gaps <= _SEAM_TOLERANCE * np.abs(second).max(axis=1))
    return agreed
