"""One site's data for one run. It knows nothing of masks or messages."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from esnfed_client.bookmark import Bookmark, keep_bookmark
from esnfed_core.arrays import Arrays, Flags, Floats, Integers
from esnfed_core.errors import Refusal
from esnfed_core.learning.design import Design
from esnfed_core.learning.examples import Examples
from esnfed_core.learning.folds import assign_parts
from esnfed_core.models.model import MODEL_FILE, Model
from esnfed_core.tables import Panel, Source, read_panel
from esnfed_core.tables.settings import FileSettings
from esnfed_protocols.job import Job
from esnfed_protocols.queries import Query
from esnfed_protocols.queries.base import Features
from esnfed_protocols.strategy.readouts import FromGrams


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
        site: str | None = None,
        min_new_records: int = 0,
        customer: str | None = None,
    ) -> None:
        self.job = job
        self.folder = folder
        self.run_id = run_id
        self.site = site
        self.min_records = min_records
        self.min_new_records = min_new_records
        self.cache_bytes = cache_bytes
        # Whether a private run fails must not depend on any one record.
        lenient = job.privacy.epsilon is not None
        self.panel = read_panel(
            data,
            job.data,
            classes=job.task.labels,
            file=file,
            lenient=lenient,
            group=customer if lenient else None,
        )
        self.memory: Arrays = {}
        self._latest: tuple[str, Design] | None = None

    @cached_property
    def bookmark(self) -> Bookmark | None:
        """Where this site left off in the run that the job resumes. A site that has just joined has none."""
        strategy = self.job.strategy
        if not isinstance(strategy, FromGrams) or strategy.resume is None:
            return None
        if strategy.follows is None or self.site is None:
            raise Refusal(
                "only a hub can say which run a resumed job follows. Remove strategy.resume to check it"
            )
        run = strategy.follows.get(self.site)
        return None if run is None else Bookmark.load(self.folder / "runs" / run, self.job, self.panel)

    @cached_property
    def unread(self) -> Panel:
        """The rows that this run learns from: all of `panel`, unless an earlier run has counted some."""
        return self.panel if self.bookmark is None else self.bookmark.unread(self.panel, self.job)

    @cached_property
    def examples(self) -> Examples:
        job, mark, panel = self.job, self.bookmark, self.unread
        if mark is None:
            return Examples.of(panel, job.data, job.task)
        enough = max(self.min_new_records, job.n_parts * self.min_records)
        if panel.n_rows:
            past = () if job.task.kind == "classify" else (mark.knows(panel), mark.signals(panel))
            examples = Examples.of(panel, job.data, job.task, *past)
            if examples.rows_of(examples.usable).sum() >= enough:
                return examples
        raise Refusal(
            f"it has too few new rows since the run to resume. It needs {enough}: its policy's "
            "min_new_records, and min_records for each validation part. Wait for more, or set "
            "validation.folds = 1, validation.holdout = 0, and the penalties in that run's run.json"
        )

    @cached_property
    def parts(self) -> Integers:
        """Each example's validation part. Every answer is a sum over whole parts."""
        return assign_parts(self.unread, self.examples, self.job.validation, self.min_records)

    @property
    def held_out(self) -> Flags:
        chosen: Flags = self.parts == self.job.validation.folds
        return chosen

    def design(self, features: Features) -> Design:
        """The latest design is kept, with its harvested states if they fit, for the next round."""
        if self._latest is None or self._latest[0] != features.digest:
            scaling = features.scaling(self.job)
            if features.reservoir.n_inputs != len(scaling.center):
                raise Refusal("The reservoir does not have the job's number of inputs.")
            examples, mark = self.examples, self.bookmark
            states = mark.states(self.unread) if mark and mark.features == features.digest else None
            self._latest = (
                features.digest,
                Design(examples, scaling, features.reservoir, self.cache_bytes, states),
            )
        return self._latest[1]

    def answer(self, query: Query) -> dict[str, Floats]:
        from esnfed_client.answers import answer

        return answer(query, self)

    def receive(self, files: Mapping[str, bytes]) -> None:
        from esnfed_client.own_report import keep_result

        keep_result(self, files)
        # A private run that resumes reads the whole table, so it needs no bookmark.
        if isinstance(self.job.strategy, FromGrams) and self.job.privacy.epsilon is None:
            model = Model.from_bytes(files[MODEL_FILE])
            features = Features.of(model.members[0].reservoir, model.scaling)
            folder, design = self.folder / "runs" / self.run_id, self.design(features)
            keep_bookmark(folder, self.job, self.unread, design, features.digest, self.bookmark)
