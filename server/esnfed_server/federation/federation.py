"""The one operation that strategies are written in: a sum over sites."""

import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_protocols import codec
from esnfed_protocols import messages as m
from esnfed_protocols.answer import count_values, unflatten
from esnfed_protocols.job import Job
from esnfed_protocols.queries import Query
from esnfed_protocols.roster import NAME_PATTERN, Roster, listed, refuse_repeated_names
from esnfed_protocols.secure_sum.ring import ring_for
from esnfed_protocols.transport import Transport
from esnfed_server.federation.journal import Journal
from esnfed_server.federation.link import Link, SitesLost
from esnfed_server.federation.summing import MaskedSums, Total, check_shape, plain_sum

Progress = Callable[[str], None]

_POLL_SECONDS = 0.1
_CLOSING_SECONDS = 5.0
# A site that opens the run but then never finishes the sum must not hold the others for ever.
_RETURNS_PER_SUM = 2


class CohortChanged(EsnfedError):
    """A member stayed away, but the quorum holds. `sites` is now the rest: train again from the start."""


class Federation:
    """A context manager: entering opens the run at every connected site, and leaving closes it.

    The first finished sum fixes the cohort, and every later total is over exactly those sites.
    """

    def __init__(
        self,
        job: Job,
        transport: Transport,
        roster: Roster,
        *,
        run_id: str,
        checkpoint: Path | None = None,
        progress: Progress = lambda message: None,
    ) -> None:
        self.job = job
        self.sites: tuple[str, ...] = ()
        self._quorum = job.quorum(len(roster.names))
        self._masked = job.privacy.secure_aggregation
        self._check_limits(roster, run_id)
        self._transport = transport
        self._roster = roster
        self._progress = progress
        self._link = Link(job, transport, roster, run_id)
        self.traffic = self._link.traffic
        self._masked_sums = MaskedSums(self._link)
        self._journal = None if checkpoint is None else Journal(checkpoint)
        self._data_tags: dict[str, bytes] = {}
        # Under differential privacy, noise protects a site that leaves, and asking again would spend budget.
        self._fixes_cohort = job.privacy.epsilon is None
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

    def sum(self, query: Query) -> dict[str, Floats]:
        shapes = query.shapes(self.job)
        n_values = count_values(query, shapes, masked=self._masked)
        content = codec.encode(query)
        key = codec.digest(content) if self._journal else b""
        total = self._journal.replay(key) if self._journal else None
        if total is None:
            total, cohort = self._sum_despite_losses(query, content, n_values)
            self._keep(cohort)
            self._fixed = self._fixes_cohort
            if self._journal:
                self._journal.record({site: self._data_tags[site] for site in cohort}, key, total)
        self.traffic.sums += 1
        return unflatten(total, shapes)

    def each(
        self, queries: Mapping[str, Query], timeout: float | None = None
    ) -> dict[str, dict[str, Floats]]:
        """Each named site's own answer. Sites silent for `timeout` seconds (the job's) are left out.

        So is a site that has restarted. It has lost its workspace's memory, and can be asked again.
        """
        shapes = {site: query.shapes(self.job) for site, query in queries.items()}
        sizes = {site: count_values(query, shapes[site], masked=False) for site, query in queries.items()}
        answers = {}
        for site, reply in self._link.exchange(
            queries,
            m.Ask,
            lambda site: {"query": codec.encode(queries[site])},
            m.Answered,
            array_bytes=8 * max(sizes.values(), default=0),
            timeout=timeout,
        ):
            check_shape(site, reply.values.shape == (sizes[site],))
            answers[site] = unflatten(reply.values.copy(), shapes[site])
        self._reopen(self._link.forgotten & queries.keys(), timeout)
        return {site: answers[site] for site in queries if site in answers}

    def deliver(self, files: Mapping[str, bytes]) -> None:
        def send(sites: Collection[str]) -> set[str]:
            return {site for site, _ in self._link.exchange(sites, m.Deliver, {"files": files}, m.Done)}

        missing = set(self.sites) - send(self.sites)
        if restarted := self._reopen(missing & self._link.forgotten, None):
            missing -= send(restarted)
        if missing:
            self._progress(f"The result did not reach {listed(missing)}. Send them the model file.")

    def _check_limits(self, roster: Roster, run_id: str) -> None:
        n_sites = len(roster.names)
        if not re.fullmatch(NAME_PATTERN, run_id):
            raise EsnfedError(f"{run_id!r:.80} cannot name a run. Use up to 64 letters, digits, '_' or '-'.")
        if self._quorum > n_sites:
            raise EsnfedError(
                f"federation.min_sites is {self._quorum}, but there are {n_sites} sites. Lower it."
            )
        if self._masked and n_sites > m.MAX_MASKED_SITES:
            raise EsnfedError(
                f"Secure aggregation takes up to {m.MAX_MASKED_SITES} sites, and there are {n_sites:,}. "
                "Use fewer, or set privacy.secure_aggregation = false."
            )

    def _open(self) -> None:
        everyone = set(self._roster.names)
        deadline = time.monotonic() + self.job.federation.wait
        if absent := everyone - self._connected():
            self._progress(f"Waiting up to {self.job.federation.wait:g} s for {listed(absent)} to connect")
        while everyone - self._connected() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        self.sites = tuple(sorted(everyone & self._connected()))
        self._require_quorum(self.sites, "did not connect", "wait")
        opened = self._link.open(self.sites)
        self._require_quorum(opened, "did not answer", "timeout")
        self._data_tags = {site: reply.data_tag for site, reply in opened.items()}
        resumed = self._journal.resume(self._data_tags) if self._journal else ()
        if resumed:
            self._progress("Resuming from the checkpoint")
        self.sites = self._roster.names
        self._keep(resumed or opened)
        self._fixed = self._fixes_cohort and bool(resumed)
        self._masked_sums.start_from({site: reply.advert for site, reply in opened.items() if reply.advert})

    def _close(self) -> None:
        # A site that misses this lets the run expire.
        timeout = min(_CLOSING_SECONDS, self.job.federation.timeout)
        with suppress(EsnfedError):
            sites = {*self.sites, *self._data_tags}.intersection(self._transport.connected())
            list(self._link.exchange(sorted(sites), m.Close, {}, m.Done, timeout=timeout))

    def _connected(self) -> set[str]:
        names = self._transport.connected()
        refuse_repeated_names(names)
        return set(names)

    def _sum_despite_losses(self, query: Query, content: bytes, n_values: int) -> Total:
        attempt = self._masked_sums.sum if self._masked else partial(plain_sum, self._link)
        returns: Counter[str] = Counter()
        while True:
            needed = len(self.sites) if self._fixed else self._quorum
            try:
                return attempt(self.sites, needed, content, n_values, ring_for(query.raw_units))
            except SitesLost as lost:
                missing = set(lost.names)
            if len(self.sites) - len(missing) < needed:
                returns.update(missing)
                missing -= self._wait_for({site for site in missing if returns[site] <= _RETURNS_PER_SUM})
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
                time.sleep(_POLL_SECONDS)
        return back

    def _reopen(self, sites: set[str], timeout: float | None) -> set[str]:
        if not sites:
            return set()
        self._masked_sums.start_from({})
        opened = self._link.open(sorted(sites), timeout)
        for site, reply in opened.items():
            if reply.data_tag != self._data_tags.get(site):
                raise EsnfedError(f"{site} came back with different data. Start the run again.")
            self._progress(f"{site} is back")
        return set(opened)

    def _go_on_without(self, missing: set[str]) -> None:
        rest = set(self.sites) - missing
        self._require_quorum(rest, "stopped answering", "timeout")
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

    def _require_quorum(self, present: Collection[str], what_happened: str, setting: str) -> None:
        if len(present) < self._quorum:
            raise EsnfedError(
                f"{listed(set(self._roster.names) - set(present))} {what_happened}, which leaves "
                f"{len(present)} of the {self._quorum} sites needed. Check those sites, or raise "
                f"federation.{setting} (now {getattr(self.job.federation, setting):g} s)."
            )
