"""A site's data for one run, and the one path by which an answer leaves it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from esnfed_client.guards.approvals import Approvals
from esnfed_client.guards.ledger import Ledger
from esnfed_client.guards.policy import Policy
from esnfed_client.workspace import Workspace
from esnfed_core.arrays import Floats
from esnfed_core.data.agreement import agreeing
from esnfed_core.data.units import parts_are_disjoint
from esnfed_core.errors import Refusal
from esnfed_core.files import write_atomically
from esnfed_core.models.model import MODEL_FILE, Model
from esnfed_core.models.results import VALIDATED_FILE
from esnfed_core.statistics.base import Query
from esnfed_core.statistics.noisy.base import NoisyStatistic
from esnfed_core.tables import Source
from esnfed_core.wire import WireArray
from esnfed_protocols import codec
from esnfed_protocols.answer import count_values, flatten
from esnfed_protocols.digest import SHOWN_DIGITS, job_digest
from esnfed_protocols.job import Job
from esnfed_protocols.messages import Proposal, release
from esnfed_protocols.privacy.mechanism import site_deviation, with_noise
from esnfed_protocols.roster import Identity

# In a run's folder from its delivery until its report is made. It holds the job, as the hub sent it.
REPORT_DUE_FILE = "report-due.json"


class ReleaseState(BaseModel):
    """What a guarded workspace must remember between two messages."""

    data_tag: bytes = b""
    answers: int = 0
    memory: dict[str, WireArray] = {}


class GuardedWorkspace:
    def __init__(
        self, opening: Proposal, identity: Identity, data: Source, policy: Policy, folder: Path
    ) -> None:
        self._opening = opening
        self._identity = identity
        self._data = data
        self._policy = policy
        self._folder = folder

    def open(self, state: ReleaseState) -> bytes:
        """Check the job, the budget and the data. Returns the data's tag."""
        self._check_approval()
        self._check_budget()
        state.data_tag = state.data_tag or self._data_tag
        return self._data_tag

    def obstacles(self, *, may_read: bool) -> Iterator[Exception]:
        """All that would stop the run at its start. As in `open`, a refused job never opens the table."""
        for check in (self._check_approval, self._check_budget):
            try:
                check()
            except Refusal as refusal:
                may_read = False
                yield refusal
        try:
            if may_read:
                _ = self._data_tag
            if may_read and not self._private:
                _ = self._workspace.dataset.parts  # refuses too few rows
        except Exception as error:
            yield error

    def release(self, query: Query, state: ReleaseState, *, n_sharers: int) -> Floats:
        """Every value that leaves the site comes from here. The run masks it, and the site audits it."""
        self._check_approval(state.data_tag)
        workspace = self._workspace
        if self._data_tag != state.data_tag:
            raise Refusal("its data changed during the run. Start the run again")
        if isinstance(query, NoisyStatistic) != self._private:
            raise Refusal(f"a job {'with' if self._private else 'without'} epsilon has no {query.kind} query")
        self._policy.check_query(query, self._rows_to_count)
        shapes = query.shapes(agreeing(self.job, query.agreed))
        count_values(query, shapes)
        if state.answers >= self._policy.max_answers:
            raise Refusal(f"this run has had its policy's max_answers of {self._policy.max_answers:,}")
        state.answers += 1
        if isinstance(query, NoisyStatistic):
            deviation = self._charge(query, n_sharers)
            return with_noise(flatten(workspace.answer(query), shapes), deviation)
        workspace.memory = state.memory
        values = flatten(workspace.answer(query), shapes)
        state.memory = workspace.memory
        return values

    def receive(self, files: Mapping[str, bytes]) -> Workspace:
        self._check_approval()
        # The site runs these models over its data, for its own report.
        for name in files.keys() & {MODEL_FILE, VALIDATED_FILE}:
            members = Model.from_bytes(files[name]).members
            self._policy.check_work(
                [each for member in members for each in member.features.reservoirs], self._rows_to_count
            )
        self._workspace.receive(files)
        write_atomically({self._workspace.results / REPORT_DUE_FILE: self._opening.job})
        return self._workspace

    @cached_property
    def job(self) -> Job:
        try:
            job = Job.model_validate_json(self._opening.job)
        except ValidationError as error:
            raise Refusal(
                f"the job is not valid in its release, {release()}. If the job uses a later release's "
                "settings, upgrade esnfed-flower there"
            ) from error
        self._policy.check_job(job)
        return job

    @cached_property
    def digest(self) -> str:
        return job_digest(self.job)

    @cached_property
    def terms(self) -> str:
        """Why the site answers this job, for its audit log."""
        if self._policy.approval_needed(self.job):
            return f"approved as {self.digest[:SHOWN_DIGITS]}"
        return f"private for {self._policy.unit}"

    def _check_approval(self, data_tag: bytes | None = None) -> None:
        """Before the table is opened, and again for each answer, so that a withdrawal stops a run."""
        needed = self._policy.approval_needed(self.job)
        run = f"{self._opening.run} {self._opening.nonce[:8].hex()}"
        if needed and not Approvals(self._folder).admits(self.digest, run, data_tag):
            raise Refusal(
                f"job {self.digest[:SHOWN_DIGITS]} needs its approval, because {needed.because}. "
                f"Either its operator runs `esnfed site approve SITE JOB`, or {needed.unless}"
            )

    def _check_budget(self) -> None:
        if self._private:
            self._ledger.check_room(self._opening.run, self._opening.job, self.job.privacy)

    @cached_property
    def _ledger(self) -> Ledger:
        policy = self._policy
        return Ledger(self._folder, policy.total_epsilon, policy.total_delta, policy.unit_of(self.job))

    def _charge(self, query: NoisyStatistic, n_sharers: int) -> float:
        """Pay for the answer. Returns the deviation of the noise that this site must add to it."""
        privacy = self.job.privacy
        # Shares add up, except between the training and the held-out units of one cut.
        cut = "whole" if query.blocks is None else f"blocks of {query.blocks.span}"
        part = int(query.held_out and parts_are_disjoint(self.job))
        self._ledger.charge(self._opening.run, self._opening.job, privacy, cut, part, query.share)
        return site_deviation(query.sensitivity, query.share * privacy.rho, n_sharers)

    @property
    def _private(self) -> bool:
        return self.job.privacy.epsilon is not None

    @property
    def _rows_to_count(self) -> int:
        """Whether a private run is refused must not depend on how many rows there are."""
        return 0 if self._private else self._workspace.panel.n_rows

    @cached_property
    def _workspace(self) -> Workspace:
        """Read on first need, which after a restore may be never."""
        opening = self._opening
        return open_workspace(
            opening.job, opening.run, self._identity.name, self._data, self._policy, self._folder
        )

    @cached_property
    def _data_tag(self) -> bytes:
        panel = self._workspace.panel
        if self._private:
            # Even whether the data has changed would tell of one record.
            return self._identity.tag(codec.digest(self._opening.job))
        arrays = (panel.offsets, panel.inputs, panel.target, panel.times.to_physical().to_numpy())
        parts = [np.ascontiguousarray(array).reshape(-1).data for array in arrays]
        held_out = b"" if panel.held_out is None else panel.held_out.tobytes()
        entities = b"" if panel.entities is None else panel.entities.str.join("\n").item().encode()
        return self._identity.tag(codec.digest(self._opening.job, *parts, held_out, entities))


def open_workspace(
    sent_job: bytes, run: str, site: str, data: Source, policy: Policy, folder: Path
) -> Workspace:
    """Reads the table, if the policy, which may have changed since the run opened, allows the job."""
    job = Job.model_validate_json(sent_job)
    policy.check_job(job)
    return Workspace(
        job,
        data,
        policy.file,
        folder,
        run,
        min_records=policy.min_records,
        cache_bytes=policy.cache_megabytes << 20,
        site=site,
        min_new_records=policy.min_new_records,
        differing=policy.differing_in(job),
        customer=policy.customer if policy.unit_of(job) else None,
        # Like the ledger's charge, it is for one run of one job.
        marks_file=f"held-out-{codec.digest(sent_job)[:16].hex()}.json",
    )
