"""One job from start to finish, over any transport."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_core.models.model import MODEL_FILE
from esnfed_core.models.results import RECORD_FILE, RECORD_VERSION, REPORT_FILE, VALIDATED_FILE
from esnfed_core.models.summary import summarise
from esnfed_core.report import render_report
from esnfed_protocols.job import Job
from esnfed_protocols.messages import release
from esnfed_protocols.roster import Roster
from esnfed_protocols.transport import Transport
from esnfed_server.continual import following
from esnfed_server.federation.federation import CohortChanged, Federation, Progress
from esnfed_server.problem import Outcome

_AUC_GAP = 0.02


def train(
    job: Job,
    transport: Transport,
    roster: Roster,
    out: Path,
    *,
    run_id: str | None = None,
    checkpoint: Path | None = None,
    progress: Progress = lambda line: None,
) -> None:
    """Write the model, run.json and report.html into `out`, and give each site the result."""
    job = following(job)
    run_id = run_id or secrets.token_hex(8)
    began = time.perf_counter()
    with Federation(
        job, transport, roster, run_id=run_id, checkpoint=checkpoint, progress=progress
    ) as federation:
        opened = time.perf_counter()
        outcome = _learn_with_survivors(federation, progress)
        seconds = {"opening": opened - began, "training": time.perf_counter() - opened}
        record = _record(federation, outcome, run_id, seconds)
        about = {key: record[key] for key in ("run", "finished", "sites", "strategy", "reservoir", "privacy")}
        model = replace(outcome.model, about={**outcome.model.about, **about})
        shared = {MODEL_FILE: model.to_bytes(), RECORD_FILE: json.dumps(record, indent=1).encode()}
        files = shared | outcome.files | {REPORT_FILE: render_report(model, record).encode()}
        write_atomically({out / name: content for name, content in files.items()})
        if job.federation.deliver:
            progress("Sending each site the model")
            try:
                federation.deliver(shared | {VALIDATED_FILE: outcome.validated.to_bytes()})
            except EsnfedError as error:
                progress(f"The model is saved, but not every site has it. {error}")


def _learner(job: Job) -> Callable[[Federation, Progress], Outcome]:
    if job.privacy.epsilon is not None:
        from esnfed_server.private import learn
    elif job.strategy.name == "fedresprompt":
        from esnfed_server.strategies.fedresprompt import learn
    else:
        from esnfed_server.learning import learn
    return learn


def _learn_with_survivors(federation: Federation, progress: Progress) -> Outcome:
    """A model never mixes two cohorts' sums. Each new start has fewer sites, so this ends."""
    while True:
        try:
            return _learner(federation.job)(federation, progress)
        except CohortChanged as change:
            progress(f"{change} Starting again with the others.")


def _record(
    federation: Federation, outcome: Outcome, run_id: str, seconds: dict[str, float]
) -> dict[str, Any]:
    job, traffic = federation.job, federation.traffic
    record: dict[str, Any] = {
        "version": RECORD_VERSION,
        "software": release(),
        "run": run_id,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "sites": list(federation.sites),
        "strategy": job.strategy.name,
        "rounds": outcome.facts["fit"]["rounds"],
        "sums": traffic.sums,
        "bytes": {"to_sites": traffic.bytes_to_sites, "from_sites": traffic.bytes_from_sites},
        "timings": {step: round(took, 3) for step, took in seconds.items()},
        "privacy": {
            "secure_aggregation": job.privacy.secure_aggregation,
            "epsilon": None,
            "delta": None,
            "disclosed": job.strategy.discloses(),
        },
        "refitted": outcome.model is not outcome.validated,
        "metrics": None if outcome.tallies is None else summarise(outcome.validated, outcome.tallies),
        "settings": job.model_dump(mode="json", exclude_none=True),
    }
    record |= outcome.facts
    return record | {"notes": [*record.get("notes", ()), *_advice(job, record["metrics"])]}


def _advice(job: Job, metrics: dict[str, Any] | None) -> Iterator[str]:
    """The verdict goes by the Brier score, which says little about ranking when a class is rare."""
    for name, rival in metrics["baselines"].items() if metrics else ():
        if metrics and (rival.get("auc") or 0) > (metrics.get("auc") or 1) + _AUC_GAP:
            fix = (
                ' With a rare class, try strategy.name = "logistic".' if job.strategy.name == "ridge" else ""
            )
            yield f"It ranks worse than “{name}”: AUC {metrics['auc']:.3f} against {rival['auc']:.3f}.{fix}"
