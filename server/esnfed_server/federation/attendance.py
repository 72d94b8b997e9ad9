"""Which sites a run asks and how many it needs. The roster decides, and only within that the job."""

import time
from collections.abc import Callable, Collection

from esnfed_core.errors import EsnfedError, TryLater
from esnfed_core.settings import nearest_advice
from esnfed_protocols.job import Job
from esnfed_protocols.roster import Roster, listed

POLL_SECONDS = 0.1
_NEW_ROSTER = (
    "have every site pin a new roster, from `esnfed hub revoke` or `esnfed hub roster --allow-absences`"
)


class Attendance:
    def __init__(self, job: Job, roster: Roster) -> None:
        self._settings = job.federation
        self._allows_absences = roster.allows_absences
        left_out = job.federation.leave_out
        for name in set(left_out) - set(roster.names):
            advice = nearest_advice(name, list(roster.names))
            raise EsnfedError(
                f"federation.leave_out names {name!r:.80}, which is not on the roster. {advice}"
            )
        if left_out and not roster.allows_absences:
            raise EsnfedError(
                f"federation.leave_out names {listed(left_out)}, but the roster allows no absences. "
                f"Remove that key, or {_NEW_ROSTER}."
            )
        self.invited = tuple(name for name in roster.names if name not in left_out)
        if not self.invited:
            raise EsnfedError("federation.leave_out names every site. Remove some from it.")
        if (wanted := job.quorum(len(self.invited))) > len(self.invited):
            raise EsnfedError(
                f"federation.min_sites is {wanted}, but there are {len(self.invited)} sites. Lower it."
            )
        self.quorum = wanted if roster.allows_absences else len(self.invited)

    def gather(self, connected: Callable[[], Collection[str]], progress: Callable[[str], None]) -> list[str]:
        """The invited sites that are connected, once all are or the job's wait is over."""
        invited, deadline = set(self.invited), time.monotonic() + self._settings.wait
        if absent := invited.difference(connected()):
            progress(f"Waiting up to {self._settings.wait:g} s for {listed(absent)} to connect")
        while absent and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            absent = invited.difference(connected())
        return sorted(invited - absent)

    def require(self, present: Collection[str], what_happened: str, setting: str) -> None:
        patience = f"federation.{setting} is {getattr(self._settings, setting):g} s"
        self._require(present, what_happened, f"Train again when it is back ({patience})", TryLater)

    def require_despite_rosters(self, connected: Collection[str], on_other_roster: Collection[str]) -> None:
        present = set(connected) - set(on_other_roster)
        what_happened = "has pinned another roster than the hub's"
        if len(connected) < len(self.invited):
            what_happened += ", or did not connect"
        self._require(
            present, what_happened, "Run `esnfed site join` there, with the hub's current roster", EsnfedError
        )

    def _require(
        self, present: Collection[str], what_happened: str, fix: str, error: type[EsnfedError]
    ) -> None:
        if len(present) >= self.quorum:
            return
        absent = listed(set(self.invited) - set(present))
        if not self._allows_absences:
            raise error(
                f"{absent} {what_happened}, and the roster allows no absences. {fix}, or {_NEW_ROSTER}."
            )
        raise error(
            f"{absent} {what_happened}, which leaves {len(present)} of the {self.quorum} sites needed. "
            f"{fix}, or lower federation.min_sites if the others' min_cohort allows."
        )
