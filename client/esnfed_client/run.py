"""One run at one site: what each request does, and the one path by which an answer leaves."""

import logging
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from esnfed_client.guard import RepeatGuard
from esnfed_client.ledger import Ledger
from esnfed_client.policy import Policy
from esnfed_client.sketch import sketch_records
from esnfed_client.workspace import Workspace
from esnfed_core.arrays import Floats
from esnfed_core.errors import Refusal
from esnfed_core.model import MODEL_FILE, Model
from esnfed_core.results import VALIDATED_FILE
from esnfed_core.tables import Source
from esnfed_protocols import codec
from esnfed_protocols import messages as m
from esnfed_protocols.answer import count_values, decode_query, flatten
from esnfed_protocols.codec import Blob
from esnfed_protocols.job import Job
from esnfed_protocols.privacy.mechanism import sharers, site_deviation, with_noise
from esnfed_protocols.queries import Query
from esnfed_protocols.queries.private import NoisyQuery, parts_are_disjoint
from esnfed_protocols.roster import Identity
from esnfed_protocols.secure_sum.member import Member, Secrets
from esnfed_protocols.secure_sum.ring import ring_for
from esnfed_protocols.wire import WireArray

logger = logging.getLogger(__name__)


class RunState(BaseModel):
    """What a run cannot rebuild from the site's files. It holds secrets, and never leaves the site."""

    opening: m.Open
    step: int = 0
    answers: int = 0
    used_at: float = Field(default_factory=time.time)
    data_tag: bytes = b""
    secrets: Secrets = Field(default_factory=Secrets)
    memory: dict[str, WireArray] = {}
    last_request: bytes = b""
    last_reply: Blob = b""


@dataclass(frozen=True)
class Served:
    """An outcome, and what the audit log says of it."""

    outcome: m.Outcome
    detail: str = ""
    cohort: tuple[str, ...] = ()


