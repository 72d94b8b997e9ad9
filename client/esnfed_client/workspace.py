"""One site's data for one run. It knows nothing of masks or messages."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from esnfed_core.arrays import Arrays, Floats, Integers
from esnfed_core.design import Design
from esnfed_core.errors import Refusal
from esnfed_core.examples import Examples
from esnfed_core.folds import assign_parts
from esnfed_core.tables import Source, read_panel
from esnfed_core.tables.settings import FileSettings
from esnfed_protocols.job import Job
from esnfed_protocols.queries import Query
from esnfed_protocols.queries.base import Features


class Workspace:
    def __init__(
        self,
        job: Job,
        data: Source,
        file: FileSettings,
        folder: Path,
        run_id: str,
        *,
        min_records: int,
        cache_bytes: int,
    ) -> None:
        self.job = job
        self.folder = folder
        self.run_id = run_id
        self.min_records = min_records
        self.cache_bytes = cache_bytes
        # Whether a private run fails must not depend on any one record.
        lenient = job.privacy.epsilon is not None
        self.panel = read_panel(data, job.data, classes=job.task.labels, file=file, lenient=lenient)
        self.memory: Arrays = {}
        self._latest: tuple[str, Design] | None = None

    @cached_property
    def examples(self) -> Examples:
        return Examples.of(self.panel, self.job.data, self.job.task)

    @cached_property
    def parts(self) -> Integers:
        """Each example's validation part. Every answer is a sum over whole parts."""
        return assign_parts(self.panel, self.examples, self.job.validation, self.min_records)

    def design(self, features: Features) -> Design:
        """The latest design is kept, with its harvested states if they fit, for the next round."""
        if self._latest is None or self._latest[0] != features.digest:
            scaling = features.scaling(self.job)
            if features.reservoir.n_inputs != len(scaling.center):
                raise Refusal("The reservoir does not have the job's number of inputs.")
            self._latest = (
                features.digest,
                Design(self.examples, scaling, features.reservoir, self.cache_bytes),
            )
        return self._latest[1]

    def answer(self, query: Query) -> dict[str, Floats]:
        from esnfed_client.answers import answer

        return answer(query, self)

    def receive(self, files: Mapping[str, bytes]) -> None:
        from esnfed_client.own_report import keep_result

        keep_result(self, files)
