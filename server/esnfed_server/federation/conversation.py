"""The hub's conversation with the sites of one run: typed requests out, checked replies back."""

import itertools
import secrets
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from esnfed_core.errors import EsnfedError
from esnfed_core.wire import Wire
from esnfed_protocols import messages as m
from esnfed_protocols.codec import MAX_OUTLINE_BYTES, Malformed
from esnfed_protocols.digest import as_sent
from esnfed_protocols.job import Job
from esnfed_protocols.pieces import CutQuery
from esnfed_protocols.roster import Roster
from esnfed_protocols.signatures import HubKey, Seal, reply_statement, sign_request
from esnfed_protocols.transport import Transport
from esnfed_server.federation.transcript import Received, Sent, Transcript

Expected = TypeVar("Expected", bound=Wire)


@dataclass
class Traffic:
    sums: int = 0
    exchanges: int = 0
    bytes_to_sites: int = 0
    bytes_from_sites: int = 0


class SiteRefused(EsnfedError):
    """A site refused, or sent something that the protocol does not allow."""

    def __init__(self, message: str, reasons: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.reasons = {site: m.printable(reason) for site, reason in (reasons or {}).items()}


class Conversation:
    def __init__(
        self,
        job: Job,
        transport: Transport,
        roster: Roster,
        run_id: str,
        hub_key: HubKey | None = None,
        transcript: Transcript | None = None,
    ) -> None:
        self._sign = partial(sign_request, hub_key, run_id)
        self._transcript = transcript
        self.traffic = Traffic()
        self.forgotten: set[str] = set()  # sites that have said that the run is not open there
        self.on_other_roster: set[str] = set()
        self._held: defaultdict[str, dict[bytes, int]] = defaultdict(dict)  # each site's pieces of queries
        self._transport = transport
        self._roster = roster
        self._run_id = run_id
        self._timeout = job.federation.timeout
        self._steps = itertools.count(1)
        self._opening: dict[str, Any] = {
            "nonce": secrets.token_bytes(32),
            "job": as_sent(job),
            "roster": roster.fingerprint,
            "hub_key": roster.hub_key,
        }

    def open(self, sites: Collection[str], timeout: float | None = None) -> dict[str, m.Opened]:
        for site in sites:
            self._held.pop(site, None)
        opened = dict(self.exchange(sites, m.Open, self._opening, m.Opened, timeout=timeout))
        self.forgotten -= opened.keys()
        return opened

    def check(self, sites: Collection[str]) -> Iterator[tuple[str, m.Checked]]:
        return self.exchange(sites, m.Check, self._opening, m.Checked)

    def ask(
        self,
        queries: Mapping[str, CutQuery],
        request: type[m.Ask | m.Upload],
        fields: Mapping[str, Any],
        expected: type[Expected],
        *,
        array_bytes: int,
        timeout: float | None = None,
    ) -> Iterator[tuple[str, Expected]]:
        """An exchange in which each site gets only the pieces of its query that it lacks."""
        # Until a site answers, there is no telling what it holds.
        held = {site: self._held.pop(site, {}) for site in queries}
        alike: defaultdict[tuple[CutQuery, frozenset[bytes]], list[str]] = defaultdict(list)
        for site, query in queries.items():
            alike[query, query.known(held[site])].append(site)
        groups = [
            (sites, {"query": query.pieces(known), **fields}) for (query, known), sites in alike.items()
        ]
        for site, reply in self._exchange(groups, request, expected, array_bytes, timeout):
            self._held[site] = queries[site].held_after(held[site])
            yield site, reply

    def exchange(
        self,
        sites: Collection[str],
        request: type[m.Request],
        fields: Mapping[str, Any],
        expected: type[Expected],
        *,
        timeout: float | None = None,
    ) -> Iterator[tuple[str, Expected]]:
        """Yield replies as they arrive, leaving out silent sites. Refusals are raised after the last."""
        return self._exchange([(sites, fields)], request, expected, 0, timeout)

    def _exchange(
        self,
        groups: Sequence[tuple[Collection[str], Mapping[str, Any]]],
        request: type[m.Request],
        expected: type[Expected],
        array_bytes: int,
        timeout: float | None,
    ) -> Iterator[tuple[str, Expected]]:
        if not any(sites for sites, _ in groups):
            return
        step = next(self._steps)
        sent = [
            Sent(
                sites=tuple(sites), request=m.pack(request(run=self._run_id, step=step, **fields), self._sign)
            )
            for sites, fields in groups
        ]
        if self._transcript:
            self._transcript.write(*sent, durable=True)
        requests = {site: each.request for each in sent for site in each.sites}
        self.traffic.bytes_to_sites += sum(map(len, requests.values()))
        hashes: dict[str, bytes] = {}
        for each in sent:
            hashes |= dict.fromkeys(each.sites, Seal.of(each.request).sha256)
        waiting, refusals = set(requests), {}
        self.traffic.exchanges += 1
        for site, content in self._transport.exchange(
            requests, self._timeout if timeout is None else timeout
        ):
            self.traffic.bytes_from_sites += len(content)
            outcome = _read(content, step, array_bytes) if site in waiting else None
            if outcome is None:
                continue
            waiting.remove(site)
            # Every site proves who it is as the run opens. After that, signatures matter only as evidence.
            if self._transcript or isinstance(outcome, m.Opened):
                outcome = self._witnessed(site, hashes[site], content, outcome)
            if isinstance(outcome, expected):
                yield site, outcome
            elif isinstance(outcome, m.Forgotten):
                self.forgotten.add(site)
            elif isinstance(outcome, m.OtherRoster):
                self.on_other_roster.add(site)
            else:
                refusals[site] = (
                    outcome.reason if isinstance(outcome, m.Refused) else "it replied out of turn"
                )
        if refusals:
            raise SiteRefused(_describe(refusals), refusals)

    def _witnessed(self, site: str, request_sha256: bytes, content: bytes, outcome: m.AnyReply) -> m.AnyReply:
        seal = Seal.of(content)
        if self._roster.signed(site, reply_statement(request_sha256, seal.sha256), seal.signature):
            if self._transcript:
                self._transcript.write(Received(site=site, reply=content))
            return outcome
        if isinstance(outcome, m.Opened) and outcome.site != site:
            return m.Refused(
                reason=f"{outcome.site} also joined as {site}. Run each site once, with its own kit"
            )
        if isinstance(outcome, m.Refused | m.OtherRoster):
            return outcome
        return m.Refused(reason="it does not hold the key that the roster lists for it. Check its kit")


def _read(content: bytes, step: int, array_bytes: int) -> m.AnyReply | None:
    """None for a late reply to an earlier request."""
    try:
        reply = m.unpack_reply(content)
    except m.OtherVersion as error:
        return m.Refused(reason=str(error))
    except Malformed:
        return m.Refused(reason="its reply is malformed")
    if reply.step not in (step, 0):
        return None
    if len(content) > array_bytes + MAX_OUTLINE_BYTES:
        return m.Refused(reason="its reply is larger than the query allows")
    return reply.outcome


def _describe(refusals: Mapping[str, str]) -> str:
    """Every site that refused, with each reason once."""
    by_reason: dict[str, list[str]] = {}
    for site in sorted(refusals):
        by_reason.setdefault(m.printable(refusals[site]).rstrip(". "), []).append(site)
    return " ".join(
        f"{first} refused: {reason}."
        + (f" {', '.join(others)} also refused, for that reason." if others else "")
        for reason, (first, *others) in by_reason.items()
    )
