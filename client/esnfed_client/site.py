"""The only way out of a site: a request comes in as bytes, and an audited reply goes back."""

import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter

from esnfed_client.faults import reason_for_hub
from esnfed_client.guards.audit import AUDIT_FILE, AuditLog
from esnfed_client.guards.policy import Policy
from esnfed_client.release import GuardedWorkspace
from esnfed_client.run import RunRequest, RunState, Served, SiteRun
from esnfed_client.workspace import Workspace
from esnfed_core.errors import Refusal
from esnfed_core.files import is_nearly_full
from esnfed_core.models.model import MODEL_FILE
from esnfed_core.tables import Source
from esnfed_protocols import codec
from esnfed_protocols import messages as m
from esnfed_protocols.roster import Identity
from esnfed_protocols.signatures import Seal, hub_signed, reply_statement

logger = logging.getLogger(__name__)


class _Snapshot(BaseModel):
    version: Literal[1] = 1
    runs: list[RunState]


_SNAPSHOT = TypeAdapter(_Snapshot)


class Site:
    """`folder` holds the audit log, the approvals, the privacy ledger and runs/<run>/.

    Only a site whose folder is temporary passes `durable=False`: its replies do not wait for the disk.
    `on_delivery` gets each workspace whose own report is now due. The reply waits, so it must be quick.
    """

    def __init__(
        self,
        identity: Identity,
        data: Source,
        policy: Policy,
        folder: Path,
        *,
        durable: bool = True,
        on_delivery: Callable[[Workspace], None] = lambda workspace: None,
    ) -> None:
        self.identity = identity
        self.name = identity.name
        self.policy = policy
        self.folder = folder
        self._data = data
        self._on_delivery = on_delivery
        self._audit = AuditLog(folder / AUDIT_FILE, durable=durable, sign=identity.sign)
        self._runs: dict[str, tuple[SiteRun, threading.Lock]] = {}
        self._runs_lock = threading.Lock()

    def handle(self, request: bytes, *, repeatable: bool = True) -> bytes:
        """Never raises, and may be called from several threads.

        A run's latest request, sent again, gets the same reply and releases nothing new. A transport that
        never sends one twice passes `repeatable=False`, and the site then keeps no copy of the reply.
        """
        seal, message = Seal.of(request), None
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            message = self._read(request, seal)
            if isinstance(message, m.Check):
                return self._send(message, seal, self._check(message))
            if isinstance(message, m.Open) and message.roster != self.identity.roster.fingerprint:
                return self._send(message, seal, self._on_other_roster(message))
            found = self._find_run(message)
        except Exception as error:
            return self._send(message, seal, self._refuse(message, error))
        if found is None:
            return self._send(message, seal, Served(m.Forgotten()))
        run, lock = found
        with lock:
            state = run.state
            if seal.sha256 == state.last_request:
                return state.last_reply
            if message.step <= state.step:
                replay = Refusal("it has already served this step of the run")
                return self._send(message, seal, self._refuse(message, replay))
            state.step, state.last_request, state.last_reply = message.step, b"", b""
            served = self._serve(run, message)
            reply = self._send(message, seal, served)
            state.used_at = time.time()
            if repeatable:
                state.last_request, state.last_reply = seal.sha256, reply
        if served.delivered:
            self._on_delivery(served.delivered)
        self._log_start_or_end(message, served)
        self._settle(run, message, served)
        return reply

    def expire_idle_runs(self) -> None:
        """Every request does this. A long-lived process calls it too, to free memory when none comes."""
        oldest = time.time() - 60 * self.policy.idle_minutes
        with self._runs_lock:
            for name, (run, lock) in list(self._runs.items()):
                if run.state.used_at < oldest and not lock.locked():
                    logger.info("Run %s is forgotten, because the hub has left it idle.", name)
                    del self._runs[name]

    def snapshot(self) -> bytes:
        """The open runs, secrets included, for a node that starts a process for each message."""
        with self._runs_lock:
            return codec.encode(_Snapshot(runs=[run.state for run, _ in self._runs.values()]))

    def restore(self, snapshot: bytes) -> None:
        """Only ever restore the latest snapshot: an older one would let a mask be used twice."""
        states = codec.decode(bytearray(snapshot), _SNAPSHOT).runs
        with self._runs_lock:
            known, self._runs = self._runs, {}
            for state in states:
                entry = known.get(state.opening.run)
                if entry is None or entry[0].state.opening != state.opening:
                    entry = self._new_run(state)
                entry[0].state = state
                self._runs[state.opening.run] = entry

    def _read(self, request: bytes, seal: Seal) -> m.AnyRequest:
        message, hub_key = m.unpack_request(request), self.identity.roster.hub_key
        names_another = isinstance(message, m.Proposal) and message.hub_key != hub_key
        if names_another or (hub_key and not hub_signed(hub_key, message.run, seal)):
            raise Refusal("the request is not signed by the hub in its roster")
        return message

    def _find_run(self, message: m.AnyRequest) -> tuple[SiteRun, threading.Lock] | None:
        self.expire_idle_runs()
        with self._runs_lock:
            entry = self._runs.get(message.run)
            if not isinstance(message, m.Open):
                return entry
            if entry is None or m.run_context(entry[0].state.opening) != m.run_context(message):
                entry = self._runs[message.run] = self._new_run(RunState(opening=message))
            return entry

    def _check(self, proposal: m.Check) -> Served:
        now, on_other_roster = time.time(), proposal.roster != self.identity.roster.fingerprint
        workspace = GuardedWorkspace(proposal, self.identity, self._data, self.policy, self.folder)
        obstacles = {str(error): error for error in workspace.obstacles(may_read=not on_other_roster)}
        refusals = tuple(self._refuse(proposal, error).detail for error in obstacles.values())
        if is_nearly_full(self.folder):
            refusals += ("its disk is nearly full. Its operator should free some space",)
        checked = m.Checked(
            release=m.release(),
            time=now,
            min_cohort=self.policy.min_cohort,
            on_other_roster=on_other_roster,
            refusals=refusals,
        )
        return Served(checked, "would refuse" if refusals or on_other_roster else "would accept")

    def _log_start_or_end(self, message: m.AnyRequest, served: Served) -> None:
        if isinstance(served.outcome, m.Opened):
            logger.info("Run %s opens: %s.", message.run, m.printable(served.detail))
        elif isinstance(message, m.Close):
            folder = self.folder / "runs" / message.run
            result = f"Its model is in {folder}" if os.path.exists(folder / MODEL_FILE) else "No model came"  # noqa: PTH110 (never raises)
            logger.info("Run %s ends. %s.", message.run, result)

    def _on_other_roster(self, opening: m.Open) -> Served:
        own, hubs = self.identity.roster.fingerprint[:16], opening.roster[:16]
        detail = f"its roster ({own}) is not the hub's ({hubs}). Run `esnfed site join` with the current one"
        logger.warning("%s cannot take part: %s", self.name, detail)
        return Served(m.OtherRoster(), detail)

    def _new_run(self, state: RunState) -> tuple[SiteRun, threading.Lock]:
        return SiteRun(state, self.identity, self._data, self.policy, self.folder), threading.Lock()

    def _settle(self, run: SiteRun, message: m.AnyRequest, served: Served) -> None:
        """Forget a run that closed or never opened. One that did open may push out the stalest."""
        opening = isinstance(message, m.Open)
        with self._runs_lock:
            if isinstance(message, m.Close) or (opening and isinstance(served.outcome, m.Refused)):
                if message.run in self._runs and self._runs[message.run][0] is run:
                    del self._runs[message.run]
            elif opening and len(self._runs) > self.policy.max_open_runs:
                del self._runs[min(self._runs, key=lambda name: self._runs[name][0].state.used_at)]

    def _serve(self, run: SiteRun, message: RunRequest) -> Served:
        try:
            return run.serve(message)
        except Exception as error:
            return self._refuse(message, error)

    def _send(self, message: m.AnyRequest | None, seal: Seal, served: Served) -> bytes:
        run, step = (message.run, message.step) if message else ("", 0)
        hashes: list[bytes] = []

        def sign(sha256: bytes) -> bytes:
            hashes.append(sha256)
            return self.identity.sign(reply_statement(seal.sha256, sha256))

        try:
            reply = m.pack(m.Reply(step=step, outcome=served.outcome), sign)
            self._audit.append(
                run=run,
                what=served.outcome.kind,
                detail=served.detail,
                cohort=served.cohort,
                exact_job=served.exact_job,
                files=served.files,
                size=len(reply),
                request_sha256=seal.sha256.hex(),
                hub_signature=seal.signature.hex() if message else "",
                reply_sha256=hashes[0].hex(),
            )
        except Exception as error:
            logger.error("%s cannot write %s (%s)", self.name, self._audit.path, type(error).__name__)
            reason = "it cannot write its audit log. Its operator should check the disk and its permissions"
            return m.pack(m.Reply(step=step, outcome=m.Refused(reason=reason)), sign)
        return reply

    def _refuse(self, message: m.AnyRequest | None, error: Exception) -> Served:
        reason = reason_for_hub(error, message, self.name, self.folder)
        return Served(m.Refused(reason=reason), reason)
