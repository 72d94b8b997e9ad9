"""The one operation that strategies are written in: a sum over sites."""

import hashlib
import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from esnfed_core.arrays import Floats
from esnfed_core.data.agreement import Agreed, agreeing
from esnfed_core.errors import EsnfedError
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Query
from esnfed_protocols import messages as m
from esnfed_protocols.answer import count_values, packing_of, unflatten
from esnfed_protocols.job import Job
from esnfed_protocols.pieces import CutQuery
from esnfed_protocols.privacy.mechanism import sharers
from esnfed_protocols.roster import NAME_PATTERN, Roster, listed, refuse_repeated_names
from esnfed_protocols.secure_sum.packing import Overflow
from esnfed_protocols.transport import Transport
from esnfed_server.federation.attendance import POLL_SECONDS, Attendance
from esnfed_server.federation.conversation import Conversation
from esnfed_server.federation.journal import Journal
from esnfed_server.federation.summing import MaskedSums, SitesLost, check_shape, plain_sum
from esnfed_server.federation.transcript import Kept, Recalled, Transcript
from esnfed_server.kit import HubKit

Progress = Callable[[str], None]

_CLOSING_SECONDS = 5.0
# A site that opens the run but then never finishes the sum must not hold the others for ever.
_RETURNS_PER_SUM = 2


class CohortChanged(EsnfedError):
    """A member stayed away, but the quorum holds. `sites` is now the rest: train again from the start."""


class SumLost(EsnfedError):
    """A sum went unfinished, though sites may have paid for it. The run is ready for another."""


