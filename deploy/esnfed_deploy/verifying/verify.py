"""Runs the approved job again on the totals that the sites signed for, beside what the hub asked and sent."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError
from threadpoolctl import threadpool_limits

from esnfed_core import stored
from esnfed_core.errors import EsnfedError
from esnfed_core.files import read_file
from esnfed_core.models.model import MODEL_FILE
from esnfed_core.models.results import RECORD_FILE, TOTALS_FILE, VALIDATED_FILE
from esnfed_deploy.verifying.comparison import Comparison, Differs, model_contents
from esnfed_deploy.verifying.evidence import Breach, Event, Evidence, RecordedRound, SiteEvidence, runs_in
from esnfed_deploy.verifying.replay import Abandoned, Replay, Total
from esnfed_protocols import messages as m
from esnfed_protocols.digest import SHOWN_DIGITS, job_digest, without_paths
from esnfed_protocols.job import Job
from esnfed_protocols.roster import NAME_PATTERN, listed
from esnfed_protocols.strategy.prompt import FedResPrompt
from esnfed_server.continual import FORMAT_VERSION, following
from esnfed_server.federation.transcript import (
    TRANSCRIPT_FILE,
    Began,
    Kept,
    Record,
    blas_in_use,
    read_transcript,
)
from esnfed_server.learn import Learnt
from esnfed_server.run import learn_with_survivors


@dataclass
class Verdict:
    """Of a run that holds."""

    run: str
    job: str  # its digest
    sites: tuple[str, ...] = ()
    n_sums: int = 0
    finished: bool = False
    delivered: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    largest_difference: float = 0.0


def verify(hub: Path, run: str, job: Job, folders: Iterable[Path], tolerance: float) -> Verdict:
    """Raises a `Breach` at the first step that does not hold."""
    if not re.fullmatch(NAME_PATTERN, run):
        raise EsnfedError(f'{run!r:.80} names no run. Give "run" from run.json.')
    if job.privacy.epsilon is not None:
        raise EsnfedError(
            "This job is private, and a private run has no transcript: its noise protects the sites, "
            "whatever the hub asks. For an exact run, give the job that the sites approved."
        )
    if isinstance(job.strategy, FedResPrompt):
        raise EsnfedError("A fedresprompt run cannot be verified: its queries depend on when replies arrive.")
    job, sites, comparison = following(job), SiteEvidence(folders), Comparison(tolerance)
    verdicts, totals = [], dict[bytes, Total]()
    for began, records in runs_in(read_transcript(hub / "runs" / run / TRANSCRIPT_FILE)):
        try:
            verdicts.append(_verify_one(began, records, job, sites, comparison, totals))
        except Breach as breach:
            whose = "" if began.run == run else f", because it resumes run {began.run}, which does not"
            raise Breach(f"Run {run} does not hold{whose}. {breach}{_doubt(began, breach)}") from None
    if not verdicts or verdicts[-1].run != run:
        raise Breach(f"Run {run} does not hold. Its transcript is cut, or is another run's.")
    *interrupted, verdict = verdicts
    for each in interrupted:
        verdict.notes += [f"It resumes run {each.run}, which holds too.", *each.notes]
    verdict.notes += _check_earlier_result(job, sites)
    verdict.largest_difference = comparison.largest
    return verdict


def _doubt(began: Began, breach: Breach) -> str:
    """What to rule out before blaming the hub."""
    if began.release != m.release():
        return f" The hub ran esnfed {began.release}, so verify with that release."
    if "is off by" in str(breach) and began.kernels != blas_in_use()[1]:
        return f" To rule out rounding, verify on a processor like the hub's ({began.kernels})."
    return ""


def _verify_one(
    began: Began,
    records: Iterator[Record],
    job: Job,
    sites: SiteEvidence,
    comparison: Comparison,
    totals: dict[bytes, Total],
) -> Verdict:
    evidence, verdict = Evidence(began, sites), Verdict(began.run, job_digest(without_paths(job)))
    events = _of_job(evidence.events(records), job)
    replay, learnt = Replay(job, evidence.roster, events, comparison, totals), None
    try:
        # With the hub's number of threads, the same kind of processor gives the same bits.
        with threadpool_limits(began.threads, "blas"):
            learnt = learn_with_survivors(replay, lambda line: None)
    except Abandoned:
        pass
    except EsnfedError as error:
        if isinstance(error, Breach):
            raise
        verdict.notes.append(f"The job itself stops here: {error}")
    kept: dict[str, bytes] = {}
    for event in events:
        if isinstance(event, Kept):
            kept[event.name] = event.content
        elif isinstance(event, RecordedRound) and event.is_question:
            raise event.breach("the hub asked a question that the job does not call for.")
        elif isinstance(event, RecordedRound):
            for delivery in event.deliveries:
                _check_delivery(event, delivery, kept, learnt, comparison)
            verdict.delivered |= {
                site
                for site, reply in event.replies.items()
                if event.deliveries and isinstance(reply, m.Done)
            }
    verdict.sites, verdict.n_sums, verdict.finished = replay.sites, replay.traffic.sums, learnt is not None
    verdict.notes += replay.notes
    if replay.sites and (absent := set(evidence.roster.names) - set(replay.sites)):
        verdict.notes.append(f"It went without {listed(absent)}, as the roster allows.")
    if evidence.unseen:
        verdict.notes.append(
            f"There is no log from {listed(evidence.unseen)} to show that it was asked nothing."
        )
    return verdict


def _of_job(events: Iterator[Event], job: Job) -> Iterator[Event]:
    """The same events, as long as each opening is of this job. Any fault in the files is a breach."""
    ours = without_paths(job)
    try:
        for event in events:
            openings = event.requests.values() if isinstance(event, RecordedRound) else ()
            for sent in {each.job for each in openings if isinstance(each, m.Open)}:
                theirs = Job.model_validate_json(sent)
                if job_digest(theirs) != job_digest(ours) or _follows(theirs) != _follows(ours):
                    digests = (job_digest(each)[:SHOWN_DIGITS] for each in (theirs, ours))
                    raise Breach("The hub ran job {}, and this job is {}.".format(*digests))
            yield event
    except ValidationError:
        raise Breach("The hub's job is not valid in this release.") from None
    except EsnfedError as error:
        raise Breach(str(error)) from None


def _follows(job: Job) -> object:
    return getattr(job.strategy, "follows", None)


def _check_delivery(
    exchange: RecordedRound,
    delivery: m.Deliver,
    kept: dict[str, bytes],
    learnt: Learnt | None,
    comparison: Comparison,
) -> None:
    if learnt is None:
        raise exchange.breach("the hub delivered a model, though the job gives none.")
    if delivery.kept != {name: hashlib.sha256(content).digest() for name, content in kept.items()}:
        raise exchange.breach("the files that the hub kept are not those of which it told the sites.")
    ours = {MODEL_FILE: learnt.model.to_bytes(), VALIDATED_FILE: learnt.validated.to_bytes(), **learnt.files}
    theirs = delivery.files | kept
    comparison.expect(learnt.model, learnt.validated)
    try:
        comparison.check(
            json.loads(json.dumps(learnt.findings.metrics)),
            json.loads(theirs.pop(RECORD_FILE))["metrics"],
            "metrics",
        )
        own, other = ({name: _contents(name, files[name]) for name in files} for files in (ours, theirs))
        comparison.check(own, other, "the result")
    except Differs as difference:
        raise exchange.breach(f"what the hub delivered is not the job's result: {difference}.") from None
    except (EsnfedError, KeyError, TypeError, ValueError, RecursionError):
        raise exchange.breach("what the hub delivered is not the job's result, and cannot be read.") from None


def _contents(name: str, content: bytes) -> object:
    if name != TOTALS_FILE:
        return model_contents(content)
    header, arrays = stored.unpack(content, "totals", FORMAT_VERSION, name)
    # The model's hash changes with its rounding.
    return {**header, **arrays, "model": None}


def _check_earlier_result(job: Job, sites: SiteEvidence) -> list[str]:
    """A job that adds to an earlier run takes its model and totals from the hub's folder."""
    if job.resumes is None:
        return []
    run = str(without_paths(job).resumes)
    entries = [entry for log in sites.entries(run).values() for entry in log]
    if entries and all(entry.version == 1 for entry in entries):
        return [f"It adds to run {run} of release 0.1, whose model and totals must be taken on trust."]
    found = {
        name: hashlib.sha256(read_file(Path(job.resumes, name))).hexdigest()
        for name in (MODEL_FILE, TOTALS_FILE)
    }
    if not any(found.items() <= entry.files.items() for entry in entries):
        raise Breach(
            f"The model and totals in {job.resumes} are not those that the sites logged for run {run}."
        )
    return [f"It adds to run {run}, from the model and totals that the sites logged. Verify that run too."]
