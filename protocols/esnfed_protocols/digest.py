"""A job as sites receive it, and the digest by which their operators approve it."""

import hashlib
import json
from pathlib import Path
from typing import Any

from esnfed_core.files import read_file
from esnfed_core.models.model import load_model
from esnfed_protocols.job import Job

SHOWN_DIGITS = 16
# Every other key counts, so a new key is covered without being listed.
_NOT_IN_DIGEST: dict[str, Any] = {
    "version": True,
    "federation": {"timeout", "wait"},
    # The hub derives `follows` from the run to resume, whose id counts.
    "strategy": {"patience", "follows"},
}


def without_paths(job: Job, resumed_run: str | None = None) -> Job:
    """The job with each path replaced by what it names, which is the same on every machine.

    `resumed_run` is the id of the run to resume, for a machine that lacks that run's folder.
    """
    reservoir, strategy = {}, {}
    if job.reservoir.file is not None:
        reservoir["file"] = f"sha256:{hashlib.sha256(read_file(job.reservoir.file)).hexdigest()}"
    if job.resumes is not None:
        strategy["resume"] = resumed_run or load_model(job.resumes).about["run"]
    if (model := getattr(job.strategy, "model", None)) is not None:
        strategy["model"] = Path(model).name
    return job.model_copy(
        update={
            "reservoir": job.reservoir.model_copy(update=reservoir),
            "strategy": job.strategy.model_copy(update=strategy),
        }
    )


def as_sent(job: Job) -> bytes:
    """JSON without the defaults, so that a site on an earlier release meets a new key only if it is used."""
    job = without_paths(job)
    brief = json.dumps(_without_defaults(job, exclude={})).encode()
    # A default that depends on other keys may come back as another value.
    return brief if Job.model_validate_json(brief) == job else job.model_dump_json().encode()


def job_digest(job: Job) -> str:
    """SHA-256 of all that decides what a job computes. The job is one from `without_paths`."""
    return hashlib.sha256(json.dumps(chosen_settings(job), sort_keys=True).encode()).hexdigest()


def chosen_settings(job: Job) -> dict[str, Any]:
    """The settings that differ from their defaults, so that a key added later changes no digest."""
    return _without_defaults(job, exclude=_NOT_IN_DIGEST)


def _without_defaults(job: Job, exclude: dict[str, Any]) -> dict[str, Any]:
    tables = job.model_dump(mode="json", exclude_defaults=True, exclude=exclude)
    # A strategy's name is the default of its own class.
    tables["strategy"] = {"name": job.strategy.name, **tables.get("strategy", {})}
    return {name: table for name, table in tables.items() if table != {}}
