"""What a site's operator permits. The hub can neither read nor change it."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self, get_args

import tomli_w
from pydantic import Field, field_validator, model_validator

from esnfed_core.errors import Refusal
from esnfed_core.reservoir import Reservoir
from esnfed_core.settings import SettingsFile
from esnfed_core.statistics.base import Query
from esnfed_core.tables.headers import Selection
from esnfed_core.tables.settings import FileSettings, fold
from esnfed_protocols.job import Job
from esnfed_protocols.privacy import rho_of
from esnfed_protocols.privacy.settings import Delta, Epsilon
from esnfed_protocols.queries import AnyQuery

Count = Annotated[int, Field(ge=1)]
DEFAULT_MAX_EPSILON = 1.0
# The roster now says whether a total may leave a site out.
_RETIRED_KEYS = ("approved_cohorts", "allow_cohort_changes")


class ApprovalNeeded(NamedTuple):
    because: str
    unless: str  # the change after which the job would need none


class Policy(SettingsFile):
    """`Policy()` is the safe default. docs/security.md and docs/privacy.md explain each key."""

    version: int = 2
    file: FileSettings = Field(default_factory=FileSettings)
    columns: tuple[str, ...] | None = None  # as the site's file spells them; None permits all
    differing_columns: tuple[str, ...] = ()  # whose values really are far larger or smaller than other sites'

    summed_queries: tuple[str, ...] | None = None  # None permits all
    unsummed_queries: tuple[str, ...] = ()
    allow_unmasked: bool = False

    min_cohort: Annotated[int, Field(ge=1, le=256)] = 3
    min_records: Count = 20
    min_new_records: Annotated[int, Field(ge=0)] = 10  # in a run that resumes another

    # The unit of privacy, in the columns of the site's file.
    require_entity: str | None = None
    require_time: str | None = None  # without require_entity, the unit is one row of a single series
    customer: str | None = None  # the entities that share a value of it are one unit

    max_epsilon: Epsilon | None = None  # of a job that needs no approval, at total_delta
    require_epsilon: Epsilon | None = None  # of any job, approved or not
    total_epsilon: Epsilon = 4  # of all private runs together
    total_delta: Delta = 1e-5

    max_nodes: Count = 5_000
    max_operations: Annotated[float, Field(gt=0)] = 1e15  # multiply-adds behind one answer
    max_answers: Count = 1_000_000  # in one run
    max_open_runs: Count = 4
    idle_minutes: Annotated[float, Field(gt=0)] = 60
    cache_megabytes: Annotated[int, Field(ge=0)] = 512

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        table = {key: value for key, value in table.items() if key not in _RETIRED_KEYS}
        if table.get("version") != 1:
            return table
        # Version 1 wrote its default total into every policy, so a 10 there was nobody's choice.
        return {key: value for key, value in table.items() if (key, value) != ("total_epsilon", 10)} | {
            "version": 2
        }

    @model_validator(mode="after")
    def _check_customer(self) -> Self:
        if self.customer is not None and (self.require_entity is None or self.file.wide):
            raise ValueError("customer groups the entities of a long table. Set require_entity too.")
        return self

    @model_validator(mode="after")
    def _check_placing(self) -> Self:
        # A line that is added at the end of the file falls into its last table.
        for key in self.file.columns.keys() & {"require_entity", "require_time"}:
            raise ValueError(f"{key} stands under [file.columns]. Move it to the top of the file.")
        return self

    @field_validator("summed_queries", "unsummed_queries")
    @classmethod
    def _refuse_unknown_kinds(cls, kinds: tuple[str, ...] | None, info: Any) -> tuple[str, ...] | None:
        known = _query_kinds(summed=info.field_name == "summed_queries")
        for kind in kinds or ():
            if kind not in known:
                raise ValueError(f"{kind!r} is not one of these kinds: {', '.join(known)}.")
        return kinds

    @classmethod
    def default_for(cls, job: Job) -> Self:
        """The policy of a new site whose operator has named the unit that this job uses."""
        data = job.data
        if data.entity is None:
            return cls(require_time=data.time)
        time = data.time if data.wide else None
        return cls(require_entity=data.entity, require_time=time, file=FileSettings(wide=data.wide))

    @classmethod
    def permitting(cls, job: Job, n_sites: int) -> Self:
        """For simulated sites, which one person owns and so has nothing to keep from."""
        return cls(
            unsummed_queries=tuple(job.strategy.unsummed_queries()),
            allow_unmasked=not job.privacy.secure_aggregation,
            min_cohort=max(min(3, n_sites - len(job.federation.leave_out), job.quorum(n_sites)), 1),
            min_records=1,
            min_new_records=0,
            total_epsilon=1000,
            total_delta=job.privacy.delta,
            max_nodes=1 << 30,
            max_operations=1e30,
            max_answers=1 << 60,
            # The sites share one machine's memory.
            cache_megabytes=min(512, 2048 // n_sites),
        )

    def to_toml(self) -> bytes:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True)).encode()

    @property
    def unit(self) -> str | None:
        """What one unit of privacy is, in words."""
        if self.customer is not None:
            return f"all rows of one {self.customer}"
        if self.require_entity is not None:
            return f"all rows of one {self.require_entity}"
        return None if self.require_time is None else f"the row of one {self.require_time}"

    def unit_of(self, job: Job) -> str | None:
        """The unit, if the job keeps to it. ε is only as good as its unit, which the hub must not choose."""
        data, own = job.data, self.own_names(job)
        entity, time = (None if name is None else own[name] for name in (data.entity, data.time))
        if self.file.wide:
            # Each column is a unit, so one that the hub made the time or the marks would steer all the rest.
            keeps = time == self.require_time and data.held_out is None
        else:
            # Read as wide, each row would lie in every unit.
            keeps = self.require_time in (None, time) and not (data.wide and self.file.wide is None)
        return self.unit if keeps and entity == self.require_entity else None

    def own_names(self, job: Job) -> dict[str, str]:
        """For each of the job's columns, the name that the reader will look for in this site's file."""
        return dict(zip(job.data.names, Selection(job.data, self.file).own_names, strict=True))

    def differing_in(self, job: Job) -> tuple[str, ...]:
        """`differing_columns`, by the job's names."""
        differing = set(map(fold, self.differing_columns))
        return tuple(name for name, own in self.own_names(job).items() if fold(own) in differing)

    def approval_needed(self, job: Job) -> ApprovalNeeded | None:
        """None for a private job within the ceiling on ε, and for the site's own unit."""
        ceiling = self.max_epsilon or self.require_epsilon or DEFAULT_MAX_EPSILON
        faults = []
        if not self._is_within(job, ceiling):
            faults.append(
                ApprovalNeeded(
                    "it is not private"
                    if job.privacy.epsilon is None
                    else f"its ε is over {ceiling:g} at δ = {self.total_delta:g}",
                    f"the job sets privacy.epsilon = {ceiling:g} and privacy.delta = {self.total_delta:g}",
                )
            )
        if self.unit is None:
            faults.append(
                ApprovalNeeded(
                    "the site has named no unit of privacy",
                    "the site's policy.toml sets require_entity to its column of ids, or require_time for a "
                    "single series (as `esnfed site init --entity` and `--series` do)",
                )
            )
        elif self.unit_of(job) is None:
            faults.append(
                ApprovalNeeded("it is for another unit of privacy", f"the job has {self._unit_keys}")
            )
        if not faults:
            return None
        because = (
            faults[0].because if job.privacy.epsilon is None else " and ".join(f.because for f in faults)
        )
        return ApprovalNeeded(because, " and ".join(fault.unless for fault in faults))

    @property
    def _unit_keys(self) -> str:
        in_job = {own: name for name, own in self.file.columns.items()}
        entity, time = (own and in_job.get(own, own) for own in (self.require_entity, self.require_time))
        keys = [f'data.entity = "{entity}"' if entity else "no data.entity"]
        keys += [f'data.time = "{time}"'] if time else []
        if self.file.wide:
            keys += [] if time else ["no data.time (or the site's policy names it as require_time)"]
            keys += ["no data.held_out"]
        return ", ".join([*keys, *(["no data.wide"] if self.file.wide is None else [])])

    def _is_within(self, job: Job, epsilon: float) -> bool:
        """At the policy's δ, because a job could otherwise buy a small ε with a large δ."""
        return job.privacy.epsilon is not None and job.privacy.rho <= rho_of(epsilon, self.total_delta)

    def check_job(self, job: Job) -> None:
        """The rules that no approval lifts."""
        if self.customer is None and "customer" in self.file.columns.keys() - job.data.names:
            # Not a column of this job, so more likely a unit of privacy that was typed too far down.
            raise Refusal(
                "its policy has customer under [file.columns], where it names no unit of privacy. "
                "Ask its operator to move it to the top of the file, or to remove it"
            )
        if not job.privacy.secure_aggregation and not self.allow_unmasked:
            raise Refusal(
                "its policy requires secure aggregation. Remove secure_aggregation = false from the job, "
                "or ask its operator to set allow_unmasked = true"
            )
        if self.require_epsilon is not None and not self._is_within(job, self.require_epsilon):
            raise Refusal(
                f"its policy requires differential privacy with ε at most {self.require_epsilon:g} at "
                f"δ = {self.total_delta:g}. Set privacy.epsilon and privacy.delta to suit"
            )
        if self.columns is not None and job.data.wide and self.file.wide is None:
            raise Refusal("a wide job reads every column, and its policy's columns permit only some")
        for name, own in self.own_names(job).items():
            if self.columns is not None and own not in self.columns:
                raise Refusal(f"its policy's columns do not include {name!r:.80}. Leave it out of the job")
        self._check_nodes(job.reservoir.most_nodes)
        for kind in job.strategy.unsummed_queries():
            self._check_kind(kind, summed=False)

    def check_query(self, query: Query, n_rows: int) -> None:
        self._check_kind(query.permitted_as or query.kind, summed=query.summed)
        self.check_work(query.reservoirs(), n_rows)

    def _check_kind(self, kind: str, *, summed: bool) -> None:
        key = "summed_queries" if summed else "unsummed_queries"
        permitted = self.summed_queries if summed else self.unsummed_queries
        if permitted is not None and kind not in permitted:
            raise Refusal(
                f"its policy does not permit {kind} queries. "
                f'Choose another strategy, or ask its operator to add "{kind}" to {key}'
            )

    def _check_nodes(self, nodes: int) -> None:
        if nodes > self.max_nodes:
            raise Refusal(
                f"a reservoir of {nodes:,} nodes is over its policy's max_nodes of {self.max_nodes:,}. "
                "Lower reservoir.size"
            )

    def check_work(self, reservoirs: list[Reservoir], n_rows: int) -> None:
        self._check_nodes(max((reservoir.size for reservoir in reservoirs), default=0))
        # The message gives no figure, which would give away the number of rows.
        if n_rows * sum(r.n_weights + r.n_features**2 / 2 for r in reservoirs) > self.max_operations:
            raise Refusal("the query needs more than its policy's max_operations. Lower reservoir.size")


def _query_kinds(*, summed: bool) -> tuple[str, ...]:
    classes = get_args(get_args(AnyQuery)[0])
    return tuple(
        query.model_fields["kind"].default
        for query in classes
        if query.summed == summed and not query.permitted_as
    )