class Federation:
    """A context manager: entering opens the run at every connected site, and leaving closes it.

    The first finished sum fixes the cohort, and every later total is over exactly those sites.
    """

    _as_written: Job | None = None
    _agreed: Agreed | None = None

    def __init__(
        self,
        job: Job,
        transport: Transport,
        roster: Roster,
        *,
        run_id: str,
        kit: HubKit | None = None,
        checkpoint: Path | None = None,
        progress: Progress = lambda message: None,
    ) -> None:
        self.job = job
        self.sites: tuple[str, ...] = ()
        self._masked = job.privacy.secure_aggregation
        self._check_limits(roster, run_id)
        self._attendance = Attendance(job, roster)
        self._transport = transport
        self._progress = progress
        is_exact = job.privacy.epsilon is None
        self._transcript = Transcript(kit.runs, run_id, roster) if kit and is_exact else None
        hub_key = kit.authority_key() if kit else None
        self._conversation = Conversation(job, transport, roster, run_id, hub_key, self._transcript)
        self.traffic = self._conversation.traffic
        self._masked_sums = MaskedSums(self._conversation)
        self._journal = None if checkpoint is None else Journal(checkpoint, run_id)
        self._opened: dict[str, m.Opened] = {}
        self._losses: Counter[str] = Counter()  # of each site, since the last total
        self._widened: set[str] = set()  # the kinds of query whose bounds some answer has broken
        # Under differential privacy, starting again with fewer sites would spend the budget twice.
        self._fixes_cohort = is_exact
        self._fixed = False

    def __enter__(self) -> Self:
        try:
            self._open()
        except EsnfedError:
            self._close()
            raise
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """The checkpoint is deleted only when the block ends without an error."""
        self._close()
        if error_type is None and self._journal:
            self._journal.discard()

    @property
    def sharers(self) -> int:
        """In a private run each site adds the variance that a total needs, divided by this."""
        min_cohort = max((key.min_cohort for key in self._keys.values()), default=1)
        return sharers(len(self.sites), masked=self._masked, min_cohort=min_cohort)

    def agree(self, agreed: Agreed) -> None:
        """Fill in keys that the job leaves open, in place of any agreed before. Later queries carry them."""
        self._as_written = self._as_written or self.job
        self.job, self._agreed = agreeing(self._as_written, agreed), agreed

    def sum(self, query: Query, *, repeat: bool = True) -> dict[str, Floats]:
        """When a site is lost it asks again or, without `repeat`, raises `SumLost`."""
        query = self._stamped(query)
        shapes = query.shapes(self.job)
        total = self._total(query, shapes, repeat)
        self.traffic.sums += 1
        return unflatten(total, shapes)

    def each(
        self, queries: Mapping[str, Query], timeout: float | None = None
    ) -> dict[str, dict[str, Floats]]:
        """Each named site's own answer. Sites silent for `timeout` seconds (the job's) are left out.

        So is a site that has restarted. It has lost its workspace's memory, and can be asked again.
        """
        queries = {site: self._stamped(query) for site, query in queries.items()}
        shapes = {site: query.shapes(self.job) for site, query in queries.items()}
        sizes = {site: count_values(query, shapes[site]) for site, query in queries.items()}
        answers = self._answers(queries, max(sizes.values(), default=0), timeout)
        for site, values in answers.items():
            check_shape(site, values.shape == (sizes[site],))
        return {site: unflatten(answers[site].copy(), shapes[site]) for site in queries if site in answers}

    def deliver(self, files: Mapping[str, bytes], kept: Mapping[str, bytes] | None = None) -> None:
        """Sites log the hashes of the files that are `kept` at the hub, for a later run's auditor."""
        kept = kept or {}
        if self._transcript:
            self._transcript.write(*(Kept(name=name, content=content) for name, content in kept.items()))
        fields = {"files": files, "kept": {name: hashlib.sha256(kept[name]).digest() for name in kept}}

        def send(sites: Collection[str]) -> set[str]:
            replies = self._conversation.exchange(sites, m.Deliver, fields, m.Done)
            return {site for site, _ in replies}

        missing = set(self.sites) - send(self.sites)
        if restarted := self._reopen(missing & self._conversation.forgotten, None):
            missing -= send(restarted)
        if missing:
            self._progress(f"The result did not reach {listed(missing)}. Send them the model file.")

    def _total(self, query: Query, shapes: Shapes, repeat: bool) -> Floats:
        cut = CutQuery(query)
        if self._journal and (total := self._journal.replay(cut.digest)) is not None:
            if self._transcript:
                self._transcript.write(Recalled(query=cut.digest))
            return total
        total = self._sum_despite_losses(query, shapes, cut, repeat)
        self._losses.clear()
        self._fixed = self._fixes_cohort
        if self._journal:
            self._journal.record(self._data_tags, cut.digest, total)
        return total

    def _answers(
        self, queries: Mapping[str, Query], n_values: int, timeout: float | None
    ) -> dict[str, Floats]:
        cut = {site: CutQuery(query) for site, query in queries.items()}
        replies = self._conversation.ask(
            cut, m.Ask, {}, m.Answered, array_bytes=8 * n_values, timeout=timeout
        )
        answers = {site: reply.values for site, reply in replies}
        self._reopen(self._conversation.forgotten & queries.keys(), timeout)
        return answers

    def _stamped(self, query: Query) -> Query:
        return query.model_copy(update={"agreed": self._agreed}) if self._agreed else query

    def _check_limits(self, roster: Roster, run_id: str) -> None:
        n_sites = len(roster.names)
        if not re.fullmatch(NAME_PATTERN, run_id):
            raise EsnfedError(f"{run_id!r:.80} cannot name a run. Use up to 64 letters, digits, '_' or '-'.")
        if self._masked and n_sites > m.MAX_MASKED_SITES:
            raise EsnfedError(
                f"Secure aggregation takes up to {m.MAX_MASKED_SITES} sites, and there are {n_sites:,}. "
                "Use fewer, or set privacy.secure_aggregation = false."
            )

    def _open(self) -> None:
        attendance = self._attendance
        self.sites = tuple(attendance.gather(self._connected, self._progress))
        attendance.require(self.sites, "did not connect", "wait")
        self._opened = self._conversation.open(self.sites)
        if elsewhere := self._conversation.on_other_roster:
            attendance.require_despite_rosters(self.sites, elsewhere)
            self._progress(f"{listed(elsewhere)} must pin the hub's roster, with `esnfed site join`")
        if len(self._opened) < attendance.quorum:
            self._wait_for(set(self.sites) - self._opened.keys() - elsewhere)
        attendance.require(self._opened, "did not answer", "timeout")
        self.sites = attendance.invited
        self._keep(self._resume() or self._opened)

    def _resume(self) -> tuple[str, ...]:
        """The checkpoint's cohort, if the run can go on from there."""
        if not self._journal:
            return ()
        cohort = self._journal.resume({site: reply.data_tag for site, reply in self._opened.items()})
        if len(cohort) < self._attendance.quorum or (
            self._transcript and not self._transcript.go_on_from(self._journal.latest_run)
        ):
            self._journal.disown()
            return ()
        self._progress("Resuming from the checkpoint")
        self._fixed = self._fixes_cohort
        return cohort

    def _close(self) -> None:
        # A site that misses this lets the run expire.
        timeout = min(_CLOSING_SECONDS, self.job.federation.timeout)
        with suppress(EsnfedError):
            sites = {*self.sites, *self._opened}.intersection(self._transport.connected())
            list(self._conversation.exchange(sorted(sites), m.Close, {}, m.Done, timeout=timeout))

    def _connected(self) -> set[str]:
        names = self._transport.connected()
        refuse_repeated_names(names)
        return set(names)

    @property
    def _keys(self) -> dict[str, m.SignedKey]:
        return {site: key for site in self.sites if (key := self._opened[site].key)}

    @property
    def _data_tags(self) -> dict[str, bytes]:
        return {site: self._opened[site].data_tag for site in self.sites}

    def _sum_despite_losses(self, query: Query, shapes: Shapes, cut: CutQuery, repeat: bool) -> Floats:
        losses = self._losses
        while True:
            widened = query.kind in self._widened
            packing = packing_of(query, shapes, len(self.sites), widened=widened)
            try:
                if self._masked:
                    return self._masked_sums.sum(self._keys, cut, packing, widened=widened)
                return plain_sum(self._conversation, self.sites, cut, packing)
            except Overflow:
                if widened:
                    raise
                self._widened.add(query.kind)
            except SitesLost as lost:
                losses.update(lost.names)
                self._regroup(lost.names, {site for site in lost.names if losses[site] <= _RETURNS_PER_SUM})
                if not repeat:
                    raise SumLost(f"{listed(lost.names)} did not finish a sum.") from None

    def _regroup(self, missing: set[str], may_return: set[str]) -> None:
        """Wait for sites that the run needs. The others stay in it only if they are back already."""
        minimums = [key.min_cohort for site, key in self._keys.items() if site not in missing]
        needed = len(self.sites) if self._fixed else max([self._attendance.quorum, *minimums])
        if len(self.sites) - len(missing) < needed:
            missing -= self._wait_for(may_return)
        else:
            missing -= self._reopen(may_return & self._conversation.forgotten, None)
        if missing:
            self._go_on_without(missing)

    def _wait_for(self, sites: set[str]) -> set[str]:
        """Those that come back within the job's timeout."""
        deadline = time.monotonic() + self.job.federation.timeout
        back: set[str] = set()
        if sites:
            self._progress(f"Lost {listed(sites)}. Waiting up to {self.job.federation.timeout:g} s")
        while back != sites and (left := deadline - time.monotonic()) > 0:
            back |= self._reopen((sites - back) & self._connected(), left)
            if back != sites:
                time.sleep(POLL_SECONDS)
        return back

    def _reopen(self, sites: set[str], timeout: float | None) -> set[str]:
        if not sites:
            return set()
        opened = self._conversation.open(sorted(sites), timeout)
        for site, reply in opened.items():
            if reply.data_tag != self._opened.get(site, reply).data_tag:
                raise EsnfedError(f"{site} came back with different data. Start the run again.")
            self._progress(f"{site} is back")
        self._opened |= opened
        return set(opened)

    def _go_on_without(self, missing: set[str]) -> None:
        rest = set(self.sites) - missing
        self._attendance.require(rest, "stopped answering", "timeout")
        if not self._fixed:
            self._keep(rest)
            return
        self.sites, self._fixed = tuple(sorted(rest)), False
        if self._journal:
            self._journal.disown()
        raise CohortChanged(f"{listed(missing)} stopped answering during the run. {len(rest)} sites remain.")

    def _keep(self, cohort: Collection[str]) -> None:
        if left_out := set(self.sites) - set(cohort):
            self._progress(f"Going on without {listed(left_out)}")
        self.sites = tuple(sorted(cohort))
