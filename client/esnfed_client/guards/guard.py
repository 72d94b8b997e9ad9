"""The repeat guard: it refuses a release that could be subtracted from an earlier one.

Two totals over nearly the same records give away the few that differ. Two totals over the same records
and different cohorts give away the sites that differ. The history is on disk, one file for each version
of the site's records, and is locked from a check until its entry is written.
"""

from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import TypeAdapter

from esnfed_client.guards.policy import Policy
from esnfed_client.guards.sketch import Sketch, records_changed
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_core.files import write_atomically
from esnfed_core.wire import Wire, WireArray
from esnfed_protocols import codec
from esnfed_protocols.roster import listed


class _Release(Wire):
    version: Literal[1] = 1
    day: str
    sketch: dict[str, WireArray]
    cohorts: tuple[tuple[str, ...], ...] = ()


_RELEASE = TypeAdapter(_Release)


class RepeatGuard:
    """For one reading of the data. What it has admitted once, it admits again without touching the disk."""

    def __init__(self, folder: Path, policy: Policy, sketch: Sketch) -> None:
        self._folder = folder / "releases"
        self._policy = policy
        self._sketch = sketch
        parts = (part for name in sorted(sketch) for part in (name.encode(), sketch[name].tobytes()))
        self._path = self._folder / f"{codec.digest(*parts).hex()}.release"
        self._records_admitted = False
        self._admitted_cohort: tuple[str, ...] = ()

    def admit_records(self) -> None:
        """Call before an answer or an upload leaves: peers can unmask an upload without this site."""
        if self._records_admitted:
            return
        with self._lock():
            if not self._path.exists():
                self._check_records()
                self._write(_Release(day=date.today().isoformat(), sketch=self._sketch))
        self._records_admitted = True

    def check_cohort(self, cohort: tuple[str, ...]) -> None:
        """Call before signing the survivors, so that a refusal comes before any site releases a share."""
        policy = self._policy
        if cohort == self._admitted_cohort or policy.allow_cohort_changes:
            return
        if frozenset(cohort) in policy.approved_cohorts:
            return
        for _, release in self._similar():
            if release.cohorts and cohort not in release.cohorts:
                raise Refusal(_cohort_refusal(cohort, release.cohorts[-1], release.day))

    def admit_cohort(self, cohort: tuple[str, ...]) -> None:
        """Call before shares leave. Only then can a total over this cohort come to exist."""
        if cohort == self._admitted_cohort:
            return
        with self._lock():
            self.check_cohort(cohort)
            release = _read(self._path)
            if cohort not in release.cohorts:
                self._write(release.model_copy(update={"cohorts": (*release.cohorts, cohort)}))
        self._admitted_cohort = cohort

    def _check_records(self) -> None:
        enough = self._policy.min_new_records
        for changed, release in self._similar():
            if changed:
                raise Refusal(
                    f"fewer than {enough} of its records differ from those it released on {release.day}, "
                    "and subtracting the two results would expose them. Wait for more new data, use the "
                    "earlier data, or ask its operator to lower min_new_records"
                )

    def _similar(self) -> Iterator[tuple[int, _Release]]:
        """Earlier releases of the same records, or nearly, with how many records differ."""
        enough = max(1, self._policy.min_new_records)
        for path in sorted(self._folder.glob("*.release")):
            release = _read(path)
            if (changed := records_changed(self._sketch, release.sketch, enough)) < enough:
                yield changed, release

    def _lock(self) -> FileLock:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return FileLock(self._folder / "lock")

    def _write(self, release: _Release) -> None:
        try:
            write_atomically({self._path: codec.encode(release)}, private=True)
        except EsnfedError as error:
            raise Refusal(
                "it cannot write its release history. Its operator should check the disk"
            ) from error


def _read(path: Path) -> _Release:
    try:
        return codec.decode(path.read_bytes(), _RELEASE)
    except (OSError, codec.Malformed) as error:
        raise Refusal(
            "its release history is damaged or from a newer esnfed. "
            "Its operator should restore the site's releases folder from a backup, or upgrade"
        ) from error


def _cohort_refusal(cohort: Sequence[str], earlier: Sequence[str], day: str) -> str:
    missing, added = sorted(set(earlier) - set(cohort)), sorted(set(cohort) - set(earlier))
    changes = [f"{word} {listed(names)}" for word, names in (("with", missing), ("without", added)) if names]
    undo = [f"bring back {listed(missing)}"] * bool(missing) + [f"leave out {listed(added)}"] * bool(added)
    return (
        f"its records of {day} are already in a total {' and '.join(changes)}, and subtracting the two "
        f"totals would expose the difference. To go on, {' and '.join(undo)}, wait for new data at every "
        f"site, or have each operator add this cohort ({listed(cohort)}) to approved_cohorts"
    )
