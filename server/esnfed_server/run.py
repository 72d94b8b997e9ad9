"""One job from start to finish, over any transport."""

import json
import secrets
import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from esnfed_core.errors import EsnfedError
from esnfed_core.models.model import MODEL_FILE
from esnfed_core.models.results import (
    RECORD_FILE,
    RECORD_VERSION,
    REPORT_FILE,
    VALIDATED_FILE,
    Findings,
    RunRecord,
)
from esnfed_core.report import render_report
from esnfed_protocols.job import Job
from esnfed_protocols.messages import release
from esnfed_protocols.roster import Roster
from esnfed_protocols.transport import Transport
from esnfed_server.continual import following
from esnfed_server.federation.federation import CohortChanged, Federation, Progress
from esnfed_server.kit import HubKit
from esnfed_server.learn import Learnt, learn
from esnfed_server.results import write_result


def train(
    job: Job,
    transport: Transport,
    roster: Roster,
    out: Path,
    *,
    run_id: str | None = None,
    kit: HubKit | None = None,
    checkpoint: Path | None = None,
    progress: Progress = lambda line: None,
) -> None:
    """Write the model, run.json and report.html into `out`, and give each site the result."""
    job = following(job)
    run_id = run_id or secrets.token_hex(8)
    began = time.perf_counter()
    with Federation(
        job, transport, roster, run_id=run_id, kit=kit, checkpoint=checkpoint, progress=progress
    ) as federation:
        opened = time.perf_counter()
        learnt = learn_with_survivors(federation, progress)
        seconds = {"opening": opened - began, "training": time.perf_counter() - opened}
        record = _record(federation, learnt.findings, run_id, seconds).model_dump(exclude_unset=True)
        about = {key: record[key] for key in ("run", "finished", "sites", "strategy", "reservoir", "privacy")}
        model = replace(learnt.model, about={**learnt.model.about, **about})
        shared = {MODEL_FILE: model.to_bytes(), RECORD_FILE: json.dumps(record, indent=1).encode()}
        files = shared | learnt.files | {REPORT_FILE: render_report(model, record).encode()}
        write_result(out, files)
        if job.federation.deliver:
            progress("Sending each site the model")
            try:
                federation.deliver(shared | {VALIDATED_FILE: learnt.validated.to_bytes()}, kept=learnt.files)
            except EsnfedError as error:
                progress(f"The model is saved, but not every site has it. {error}")


def learn_with_survivors(federation: Federation, progress: Progress) -> Learnt:
    """A model never mixes two cohorts' sums. Each new start has fewer sites, so this ends."""
    while True:
        try:
            return learn(federation, progress)
        except CohortChanged as change:
            progress(f"{change} Starting again with the others.")


def _record(federation: Federation, findings: Findings, run_id: str, seconds: dict[str, float]) -> RunRecord:
    job, traffic = federation.job, federation.traffic
    return RunRecord(
        version=RECORD_VERSION,
        software=release(),
        run=run_id,
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        sites=list(federation.sites),
        strategy=job.strategy.name,
        rounds=findings.fit["rounds"],
        sums=traffic.sums,
        bytes={"to_sites": traffic.bytes_to_sites, "from_sites": traffic.bytes_from_sites},
        timings={step: round(took, 3) for step, took in seconds.items()},
        settings=job.model_dump(mode="json", exclude_none=True),
        **findings.model_dump(exclude_unset=True),
    )
