"""What a party's folder says of its health: the disk, the certificate and the privacy budget."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509

from esnfed_client.guards.ledger import Ledger
from esnfed_client.guards.policy import Policy
from esnfed_client.kit import SiteKit
from esnfed_core.errors import Refusal
from esnfed_core.files import is_nearly_full
from esnfed_server.kit import HubKit

EXPIRY_WARNING = timedelta(days=30)
FEWEST_RUNS_LEFT = 3


@dataclass(frozen=True)
class Finding:
    text: str
    is_failure: bool = False


def hub_findings(kit: HubKit) -> Iterator[Finding]:
    yield from _disk(kit.folder)
    yield from _expiry("The hub's certificate", kit.expiry(), "Run `esnfed hub renew`, and restart the hub.")


def site_findings(kit: SiteKit, policy: Policy) -> Iterator[Finding]:
    yield from _disk(kit.folder)
    yield from _expiry("The hub's authority", authority_expiry(kit), "Its operator must make a new hub.")
    try:
        left = private_runs_left(kit, policy)
    except Refusal as refusal:
        yield Finding(f"The site refuses private jobs: {refusal}.", is_failure=True)
        return
    if left is not None and left < FEWEST_RUNS_LEFT:
        yield Finding(
            f"The privacy budget is running out: it has room for {left} more like the latest run. "
            "Have the hub lower privacy.epsilon, or raise total_epsilon in the policy."
        )


def authority_expiry(kit: SiteKit) -> datetime:
    return x509.load_pem_x509_certificate(kit.consortium().authority.encode()).not_valid_after_utc


def private_runs_left(kit: SiteKit, policy: Policy) -> int | None:
    """How many more runs like the latest private one the budget has room for. None before the first."""
    ledger = Ledger(kit.folder, policy.total_epsilon, policy.total_delta)
    charges = ledger.charges()
    return int(ledger.rho_left(charges) / charges[-1].rho) if charges else None


def _disk(folder: Path) -> Iterator[Finding]:
    if is_nearly_full(folder):
        yield Finding(
            f"The disk of {folder} is nearly full. Free some space, as with `esnfed prune`.", is_failure=True
        )


def _expiry(what: str, expiry: datetime, fix: str) -> Iterator[Finding]:
    left = expiry - datetime.now(UTC)
    if left < EXPIRY_WARNING:
        has_expired = left <= timedelta(0)
        yield Finding(
            f"{what} {'expired' if has_expired else 'expires'} on {expiry:%Y-%m-%d}. {fix}", has_expired
        )
