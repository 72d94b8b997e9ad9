"""The hub's transcript, held against the sites' logs: what each side is known to have said."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from esnfed_client.guards.audit import AUDIT_FILE, AuditLog, Entry
from esnfed_client.kit import SiteKit
from esnfed_core.errors import EsnfedError
from esnfed_protocols import messages as m
from esnfed_protocols.codec import Malformed
from esnfed_protocols.roster import Roster, listed
from esnfed_protocols.signatures import Seal, hub_signed, reply_statement
from esnfed_server.federation.transcript import Began, Kept, Recalled, Received, Record, Sent


class Breach(EsnfedError):
    """Something that an honest run would not show."""


@dataclass
class RecordedRound:
    step: int
    requests: dict[str, m.AnyRequest] = field(default_factory=dict)
    replies: dict[str, m.AnyReply] = field(default_factory=dict)
    unacknowledged: set[str] = field(default_factory=set)  # logged an answer that the transcript lacks

    @property
    def is_question(self) -> bool:
        return any(isinstance(request, m.Ask | m.Upload) for request in self.requests.values())

    @property
    def deliveries(self) -> list[m.Deliver]:
        return list(
            {id(each): each for each in self.requests.values() if isinstance(each, m.Deliver)}.values()
        )

    @property
    def answers(self) -> dict[str, m.Answered | m.Uploaded]:
        return {
            site: each for site, each in self.replies.items() if isinstance(each, m.Answered | m.Uploaded)
        }

    @property
    def silent(self) -> set[str]:
        return self.requests.keys() - self.answers.keys()

    def breach(self, what: str) -> Breach:
        return Breach(f"Step {self.step}: {what}")


Event = RecordedRound | Recalled | Kept


class SiteEvidence:
    """The public files of the sites whose folders were given."""

    def __init__(self, folders: Iterable[Path]) -> None:
        kits = {kit.card().name: kit for kit in map(SiteKit, folders)}
        self.keys = {name: bytes.fromhex(kit.card().signing_key) for name, kit in kits.items()}
        self.logs = {name: AuditLog(kit.folder / AUDIT_FILE) for name, kit in kits.items()}

    def entries(self, run: str) -> dict[str, list[Entry]]:
        logs = {name: log for name, log in self.logs.items() if log.path.exists()}
        return {name: log.signed_entries(run, self.keys[name]) for name, log in logs.items()}


def runs_in(records: Iterable[Record]) -> Iterator[tuple[Began, Iterator[Record]]]:
    began: list[Began] = []

    def number(record: Record) -> int:
        began.extend([record] if isinstance(record, Began) else ())
        return len(began)

    for _, group in groupby(records, number):
        if not isinstance(first := next(group), Began):
            raise Breach("The transcript's beginning was cut off.")
        yield first, group  # noqa: B031


class Evidence:
    """For one run."""

    def __init__(self, began: Began, sites: SiteEvidence) -> None:
        self.run = began.run
        self.roster = Roster(began.keys, allows_absences=began.allows_absences)
        self.opening: m.Open | None = None
        for name, key in sites.keys.items():
            if self.roster.keys.get(name, key) != key:
                raise Breach(f"The transcript gives {name} another key than its card does.")
        # Each entry is taken out when the transcript accounts for it.
        self._logged: dict[str, defaultdict[bytes, list[Entry]]] = {}
        for name, entries in sites.entries(self.run).items():
            if not all(entry.signature for entry in entries):
                raise Breach(f"{name}'s log of this run is not signed, so it was rewritten.")
            self._logged[name] = defaultdict(list)
            for entry in entries:
                self._logged[name][bytes.fromhex(entry.request_sha256)].append(entry)
        self.unseen = set(self.roster.names) - self._logged.keys()

    def events(self, records: Iterable[Record]) -> Iterator[Event]:
        exchange, asked, step = None, dict[str, bytes](), 0
        for record in records:
            if isinstance(record, Received):
                self._take_reply(exchange or RecordedRound(step), record, asked)
                continue
            request = self._request(record, step) if isinstance(record, Sent) else None
            if exchange and (request is None or request.step != step):
                yield self._finished(exchange, asked)
                exchange = None
            if isinstance(record, Sent) and request:
                if request.step < step + (exchange is None) or asked.keys() & record.sites:
                    raise Breach(f"Step {request.step} is out of order, so the transcript was altered.")
                exchange, step = exchange or RecordedRound(request.step), request.step
                exchange.requests |= dict.fromkeys(record.sites, request)
                asked |= dict.fromkeys(record.sites, Seal.of(record.request).sha256)
            elif isinstance(record, Recalled | Kept):
                yield record
        if exchange:
            yield self._finished(exchange, asked)
        self._check_nothing_else()

    def _request(self, record: Sent, step: int) -> m.AnyRequest:
        try:
            request = m.unpack_request(record.request)
        except (Malformed, m.OtherVersion) as error:
            raise Breach(f"After step {step}, a request cannot be read: {error}.") from None
        if self.opening is None and isinstance(request, m.Open):
            self.opening = request
        if self.opening is None or self.opening.roster != self.roster.fingerprint:
            raise Breach("The transcript does not begin by opening a run for its roster, so it was altered.")
        if isinstance(request, m.Check):
            raise Breach(f"Step {request.step}: the hub sounded the sites out on a job, within this run.")
        if isinstance(request, m.Open) and m.run_context(request) != m.run_context(self.opening):
            raise Breach(f"Step {request.step}: the hub opened another run under the same name.")
        if request.run != self.run or not hub_signed(self.opening.hub_key, self.run, Seal.of(record.request)):
            raise Breach(
                f"Step {request.step}: the hub did not sign this request, so the transcript was altered."
            )
        return request

    def _take_reply(self, exchange: RecordedRound, record: Received, asked: dict[str, bytes]) -> None:
        site, seal, request = record.site, Seal.of(record.reply), asked.get(record.site, b"")
        statement = reply_statement(request, seal.sha256)
        if site in exchange.replies or not self.roster.signed(site, statement, seal.signature):
            raise exchange.breach(f"{site} did not sign the reply in the transcript, so that was altered.")
        reply = exchange.replies[site] = m.unpack_reply(record.reply).outcome
        # A site that cannot write its log refuses, and one on another roster takes no part.
        if isinstance(reply, m.Refused | m.OtherRoster):
            return
        self._require_logs([site])
        entries = self._logged[site][request]
        if not any(entry.reply_sha256 == seal.sha256.hex() for entry in entries):
            raise exchange.breach(
                f"{site} signed a reply that its log lacks, so the log is cut or out of date."
            )
        entries[:] = [entry for entry in entries if entry.reply_sha256 != seal.sha256.hex()]

    def _finished(self, exchange: RecordedRound, asked: dict[str, bytes]) -> RecordedRound:
        requests = exchange.requests
        self._require_logs(site for site in requests if isinstance(requests[site], m.Ask | m.Upload))
        for site in asked.keys() & self._logged.keys():
            if any(
                entry.what in ("uploaded", "answered") for entry in self._logged[site].pop(asked[site], ())
            ):
                exchange.unacknowledged.add(site)
        asked.clear()
        return exchange

    def _require_logs(self, sites: Iterable[str]) -> None:
        if missing := self.unseen.intersection(sites):
            raise Breach(
                f"{listed(missing)} took part in run {self.run}, but its card or {AUDIT_FILE} is missing. "
                "Give a folder with both for every member."
            )

    def _check_nothing_else(self) -> None:
        hub_key = self.opening.hub_key if self.opening else b""
        for site, entry in _in_order(self._logged):
            request = Seal(bytes.fromhex(entry.request_sha256), bytes.fromhex(entry.hub_signature))
            what = f"{entry.what} ({m.printable(entry.detail)}) at {entry.time:%Y-%m-%d %H:%M:%S}Z"
            if not hub_key or hub_signed(hub_key, self.run, request):
                raise Breach(
                    f"{site} was sent a request that the transcript lacks, and {what}. "
                    "The hub asked something else in this run, or its transcript was cut."
                )
            raise Breach(f"{site}'s log says that it {what}, but the hub never signed that request.")


def _in_order(logged: Mapping[str, Mapping[bytes, list[Entry]]]) -> list[tuple[str, Entry]]:
    found = [(site, entry) for site, log in logged.items() for entries in log.values() for entry in entries]
    return sorted(found, key=lambda pair: pair[1].time)
