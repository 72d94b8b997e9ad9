"""What each engine is given. An engine is a module with `run(job, sites, out, progress)`."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from esnfed_client.guards.policy import Policy
from esnfed_core.files import write_atomically
from esnfed_core.tables import Panel
from esnfed_protocols.job import Job

DATA_FILE = "data.parquet"


@dataclass(frozen=True)
class SimulatedSite:
    name: str
    data: Path | Panel
    policy: Policy
    folder: Path

    def data_file(self, job: Job) -> Path:
        """The site's data as a file of its own, for a site that runs in another process."""
        if isinstance(self.data, Path):
            return self.data
        path, content = self.folder / DATA_FILE, io.BytesIO()
        frame, customer = self.data.to_frame(job.data, job.task.labels), self.policy.customer
        if customer is not None and customer not in frame.columns and self.data.groups is not None:
            frame = frame.with_columns(self.data.groups.alias(customer))
        frame.write_parquet(content)
        write_atomically({path: content.getvalue()}, private=True)
        return path


Engine = Callable[[Job, Sequence[SimulatedSite], Path, Callable[[str], None]], None]
