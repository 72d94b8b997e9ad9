"""One run at one site: what each request does."""

import hashlib
import time
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, Field

from esnfed_client.guards.approvals import summary_of
from esnfed_client.guards.policy import Policy
from esnfed_client.release import GuardedWorkspace, ReleaseState
from esnfed_client.workspace import Workspace
from esnfed_core.data.agreement import agreeing
from esnfed_core.errors import Refusal
from esnfed_core.statistics.base import Query
from esnfed_core.statistics.noisy.base import NoisyStatistic
from esnfed_core.tables import Source
from esnfed_core.wire import Blob
from esnfed_protocols import messages as m
from esnfed_protocols.answer import decode_query, packing_of
from esnfed_protocols.pieces import join_pieces
from esnfed_protocols.privacy.mechanism import sharers
from esnfed_protocols.roster import Identity
from esnfed_protocols.secure_sum.masks import MaskSecrets, PairwiseMasks

RunRequest = m.Open | m.Ask | m.Upload | m.Deliver | m.Close


class RunState(BaseModel):
    """What a run cannot rebuild from the site's files. It holds secrets, and never leaves the site."""

    opening: m.Open
    step: int = 0
    used_at: float = Field(default_factory=time.time)
    released: ReleaseState = Field(default_factory=ReleaseState)
    secrets: MaskSecrets = Field(default_factory=MaskSecrets)
    pieces: dict[bytes, Blob] = {}  # of recent queries, by digest
    last_request: bytes = b""
    last_reply: Blob = b""


@dataclass(frozen=True)
class Served:
    """An outcome, and what the audit log says of it."""

    outcome: m.AnyReply
    detail: str = ""
    cohort: tuple[str, ...] = ()
    exact_job: str = ""
    files: dict[str, str] = field(default_factory=dict)
    delivered: Workspace | None = None  # whose own report is now due


class SiteRun:
    def __init__(
        self, state: RunState, identity: Identity, data: Source, policy: Policy, folder: Path
    ) -> None:
        self.state = state
        self._identity = identity
        self._min_cohort = policy.min_cohort
        self._workspace = GuardedWorkspace(state.opening, identity, data, policy, folder)
        self._context = m.run_context(state.opening)

    def serve(self, request: RunRequest) -> Served:
        match request:
            case m.Open():
                return self._open()
            case m.Ask():
                return self._ask(request)
            case m.Upload():
                return self._upload(request)
            case m.Deliver():
                return self._deliver(request)
            case m.Close():
                return Served(m.Done(), "closed")

    def _open(self) -> Served:
        name, job = self._identity.name, self._workspace.job
        tag = self._workspace.open(self.state.released)
        opened = m.Opened(
            site=name,
            data_tag=tag,
            key=self._masks.signed_key() if job.privacy.secure_aggregation else None,
        )
        exact_job = self._workspace.digest if job.privacy.epsilon is None else ""
        return Served(opened, f"{summary_of(job)}, {self._workspace.terms}", exact_job=exact_job)

    def _deliver(self, request: m.Deliver) -> Served:
        delivered = self._workspace.receive(request.files)
        files = {name: sha256.hex() for name, sha256 in request.kept.items()}
        files |= {name: hashlib.sha256(content).hexdigest() for name, content in request.files.items()}
        return Served(m.Done(), f"received {', '.join(request.files)}", files=files, delivered=delivered)

    def _ask(self, request: m.Ask) -> Served:
        query = decode_query(join_pieces(request.query, self.state.pieces)[0])
        # Opening the run has checked that the policy agrees to a job without masks.
        if query.summed and self._workspace.job.privacy.secure_aggregation:
            raise Refusal(f"this job uses secure aggregation, so it answers {query.kind} only under masks")
        values = self._workspace.release(query, self.state.released, n_sharers=1)
        return Served(m.Answered(values=values), _described(query), (self._identity.name,))

    def _upload(self, request: m.Upload) -> Served:
        job = self._workspace.job
        if not job.privacy.secure_aggregation:
            raise Refusal("this job has no secure aggregation")
        content, digest = join_pieces(request.query, self.state.pieces)
        query = decode_query(content)
        if request.cohort is not None:
            self._masks.join(request.cohort)
        masks = self._masks.for_sum(request.step, digest + bytes([request.widened]))
        cohort = self.state.secrets.cohort
        packing = packing_of(
            query, query.shapes(agreeing(job, query.agreed)), len(cohort), widened=request.widened
        )
        n_sharers = sharers(
            len(cohort), masked=True, min_cohort=max(key.min_cohort for key in cohort.values())
        )
        values = self._workspace.release(query, self.state.released, n_sharers=n_sharers)
        # In a private run, not even an overflow may tell of the data.
        overflowed = job.privacy.epsilon is None and not packing.holds(values)
        if overflowed and request.widened:
            raise Refusal("its answer is too large for a sum. Run `esnfed check` there, for extreme values")
        masked = packing.mask(values, masks, overflowed=overflowed)
        return Served(m.Uploaded(masked=masked), _described(query), tuple(cohort))

    @property
    def _masks(self) -> PairwiseMasks:
        return PairwiseMasks(self._identity, self._context, self._min_cohort, self.state.secrets)


def _described(query: Query) -> str:
    if isinstance(query, NoisyStatistic):
        units = "held-out" if query.held_out else "training"
        return f"{query.kind}, with noise for {query.share:.1%} of the {units} units' budget"
    return query.kind
