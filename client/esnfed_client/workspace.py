"""One site's data for one run. It knows nothing of masks or messages."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from esnfed_client import prompts
from esnfed_client.bookmark import Bookmark, keep_bookmark
from esnfed_client.export_size import note_size, shortfall
from esnfed_client.guards.marks import first_marks
from esnfed_client.own_model import write_own_report
from esnfed_core.arrays import Arrays
from esnfed_core.data.agreement import Agreed, agreed_in, agreeing
from esnfed_core.data.dataset import Dataset
from esnfed_core.data.units import Blocks, Units, parts_are_disjoint
from esnfed_core.errors import Refusal
from esnfed_core.files import read_file, write_atomically
from esnfed_core.models.cautions import other_units
from esnfed_core.models.model import MODEL_FILE, Model
from esnfed_core.models.results import RECORD_FILE, VALIDATED_FILE
from esnfed_core.statistics.base import Answer, Query, Statistic
from esnfed_core.statistics.noisy.base import NoisyStatistic
from esnfed_core.tables import Panel, Source, read_panel
from esnfed_core.tables.findings import own_gap_note
from esnfed_core.tables.settings import FileSettings
from esnfed_protocols.job import Job
from esnfed_protocols.strategy.readouts import FromGrams

_DELIVERED = (MODEL_FILE, VALIDATED_FILE, RECORD_FILE)
logger = logging.getLogger(__name__)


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
        differing: Collection[str] = (),
        marks_file: str | None = None,
    ) -> None:
        self.job = self._as_written = job
        self.folder = folder
        self.results = folder / "runs" / run_id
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
        self._differing = differing
        self._marks_file = marks_file
        self._shortfall = shortfall(folder, job, self.panel)
        if self._shortfall:
            logger.warning("%s", self._shortfall)
        self._by_customer = customer is not None
        self._units: dict[Blocks | None, Units] = {}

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
    def dataset(self) -> Dataset:
        """The rows that an exact run learns from: all of `panel`, unless an earlier run has counted some."""
        job, mark = self.job.settled(self.panel, private=False), self.bookmark
        if mark is None:
            return Dataset(job, self.panel, None, self.min_records, self.cache_bytes, self._differing)
        panel, enough = (
            mark.unread(self.panel, job),
            max(self.min_new_records, job.n_parts * self.min_records),
        )
        if panel.n_rows:
            memory = None if job.task.per_entity else mark.memory(panel, job)
            dataset = Dataset(job, panel, memory, self.min_records, self.cache_bytes)
            if dataset.examples.rows_of(dataset.examples.usable).sum() >= enough:
                return dataset
        raise Refusal(
            f"it has too few new rows since the run to resume. It needs {enough}: its policy's "
            "min_new_records, and min_records for each validation part. Wait for more, or set "
            "validation.folds = 1, validation.holdout = 0, and the penalties in that run's run.json"
        )

    def units(self, blocks: Blocks | None) -> Units:
        """What a private run learns from. It reads the whole table even if it resumes another."""
        if blocks not in self._units:
            n_rows = self.panel.n_rows + self.panel.skipped_rows
            self._units = {blocks: self._real_units(blocks).padded_to(n_rows)}
        return self._units[blocks]

    def _real_units(self, blocks: Blocks | None) -> Units:
        job = self.job
        terms = job, self._readable_panel(), job.privacy.ranges, blocks
        units = Units.of(*terms, by_customer=self._by_customer, cache_bytes=self.cache_bytes)
        if self._marks_file and job.data.held_out is not None and parts_are_disjoint(job):
            path = self.results / self._marks_file
            return units.holding_out(first_marks(path, units.names.filter(units.marked)))
        return units

    def agree(self, agreed: Agreed) -> None:
        job = agreeing(self._as_written, agreed)
        if job != self.job:
            self.job, self._units = job, {}
            for name in ("bookmark", "dataset"):
                vars(self).pop(name, None)

    def _readable_panel(self) -> Panel:
        """Whether a column holds dates can turn on one record, so only this site is told of a mismatch."""
        try:
            self.job.settled(self.panel, private=True)
        except Refusal as refusal:
            logger.error("This site adds nothing to the run: %s.", refusal)
            return replace(self.panel.take(np.zeros(0, np.int64)), times=pl.Series(dtype=pl.Int64))
        return self.panel

    def answer(self, query: Query) -> Answer:
        self.agree(query.agreed)
        query.shapes(self.job)
        if isinstance(query, NoisyStatistic):
            return query.total(self.units(query.blocks))
        if isinstance(query, Statistic):
            return query.total(self.dataset)
        return prompts.answer(query, self.dataset, self.memory)

    def receive(self, files: Mapping[str, bytes]) -> None:
        """Save the result, and where an exact run leaves off. No name from the hub is used as a path."""
        model, validated = (Model.from_bytes(files[name]) for name in (MODEL_FILE, VALIDATED_FILE))
        self.agree(agreed_in(validated.study))
        write_atomically({self.results / name: files[name] for name in _DELIVERED})
        if self.job.privacy.epsilon is None and isinstance(self.job.strategy, FromGrams):
            keep_bookmark(self.results, self.job, self.dataset, model.members[0].features, self.bookmark)

    def write_report(self) -> None:
        """On what `receive` saved. No reply may wait for this."""
        files = {name: read_file(self.results / name) for name in _DELIVERED}
        validated = Model.from_bytes(files[VALIDATED_FILE])
        self.agree(agreed_in(validated.study))
        note_size(self.folder, self._as_written, self.panel)
        notes = [self._shortfall] if self._shortfall else []
        notes += own_gap_note(self.panel) if self.job.task.reads_target else []
        if self.job.privacy.epsilon is None:
            return write_own_report(self.results, files, validated, self.dataset, notes)
        # The hub could not compare this site's units with the others', so the site does.
        notes += other_units(validated, self.panel)
        blocks = validated.about.get("blocks")
        self._units = {}
        units = self._real_units(blocks and Blocks(**blocks))
        # The hub could leave one unit of its choice in a part, and see whether later replies are slowed.
        return write_own_report(self.results, files, validated, units, notes, min_entities=self.min_records)
