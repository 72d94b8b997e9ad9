"""Continual training: the hub keeps a run's pooled totals, and a later run adds new rows to them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Arrays, Floats
from esnfed_core.data.agreement import agreed_in, agreeing
from esnfed_core.errors import EsnfedError
from esnfed_core.files import read_file
from esnfed_core.models.model import Model, load_model
from esnfed_core.models.results import RECORD_FILE, TOTALS_FILE
from esnfed_core.statistics.triangles import from_triangles, to_triangles
from esnfed_protocols.job import Job
from esnfed_protocols.strategy.readouts import FromGrams

# In version 1 the baselines' Grams have columns for two idle nodes.
FORMAT_VERSION = 2


@dataclass(frozen=True)
class EarlierRun:
    model: Model
    totals: Arrays  # already weighted by the job's forgetting
    washout: int
    follows: dict[str, str]  # for each site, the last run that its rows are in

    @classmethod
    def of(cls, job: Job) -> Self | None:
        """The run that the job resumes, if it resumes one."""
        strategy = job.strategy
        if not isinstance(strategy, FromGrams) or strategy.resume is None:
            return None
        folder = Path(strategy.resume)
        model, path = load_model(folder), folder / TOTALS_FILE
        header: dict[str, Any] = {}
        if path.exists():
            header, totals = stored.unpack(read_file(path), "totals", FORMAT_VERSION, str(path))
        # A later run of another strategy into the same folder leaves the file behind.
        if header.get("model") != _digest(model):
            raise EsnfedError(
                f"The run in {folder} kept no totals to go on from. Resume a ridge, lasso or elastic-net "
                "run whose result went to its sites, or remove strategy.resume."
            )
        job = agreeing(job, agreed_in(model.study))
        fixed, now = header["fixed"], _fixed(job)
        for table in job.changed_since(fixed) + [
            key for key in ("reservoir", "privacy") if fixed[key] != now[key]
        ]:
            raise EsnfedError(
                f"[{table}] is not what it was for the run in {folder}. Restore it from the "
                f"{RECORD_FILE} there, or remove strategy.resume."
            )
        if "baselines.triangles" in totals:
            totals["baselines.triangles"] = _without_nodes(totals["baselines.triangles"], model)
        weighted = {name: strategy.forgetting * total for name, total in totals.items()}
        follows = header["follows"] | dict.fromkeys(model.about["sites"], model.about["run"])
        if strategy.follows not in (None, follows):
            raise EsnfedError(
                f"strategy.follows does not match the run in {folder}. Remove it: the hub sets it."
            )
        return cls(model, weighted, header["washout"], follows)


def following(job: Job) -> Job:
    """The job as sites receive it: with the run that each of them goes on from."""
    if (earlier := EarlierRun.of(job)) is None:
        return job
    return job.model_copy(update={"strategy": job.strategy.model_copy(update={"follows": earlier.follows})})


def totals_file(job: Job, model: Model, totals: Arrays, washout: int) -> dict[str, bytes]:
    """Nothing for a run that cannot be resumed."""
    if not isinstance(job.strategy, FromGrams) or not job.federation.deliver:
        return {}
    header = {
        "model": _digest(model),
        "fixed": _fixed(job),
        "washout": washout,
        "follows": job.strategy.follows or {},
    }
    return {TOTALS_FILE: stored.pack("totals", FORMAT_VERSION, header, totals)}


def _fixed(job: Job) -> dict[str, Any]:
    """What a resumed run cannot change."""
    return job.subject | {
        "reservoir": job.reservoir.model_dump(mode="json", exclude_none=True, exclude={"file"}),
        "privacy": None if job.privacy.epsilon is None else job.privacy.model_dump(mode="json")["ranges"],
    }


def _digest(model: Model) -> str:
    return stored.digest(model.members[0].to_arrays())


def _without_nodes(triangles: Floats, model: Model) -> Floats:
    columns = next(iter(model.baselines.values())).features.columns
    kept = np.flatnonzero([column.role != "node" for column in columns] + [True] * model.task.n_targets)
    return to_triangles(from_triangles(triangles)[:, kept][:, :, kept])
