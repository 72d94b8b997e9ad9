"""One run at one site: what each request does."""

import time
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from esnfed_client.guards.approvals import summary_of
from esnfed_client.guards.policy import Policy
from esnfed_client.release import GuardedWorkspace, ReleaseState
from esnfed_core.errors import Refusal
from esnfed_core.tables import Source
from esnfed_core.wire import Blob
from esnfed_protocols import codec
from esnfed_protocols import messages as m
from esnfed_protocols.answer import decode_query
from esnfed_protocols.queries import Query
from esnfed_protocols.queries.private import NoisyQuery
from esnfed_protocols.roster import Identity
from esnfed_protocols.secure_sum.member import Member, Secrets
from esnfed_protocols.secure_sum.ring import ring_for


class RunState(BaseModel):
    """What a run cannot rebuild from the site's files. It holds secrets, and never leaves the site."""

    opening: m.Open
    step: int = 0
    used_at: float = Field(default_factory=time.time)
    released: ReleaseState = Field(default_factory=ReleaseState)
    secrets: Secrets = Field(default_factory=Secrets)
    last_request: bytes = b""
    last_reply: Blob = b""


@dataclass(frozen=True)
class Served:
    """An outcome, and what the audit log says of it."""

    outcome: m.Outcome
    detail: str = ""
    cohort: tuple[str, ...] = ()


class SiteRun:
    def __init__(
        self, state: RunState, identity: Identity, data: Source, policy: Policy, folder: Path
    ) -> None:
        self.state = state
        self._identity = identity
        self._min_cohort = policy.min_cohort
        self._workspace = GuardedWorkspace(state.opening, identity, data, policy, folder)
        self._context = m.run_context(state.opening)

    def serve(self, request: m.AnyRequest) -> Served:
        match request:
            case m.Open():
                return self._open()
            case m.Ask():
                return self._ask(request)
            case m.Advertise():
                return Served(m.Advertised(advert=self._advertise()))
            case m.Share():
                sealed = self._member.share(request.adverts)
                return Served(m.Shared(sealed=sealed), cohort=tuple(sealed))
            case m.Upload():
                return self._upload(request)
            case m.Confirm():
                return self._confirm(request)
            case m.Unmask():
                return self._unmask(request)
            case m.Deliver():
                self._workspace.receive(request.files, self.state.released)
                return Served(m.Done(), f"received {', '.join(request.files)}")
            case m.Close():
                return Served(m.Done(), "closed")

    def _open(self) -> Served:
        name, job = self._identity.name, self._workspace.job
        tag = self._workspace.open(self.state.released)
        opened = m.Opened(
            site=name,
            data_tag=tag,
            signature=self._identity.sign(m.opening_statement(self._context, name, tag)),
            advert=self._advertise() if job.privacy.secure_aggregation else None,
        )
        return Served(opened, f"{summary_of(job)}, {self._workspace.terms}")

    def _ask(self, request: m.Ask) -> Served:
        query = decode_query(request.query)
        # Opening the run has checked that the policy agrees to a job without masks.
        if query.summed and self._workspace.job.privacy.secure_aggregation:
            raise Refusal(f"this job uses secure aggregation, so it answers {query.kind} only under masks")
        values = self._workspace.release(query, self.state.released, n_masking=0)
        return Served(m.Answered(values=values), _described(query), (self._identity.name,))

    def _upload(self, request: m.Upload) -> Served:
        query = decode_query(request.query)
        masks = self._member.upload_masks(request.sealed, codec.digest(request.query))
        values = self._workspace.release(query, self.state.released, n_masking=len(request.sealed))
        masked = ring_for(query.raw_units).mask(values, masks)
        uploaded = m.Uploaded(masked=masked, next_advert=self._advertise())
        return Served(uploaded, _described(query), tuple(sorted(request.sealed)))

    def _confirm(self, request: m.Confirm) -> Served:
        signature = self._member.confirm(request.survivors)
        survivors = tuple(sorted(set(request.survivors)))
        if guard := self._workspace.guard:
            guard.check_cohort(survivors)
        return Served(m.Confirmed(signature=signature), cohort=survivors)

    def _unmask(self, request: m.Unmask) -> Served:
        survivors, shares = self._member.unmask(request.signatures)
        next_sealed = self._member.share(request.next_adverts)
        if guard := self._workspace.guard:
            guard.admit_cohort(survivors)
        return Served(m.Unmasked(shares=shares, next_sealed=next_sealed), cohort=survivors)

    def _advertise(self) -> m.Advert:
        return self._member.advertise(self._min_cohort)

    @property
    def _member(self) -> Member:
        return Member(self._identity, self._context, self.state.secrets)


def _described(query: Query) -> str:
    if isinstance(query, NoisyQuery):
        units = "held-out" if query.held_out else "training"
        return f"{query.kind}, with noise for {query.share:.1%} of the {units} units' budget"
    return query.kind
