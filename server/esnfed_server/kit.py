"""The hub's folder: its keys, its roster and its runs."""

from datetime import datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from esnfed_core.errors import EsnfedError
from esnfed_core.files import read_file
from esnfed_protocols.consortium import Consortium, KitFile
from esnfed_protocols.signatures import HubKey

# What a run's own process leaves for `esnfed train`: a dry run's answers, and the start of a failure's text.
DRY_RUN_FILE = "dry-run.json"
TRY_LATER = "Try again later. "


class HubSettings(KitFile):
    listen: str  # the address to bind; behind a firewall or a relay it is not the one that sites dial


class HubKit:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.settings_file = self.folder / "hub.toml"
        self.roster_file = self.folder / "roster.toml"
        self.authority_key_file = self.folder / "authority.key"
        self.key_file = self.folder / "hub.key"
        self.certificate_file = self.folder / "hub.crt"
        self.control_file = self.folder / "control-address"
        self.checkpoints = self.folder / "checkpoints"
        self.runs = self.folder / "runs"

    def consortium(self) -> Consortium:
        if not self.settings_file.exists():
            raise EsnfedError(f"{self.folder} is not a hub's folder. Make one with `esnfed hub init`.")
        return Consortium.load(self.roster_file)

    def authority_key(self) -> HubKey:
        """Sites have pinned its public half, so it vouches for the hub's certificate and for its requests."""
        try:
            key = load_pem_private_key(read_file(self.authority_key_file), password=None)
        except (ValueError, TypeError):
            key = None
        if not isinstance(key, HubKey):
            raise EsnfedError(f"{self.authority_key_file} is not the hub's key. Restore it from a backup.")
        return key

    def listen(self) -> str:
        return HubSettings.load(self.settings_file).listen

    def expiry(self) -> datetime:
        try:
            return x509.load_pem_x509_certificate(read_file(self.certificate_file)).not_valid_after_utc
        except ValueError:
            raise EsnfedError(f"Cannot read {self.certificate_file}. Run `esnfed hub renew`.") from None
