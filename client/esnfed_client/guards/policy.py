"""What a site's operator permits. The hub can neither read nor change it."""

from typing import Annotated, Any, Self, get_args

import tomli_w
from pydantic import Field, field_validator

from esnfed_core.errors import Refusal
from esnfed_core.reservoir import Reservoir
from esnfed_core.settings import SettingsFile
from esnfed_core.tables.settings import DataSettings, FileSettings
from esnfed_protocols.job import Job
from esnfed_protocols.privacy import rho_of
from esnfed_protocols.privacy.settings import Delta, Epsilon
from esnfed_protocols.queries import AnyQuery, Query

Count = Annotated[int, Field(ge=1)]


class Policy(SettingsFile):
    """`Policy()` is the safe default. docs/security.md and docs/privacy.md explain each key."""

    file: FileSettings = Field(default_factory=FileSettings)
    columns: tuple[str, ...] | None = None  # as the site's file spells them; None permits all

    summed_queries: tuple[str, ...] | None = None  # None permits all
    unsummed_queries: tuple[str, ...] = ()
    allow_unmasked: bool = False

    min_cohort: Annotated[int, Field(ge=1, le=256)] = 3
    min_records: Count = 20
    min_new_records: Annotated[int, Field(ge=0)] = 10
    approved_cohorts: tuple[frozenset[str], ...] = ()
    allow_cohort_changes: bool = False

    require_epsilon: Epsilon | None = None  # only private jobs, of at most this ε at total_delta
    require_entity: str | None = None  # the column of the site's file that names a private job's units
    require_time: str | None = None  # and its column of times; without require_entity, of a single series
    total_epsilon: Epsilon = 10  # of all private runs together
    total_delta: Delta = 1e-5

    max_nodes: Count = 5_000
    max_operations: Annotated[float, Field(gt=0)] = 1e15  # multiply-adds behind one answer
    max_answers: Count = 1_000_000  # in one run
    max_open_runs: Count = 4
    idle_minutes: Annotated[float, Field(gt=0)] = 60
    cache_megabytes: Annotated[int, Field(ge=0)] = 512

    @field_validator("summed_queries", "unsummed_queries")
    @classmethod
    def _refuse_unknown_kinds(cls, kinds: tuple[str, ...] | None, info: Any) -> tuple[str, ...] | None:
        known = _query_kinds(summed=info.field_name == "summed_queries")
        for kind in kinds or ():
            if kind not in known:
                raise ValueError(f"{kind!r} is not one of these kinds: {', '.join(known)}.")
        return kinds

    @classmethod
    def permitting(cls, job: Job, n_sites: int) -> Self:
        """For simulated sites, which one person owns and so has nothing to keep from."""
        return cls(
            unsummed_queries=tuple(job.strategy.unsummed_queries()),
            allow_unmasked=not job.privacy.secure_aggregation,
            min_cohort=min(3, n_sites, job.quorum(n_sites)),
            min_records=1,
            min_new_records=0,
            allow_cohort_changes=True,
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

    def check_job(self, job: Job) -> None:
        if not job.privacy.secure_aggregation and not self.allow_unmasked:
            raise Refusal(
                "its policy requires secure aggregation. Remove secure_aggregation = false from the job, "
                "or ask its operator to set allow_unmasked = true"
            )
        if self.require_epsilon is not None and (
            job.privacy.epsilon is None or job.privacy.rho > rho_of(self.require_epsilon, self.total_delta)
        ):
            raise Refusal(
                f"its policy requires differential privacy with ε at most {self.require_epsilon:g} at "
                f"δ = {self.total_delta:g}. Set privacy.epsilon, privacy.delta and privacy.ranges to suit"
            )
        if job.privacy.epsilon is not None and (self.require_entity, self.require_time) != (None, None):
            self._check_unit(job.data)
        if self.columns is not None and job.data.wide and self.file.wide is None:
            raise Refusal("a wide job reads every column, and its policy's columns permit only some")
        for name in job.data.names:
            if self.columns is not None and self.file.columns.get(name, name) not in self.columns:
                raise Refusal(f"its policy's columns do not include {name!r:.80}. Leave it out of the job")
        for kind in job.strategy.unsummed_queries():
            self._check_kind(kind, summed=False)

    def _check_unit(self, data: DataSettings) -> None:
        """ε is only as good as its unit, which the hub would otherwise choose."""
        entity, time = (name and self.file.columns.get(name, name) for name in (data.entity, data.time))
        # Read as wide, each column is a unit and each row lies in all of them.
        made_wide = data.wide and self.file.wide is None
        if entity != self.require_entity or self.require_time not in (None, time) or made_wide:
            raise Refusal(
                "its policy names another unit of privacy. Set data.entity and data.time to its "
                "require_entity and require_time, and leave data.wide to its [file] table"
            )

    def check_query(self, query: Query, n_rows: int) -> None:
        self._check_kind(query.kind, summed=query.summed)
        self.check_work(query.reservoirs(), n_rows)

    def _check_kind(self, kind: str, *, summed: bool) -> None:
        key = "summed_queries" if summed else "unsummed_queries"
        permitted = self.summed_queries if summed else self.unsummed_queries
        if permitted is not None and kind not in permitted:
            raise Refusal(
                f"its policy does not permit {kind} queries. "
                f'Choose another strategy, or ask its operator to add "{kind}" to {key}'
            )

    def check_work(self, reservoirs: list[Reservoir], n_rows: int) -> None:
        if (nodes := max((reservoir.size for reservoir in reservoirs), default=0)) > self.max_nodes:
            raise Refusal(
                f"a reservoir of {nodes:,} nodes is over its policy's max_nodes of {self.max_nodes:,}. "
                "Lower reservoir.size"
            )
        # The message gives no figure, which would give away the number of rows.
        if n_rows * sum(r.n_weights + r.n_features**2 / 2 for r in reservoirs) > self.max_operations:
            raise Refusal("the query needs more than its policy's max_operations. Lower reservoir.size")


def _query_kinds(*, summed: bool) -> tuple[str, ...]:
    classes = get_args(get_args(AnyQuery)[0])
    return tuple(query.model_fields["kind"].default for query in classes if query.summed == summed)
