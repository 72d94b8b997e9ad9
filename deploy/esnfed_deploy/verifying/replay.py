"""A federation that answers `learn` from the evidence, and checks each of the hub's queries on the way."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Query
from esnfed_deploy.verifying.comparison import Comparison, Differs
from esnfed_deploy.verifying.evidence import Breach, Event, RecordedRound
from esnfed_protocols import messages as m
from esnfed_protocols.answer import decode_query, packing_of
from esnfed_protocols.job import Job
from esnfed_protocols.pieces import join_pieces
from esnfed_protocols.roster import Roster, listed
from esnfed_protocols.secure_sum.packing import Overflow, RunningTotal
from esnfed_server.federation.attendance import Attendance
from esnfed_server.federation.conversation import Traffic
from esnfed_server.federation.federation import CohortChanged, Federation
from esnfed_server.federation.summing import add_reply
from esnfed_server.federation.transcript import Recalled


class Abandoned(Exception):
    """The hub went no further."""


class Total(NamedTuple):
    query: Query
    cohort: tuple[str, ...]
    values: Floats


class Replay(Federation):
    """It has no sites to open or close, and replaces the two ways in which a federation reaches them."""

    def __init__(
        self,
        job: Job,
        roster: Roster,
        events: Iterator[Event],
        comparison: Comparison,
        totals: dict[bytes, Total],
    ) -> None:
        """`totals` are those of the interrupted runs that this one may recall. It adds its own."""
        self.job, self.sites, self.traffic = job, (), Traffic()
        self.notes: list[str] = []
        self._attendance = Attendance(job, roster)
        self._events = events
        self._comparison = comparison
        self._totals = totals
        self._pieces: defaultdict[str, dict[bytes, bytes]] = defaultdict(dict)
        self._joined: tuple[str, ...] = ()  # the cohort whose keys all its members hold
        self._unfinished: tuple[RecordedRound, bytes] | None = None  # and its query's digest
        self._withheld: RecordedRound | None = None  # a try at this sum for which every site did upload
        self._ahead: RecordedRound | None = None
        self._fixed = False
        self._widened = set()

    def _total(self, query: Query, shapes: Shapes, repeat: bool) -> Floats:
        total = None
        while total is None:
            event = self._next_question()
            if isinstance(event, Recalled):
                total = self._recalled(event, query)
            else:
                self._follow_cohort(event)
                total = self._added(event, query, shapes)
        self._fixed = True
        self._comparison.take_total(query, total.values)
        return total.values.copy()

    def _answers(
        self, queries: Mapping[str, Query], n_values: int, timeout: float | None
    ) -> dict[str, Floats]:
        if not queries:
            return {}
        exchange = self._next_question()
        if not isinstance(exchange, RecordedRound) or exchange.requests.keys() != queries.keys():
            raise Breach(f"The job calls for an answer each from {listed(queries)}. The hub asked otherwise.")
        for site, query in queries.items():
            self._compare(query, self._sent(exchange, site)[0], f"Step {exchange.step}")
        return {site: each.values for site, each in exchange.answers.items() if isinstance(each, m.Answered)}

    def _next_question(self) -> RecordedRound | Recalled:
        if ahead := self._ahead:
            self._ahead = None
            return ahead
        for event in self._events:
            if isinstance(event, Recalled) or (isinstance(event, RecordedRound) and event.is_question):
                return event
            if isinstance(event, RecordedRound) and event.deliveries:
                raise event.breach("the hub delivered a model before the job had one.")
        if self._unfinished and (unread := self._unfinished[0].unacknowledged):
            self.notes.append(
                f"{listed(unread)} logged an upload for the last step, which the transcript lacks."
            )
        raise Abandoned

    def _recalled(self, event: Recalled, query: Query) -> Total:
        where = f"Sum {self.traffic.sums + 1}, from the checkpoint"
        total = self._totals.get(event.query)
        if total is None or (self._fixed and total.cohort != self.sites):
            raise Breach(f"{where}: the interrupted run has no such total.")
        self._compare(query, total.query, where)
        self.sites = total.cohort
        return total

    def _follow_cohort(self, exchange: RecordedRound) -> None:
        """Only a site that has just been lost may leave, and none may join."""
        cohort = tuple(sorted(exchange.requests))
        if len(cohort) < self._attendance.quorum or not set(cohort) <= set(self._attendance.invited):
            raise exchange.breach(f"the roster and the job do not allow a total over {listed(cohort)}.")
        gone = set(self.sites) - set(cohort)
        lost = self._unfinished[0].silent if self._unfinished else set()
        if self.sites and not (set(cohort) <= set(self.sites) and gone <= lost):
            raise exchange.breach(f"the hub asked {listed(cohort)}, but the cohort was {listed(self.sites)}.")
        if self._unfinished and (last := self._unfinished[0]).unacknowledged:
            self.notes.append(f"Step {last.step}: {_called_lost(last)}. No total can be subtracted from it.")
            if lost <= last.unacknowledged:
                self._withheld = last
        if gone and self._withheld:
            raise self._withheld.breach(
                f"{_called_lost(self._withheld)}. It went on without {listed(gone)}, so if the upload did "
                "arrive, the hub can subtract the repeated sum from the first, and read that site's own."
            )
        self.sites = cohort
        if gone and self._fixed:
            self.notes.append(
                f"{listed(gone)} left at step {exchange.step}, so the hub has totals with and without it."
            )
            self._ahead, self._unfinished, self._fixed = exchange, None, False
            raise CohortChanged

    def _added(self, exchange: RecordedRound, query: Query, shapes: Shapes) -> Total | None:
        """None if the hub had to ask again."""
        sent = {digest: theirs for theirs, digest in (self._sent(exchange, site) for site in self.sites)}
        if len(sent) > 1 or not self._were_told_alike(exchange):
            raise exchange.breach("the hub sent different queries or cohorts to different sites.")
        ((digest, theirs),) = sent.items()
        if self._unfinished and self._unfinished[1] != digest:
            raise exchange.breach(f"it should repeat step {self._unfinished[0].step} to the byte.")
        self._compare(query, theirs, f"Step {exchange.step}")
        self._unfinished, self._joined = (exchange, digest), () if exchange.silent else self.sites
        if exchange.silent:
            return None
        packing = packing_of(theirs, shapes, len(self.sites), widened=query.kind in self._widened)
        total = RunningTotal(packing)
        try:
            for site, reply in exchange.answers.items():
                add_reply(total, packing, site, reply)
            self._totals[digest] = Total(theirs, self.sites, total.read())
        except Overflow:
            self._widened.add(query.kind)
            return None
        except EsnfedError:
            raise exchange.breach("the uploads are no total, because their masks do not cancel.") from None
        self._unfinished = self._withheld = None
        return self._totals[digest]

    def _were_told_alike(self, exchange: RecordedRound) -> bool:
        """Two halves that each mask among themselves would add up rightly, and show both subtotals."""
        told = [request.cohort for request in exchange.requests.values() if isinstance(request, m.Upload)]
        return all(tuple(sorted(self._joined if keys is None else keys)) == self.sites for keys in told)

    def _sent(self, exchange: RecordedRound, site: str) -> tuple[Query, bytes]:
        request = exchange.requests[site]
        try:
            if isinstance(request, m.Ask | m.Upload):
                content, digest = join_pieces(request.query, self._pieces[site])
                return decode_query(content), digest
        except Refusal:
            pass
        raise exchange.breach(f"what the hub sent {site} is no query.")

    def _compare(self, ours: Query, theirs: Query, where: str) -> None:
        if ours.kind != theirs.kind:
            raise Breach(f"{where}: the hub asked for {theirs.kind}, where the job calls for {ours.kind}.")
        try:
            self._comparison.check_query(ours, theirs)
        except Differs as difference:
            raise Breach(f"{where}: the query is not the one that the job calls for: {difference}.") from None


def _called_lost(exchange: RecordedRound) -> str:
    return f"{listed(exchange.unacknowledged)} made an upload that the hub called lost"
