"""Would a job run? Each site says whether it would accept it, and nothing is spent or released."""

import time
from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel

from esnfed_core.errors import EsnfedError, TryLater
from esnfed_protocols import messages as m
from esnfed_protocols.job import Job
from esnfed_protocols.roster import Roster
from esnfed_protocols.transport import Transport
from esnfed_server.federation.attendance import Attendance
from esnfed_server.federation.conversation import Conversation, SiteRefused
from esnfed_server.kit import HubKit

# Flower shuts out a node whose clock is 5 s ahead or 305 s behind.
_MOST_SECONDS_AHEAD, _MOST_SECONDS_BEHIND = 2, 60


class SiteVerdict(BaseModel):
    answer: Literal["accepts", "refuses", "is on another roster", "does not answer", "is left out"]
    notes: list[str] = []  # each with its fix
    release: str | None = None
    min_cohort: int = 1


class DryRun(BaseModel):
    sites: dict[str, SiteVerdict]
    failure: str = ""
    try_later: bool = False


def dry_run(
    job: Job,
    transport: Transport,
    roster: Roster,
    *,
    run_id: str,
    kit: HubKit | None = None,
    progress: Callable[[str], None],
) -> DryRun:
    attendance = Attendance(job, roster)
    present = attendance.gather(transport.connected, progress)
    progress("Asking each site whether it would accept the job")
    sites = {
        name: SiteVerdict(answer="does not answer" if name in attendance.invited else "is left out")
        for name in roster.names
    }
    conversation = Conversation(job, transport, roster, run_id, kit.authority_key() if kit else None)
    asked_at = time.time()
    try:
        for name, reply in conversation.check(present):
            sites[name] = _verdict(reply, asked_at)
    except SiteRefused as refused:
        sites |= {name: SiteVerdict(answer="refuses", notes=[why]) for name, why in refused.reasons.items()}
    try:
        _require_enough(job, attendance, sites)
    except EsnfedError as error:
        return DryRun(sites=sites, failure=str(error), try_later=isinstance(error, TryLater))
    return DryRun(sites=sites)


def _verdict(reply: m.Checked, asked_at: float) -> SiteVerdict:
    notes = list(reply.refusals)
    # The site read its clock at some moment between the question and now.
    ahead, behind = reply.time - time.time(), asked_at - reply.time
    if ahead > _MOST_SECONDS_AHEAD or behind > _MOST_SECONDS_BEHIND:
        offset = f"{ahead:.0f} s ahead" if ahead > 0 else f"{behind:.0f} s behind"
        notes.append(f"its clock is {offset}, and may soon be refused. Put both machines on NTP")
    if reply.on_other_roster:
        notes.append("run `esnfed site join` there, with the hub's current roster")
    return SiteVerdict(
        answer="is on another roster"
        if reply.on_other_roster
        else "refuses"
        if reply.refusals
        else "accepts",
        notes=[m.printable(note) for note in notes],
        release=m.printable(reply.release),
        min_cohort=reply.min_cohort,
    )


def _require_enough(job: Job, attendance: Attendance, sites: dict[str, SiteVerdict]) -> None:
    """Raises as the run would: any refusal stops it, and absences do if too few sites are left."""

    def those_that(*answers: str) -> list[str]:
        return [name for name, verdict in sites.items() if verdict.answer in answers]

    if refusing := those_that("refuses"):
        raise EsnfedError(f"{', '.join(refusing)} would refuse the job.")
    accepting, elsewhere = those_that("accepts"), those_that("is on another roster")
    attendance.require([*accepting, *elsewhere], "did not answer", "wait")
    attendance.require_despite_rosters([*accepting, *elsewhere], elsewhere)
    strict = [name for name in accepting if sites[name].min_cohort > len(accepting)]
    if strict and job.privacy.secure_aggregation:
        error = TryLater if those_that("does not answer") else EsnfedError
        raise error(
            f"Only {len(accepting)} sites would take part, which is below the min_cohort of "
            f"{', '.join(strict)}. Bring in more sites."
        )
