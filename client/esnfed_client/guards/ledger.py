"""The privacy budget that a site has spent, on its own disk. No request can lower it.

A run is charged its job's whole budget before its first answer leaves, so runs side by side cannot starve
each other half way. Each answer is then charged to its run, and a run that asks for more is refused.
"""

import hashlib
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, Field

from esnfed_core.errors import Refusal
from esnfed_core.files import write_atomically
from esnfed_protocols.privacy import PrivacySettings, epsilon_of, rho_of

LEDGER_FILE = "ledger.json"
_VERSION = 2
_ROUNDING = 1e-9
# A charge is for the table of its day. What it leaves cannot be saved for later exports.
_HOURS_TO_SPEND = 12


class Charge(BaseModel):
    run: str
    job: str  # its SHA-256
    time: datetime
    epsilon: float
    delta: float
    rho: float
    unit: str | None = None  # the site's own unit of privacy, if the run kept to one. Not in version 1
    # For each way of cutting the records into units, the shares used on the training and the held-out ones.
    used: dict[str, list[float]] = Field(default_factory=dict)

    @property
    def share_used(self) -> float:
        """A unit lies in one part of a cut, so a cut costs as much as its costlier part."""
        return sum(max(parts) for parts in self.used.values())


class Ledger:
    def __init__(
        self, folder: Path, total_epsilon: float, total_delta: float, unit: str | None = None
    ) -> None:
        self.path = folder / LEDGER_FILE
        self._total_epsilon = total_epsilon
        self._total_delta = total_delta
        self._unit = unit

    def charges(self) -> list[Charge]:
        try:
            stored = json.loads(self.path.read_bytes())
            is_newer = stored["version"] > _VERSION
            if not is_newer and stored["sha256"] == _checksum(stored["charges"]):
                return [Charge.model_validate(charge) for charge in stored["charges"]]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            is_newer = False
        if is_newer:
            raise Refusal(f"its {LEDGER_FILE} is in a newer format. Upgrade esnfed-flower there")
        raise Refusal(
            f"its privacy ledger, {LEDGER_FILE}, is damaged or unreadable, so it cannot tell what is spent. "
            "Its operator should restore the file from a backup"
        )

    def epsilons(self, charges: list[Charge]) -> tuple[float, float]:
        """The ε of these runs together, and that of the costliest single run that would still fit."""
        spent = sum(charge.rho for charge in charges)
        return epsilon_of(spent, self._total_delta), epsilon_of(self.rho_left(charges), self._total_delta)

    def rho_left(self, charges: list[Charge]) -> float:
        return max(rho_of(self._total_epsilon, self._total_delta) - sum(each.rho for each in charges), 0)

    def check_room(self, run: str, job: bytes, privacy: PrivacySettings) -> None:
        self._charge_of(run, job, privacy, self.charges())

    def charge(
        self, run: str, job: bytes, privacy: PrivacySettings, cut: str, part: int, share: float
    ) -> None:
        """Returns only once the charge is on the disk."""
        with FileLock(self.path.with_suffix(".lock")):
            charges = self.charges()
            charge = self._charge_of(run, job, privacy, charges)
            charge.used.setdefault(cut, [0.0, 0.0])[part] += share
            if charge.share_used > 1 + _ROUNDING:
                raise Refusal(
                    f"this answer would take the run past the job's ε of {charge.epsilon:g}. "
                    "An answer that is asked for twice is charged twice. Start a new run"
                )
            listed = [each.model_dump(mode="json") for each in charges]
            stored = {"version": _VERSION, "charges": listed, "sha256": _checksum(listed)}
            write_atomically({self.path: json.dumps(stored).encode()}, private=True)

    def _charge_of(self, run: str, job: bytes, privacy: PrivacySettings, charges: list[Charge]) -> Charge:
        """The run's entry, which is added to `charges` if it is new and there is room."""
        job_hash = hashlib.sha256(job).hexdigest()
        now = datetime.now(UTC)
        for charge in charges:
            if (charge.run, charge.job) == (run, job_hash):
                if now - charge.time > timedelta(hours=_HOURS_TO_SPEND):
                    raise Refusal(f"a private run must end within {_HOURS_TO_SPEND} hours. Start a new run")
                return charge
        if privacy.rho > self.rho_left(charges):
            raise Refusal(
                f"its privacy budget has room for ε = {self.epsilons(charges)[1]:.3g} at δ = "
                f"{self._total_delta:g}, and the job needs more. Lower privacy.epsilon, "
                "or ask its operator to raise total_epsilon"
            )
        terms = privacy.model_dump(include={"epsilon", "delta"})
        charges.append(Charge(run=run, job=job_hash, time=now, rho=privacy.rho, unit=self._unit, **terms))
        return charges[-1]


def _checksum(charges: object) -> str:
    return hashlib.sha256(json.dumps(charges, sort_keys=True).encode()).hexdigest()