class Run:
    def __init__(
        self, state: RunState, identity: Identity, data: Source, policy: Policy, folder: Path
    ) -> None:
        self.state = state
        self._identity = identity
        self._data = data
        self._policy = policy
        self._folder = folder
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
                return self._receive(request)
            case m.Close():
                return Served(m.Done(), "closed")

    def _open(self) -> Served:
        if self._private:
            self._ledger.check_room(self.state.opening.run, self.state.opening.job, self._job.privacy)
        name, tag = self._identity.name, self._data_tag
        self.state.data_tag = self.state.data_tag or tag
        masked = self._job.privacy.secure_aggregation
        opened = m.Opened(
            site=name,
            data_tag=tag,
            signature=self._identity.sign(m.opening_statement(self._context, name, tag)),
            advert=self._advertise() if masked else None,
        )
        return Served(opened, f"{self._job.strategy.name} on {', '.join(self._job.data.names)}")

    def _ask(self, request: m.Ask) -> Served:
        query = decode_query(request.query)
        # Opening the run has checked that the policy agrees to a job without masks.
        if query.summed and self._job.privacy.secure_aggregation:
            raise Refusal(f"this job uses secure aggregation, so it answers {query.kind} only under masks")
        values = self._release(query, n_masking=0)
        return Served(m.Answered(values=values), _described(query), (self._identity.name,))

    def _upload(self, request: m.Upload) -> Served:
        query = decode_query(request.query)
        masks = self._member.upload_masks(request.sealed, codec.digest(request.query))
        masked = ring_for(query.raw_units).mask(self._release(query, n_masking=len(request.sealed)), masks)
        uploaded = m.Uploaded(masked=masked, next_advert=self._advertise())
        return Served(uploaded, _described(query), tuple(sorted(request.sealed)))

    def _release(self, query: Query, *, n_masking: int) -> Floats:
        """Every value that leaves the site comes from here. The caller masks it, and the site audits it."""
        workspace = self._workspace
        if self._data_tag != self.state.data_tag:
            raise Refusal("its data changed during the run. Start the run again")
        if isinstance(query, NoisyQuery) != self._private:
            raise Refusal(f"a job {'with' if self._private else 'without'} epsilon has no {query.kind} query")
        self._policy.check_query(query, self._rows_to_count)
        shapes = query.shapes(self._job)
        count_values(query, shapes, masked=n_masking > 0)
        if self.state.answers >= self._policy.max_answers:
            raise Refusal(f"this run has had its policy's max_answers of {self._policy.max_answers:,}")
        self.state.answers += 1
        if isinstance(query, NoisyQuery):
            self._charge(query)
            rho, n_sharers = query.share * self._job.privacy.rho, sharers(n_masking, masked=n_masking > 0)
            deviation = site_deviation(query.sensitivity, rho, n_sharers)
            return with_noise(flatten(workspace.answer(query), shapes), deviation)
        workspace.memory = self.state.memory
        values = flatten(workspace.answer(query), shapes)
        self.state.memory = workspace.memory
        if self._guard:
            self._guard.admit_records()
        return values

    def _charge(self, query: NoisyQuery) -> None:
        """Shares add up, except between the training and the held-out units of one cut."""
        opening, job = self.state.opening, self._job
        cut = "whole" if query.blocks is None else f"blocks of {query.blocks.span}"
        part = int(query.held_out and parts_are_disjoint(job))
        self._ledger.charge(opening.run, opening.job, job.privacy, cut, part, query.share)

    def _receive(self, request: m.Deliver) -> Served:
        # The site runs these models over its data, for its own report.
        for name in request.files.keys() & {MODEL_FILE, VALIDATED_FILE}:
            members = Model.from_bytes(request.files[name]).members
            self._policy.check_work([member.reservoir for member in members], self._rows_to_count)
        self._workspace.memory = self.state.memory
        try:
            self._workspace.receive(request.files)
        except Exception as error:
            # The site's own report is made from its data, so the hub may not learn whether that worked.
            if not self._private:
                raise
            logger.warning(
                "%s could not finish its own report (%s)", self._identity.name, type(error).__name__
            )
        return Served(m.Done(), f"received {', '.join(request.files)}")

    def _confirm(self, request: m.Confirm) -> Served:
        signature = self._member.confirm(request.survivors)
        survivors = tuple(sorted(set(request.survivors)))
        if self._guard:
            self._guard.check_cohort(survivors)
        return Served(m.Confirmed(signature=signature), cohort=survivors)

    def _unmask(self, request: m.Unmask) -> Served:
        survivors, shares = self._member.unmask(request.signatures)
        next_sealed = self._member.share(request.next_adverts)
        if self._guard:
            self._guard.admit_cohort(survivors)
        return Served(m.Unmasked(shares=shares, next_sealed=next_sealed), cohort=survivors)

    def _advertise(self) -> m.Advert:
        return self._member.advertise(self._policy.min_cohort)

    @property
    def _member(self) -> Member:
        return Member(self._identity, self._context, self.state.secrets)

    @property
    def _private(self) -> bool:
        return self._job.privacy.epsilon is not None

    @property
    def _rows_to_count(self) -> int:
        """Whether a private run is refused must not depend on how many rows there are."""
        return 0 if self._private else self._workspace.panel.n_rows

    @property
    def _ledger(self) -> Ledger:
        return Ledger(self._folder, self._policy.total_epsilon, self._policy.total_delta)

    @cached_property
    def _job(self) -> Job:
        try:
            job = Job.model_validate_json(self.state.opening.job)
        except ValidationError as error:
            raise Refusal("the job is not valid") from error
        self._policy.check_job(job)
        return job

    @cached_property
    def _guard(self) -> RepeatGuard | None:
        policy = self._policy
        # Noise does the guard's work in a private run, where its refusals would tell of the data.
        if self._private or (policy.allow_cohort_changes and policy.min_new_records == 0):
            return None
        sketch = sketch_records(self._workspace.panel, self._job, policy.file.columns, self._data)
        return RepeatGuard(self._folder, policy, sketch)

    @cached_property
    def _workspace(self) -> Workspace:
        """Read on first need, which after a restore may be never."""
        policy = self._policy
        return Workspace(
            self._job,
            self._data,
            policy.file,
            self._folder,
            self.state.opening.run,
            min_records=policy.min_records,
            cache_bytes=policy.cache_megabytes << 20,
            site=self._identity.name,
            min_new_records=policy.min_new_records,
        )

    @cached_property
    def _data_tag(self) -> bytes:
        panel = self._workspace.panel
        if self._private:
            # Even whether the data has changed would tell of one record.
            return self._identity.tag(codec.digest(self.state.opening.job))
        arrays = (panel.offsets, panel.inputs, panel.target, panel.times.to_physical().to_numpy())
        parts = [np.ascontiguousarray(array).reshape(-1).data for array in arrays]
        held_out = b"" if panel.held_out is None else panel.held_out.tobytes()
        entities = b"" if panel.entities is None else panel.entities.str.join("\n").item().encode()
        return self._identity.tag(codec.digest(self.state.opening.job, *parts, held_out, entities))


def _described(query: Query) -> str:
    if isinstance(query, NoisyQuery):
        return f"{query.kind}, with noise for {query.share:.1%} of the run's budget"
    return query.kind
