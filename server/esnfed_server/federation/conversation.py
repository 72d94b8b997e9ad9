"""The hub's conversation with the sites of one run: typed requests out, checked replies back."""

import itertools
import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from esnfed_core.errors import EsnfedError
from esnfed_core.wire import Wire
from esnfed_protocols import messages as m
from esnfed_protocols.codec import MAX_OUTLINE_BYTES, Malformed
from esnfed_protocols.digest import as_sent
from esnfed_protocols.job import Job
from esnfed_protocols.pieces import CutQuery
from esnfed_protocols.roster import Roster
from esnfed_protocols.transport import Transport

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
    def __init__(self, job: Job, transport: Transport, roster: Roster, run_id: str) -> None:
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
        }
        self.context = m.run_context(m.Open(run=run_id, step=1, **self._opening))

    def open(self, sites: Collection[str], timeout: float | None = None) -> dict[str, m.Opened]:
        for site in sites:
            self._held.pop(site, None)
        opened = dict(self.exchange(sites, m.Open, self._opening, m.Opened, timeout=timeout))
        for site, reply in opened.items():
            if reply.site != site:
                raise SiteRefused(
                    f"{reply.site} also joined as {site}. Run each site once, with its own kit."
                )
            statement = m.opening_statement(self.context, site, reply.data_tag)
            if not self._roster.signed(site, statement, reply.signature):
                raise SiteRefused(
                    f"{site} does not hold the key that the roster lists for it. Check its kit."
                )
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
        for site, reply in self.exchange(
            queries,
            request,
            lambda site: {"query": queries[site].pieces(held[site]), **fields},
            expected,
            array_bytes=array_bytes,
            timeout=timeout,
        ):
            self._held[site] = queries[site].held_after(held[site])
            yield site, reply

    def exchange(
        self,
        sites: Collection[str],
        request: type[m.Request],
        fields: Mapping[str, Any] | Callable[[str], Mapping[str, Any]],
        expected: type[Expected],
        *,
        array_bytes: int = 0,
        timeout: float | None = None,
    ) -> Iterator[tuple[str, Expected]]:
        """Yield replies as they arrive, leaving out silent sites. Refusals are raised after the last."""
        step = next(self._steps)

        def pack(own_fields: Mapping[str, Any]) -> bytes:
            return m.pack(request(run=self._run_id, step=step, **own_fields))

        common = b"" if callable(fields) else pack(fields)
        requests = _Requests(sites, lambda site: pack(fields(site)) if callable(fields) else common)
        waiting, refusals = set(sites), {}
        self.traffic.exchanges += 1
        for site, content in self._transport.exchange(
            requests, self._timeout if timeout is None else timeout
        ):
            self.traffic.bytes_from_sites += len(content)
            outcome = _read(content, step, array_bytes) if site in waiting else None
            if outcome is None:
                continue
            waiting.remove(site)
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
        self.traffic.bytes_to_sites += sum(requests.sizes.values())
        if refusals:
            raise SiteRefused(_describe(refusals), refusals)


class _Requests(Mapping[str, bytes]):
    """Made when a transport asks for each, so that the hub need not hold a large query once per site."""

    def __init__(self, sites: Collection[str], make: Callable[[str], bytes]) -> None:
        self.sizes = dict.fromkeys(sites, 0)
        self._make = make

    def __getitem__(self, site: str) -> bytes:
        if site not in self.sizes:
            raise KeyError(site)
        content = self._make(site)
        self.sizes[site] = len(content)
        return content

    def __contains__(self, site: object) -> bool:
        return site in self.sizes

    def __iter__(self) -> Iterator[str]:
        return iter(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)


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
