"""A site's folder: its keys, its policy and the roster that it has pinned."""

from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from esnfed_core.errors import EsnfedError
from esnfed_core.files import read_file
from esnfed_protocols.consortium import Card, Consortium
from esnfed_protocols.roster import Identity


class SiteKit:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.card_file = self.folder / "card.toml"
        self.roster_file = self.folder / "roster.toml"
        self.policy_file = self.folder / "policy.toml"
        self.signing_key_file = self.folder / "signing.key"
        self.node_key_file = self.folder / "node.key"
        self.authority_file = self.folder / "authority.crt"
        self.runs = self.folder / "runs"
        self.heartbeat_file = self.folder / "pulse"

    def card(self) -> Card:
        if not self.card_file.exists():
            raise EsnfedError(f"{self.folder} is not a site's folder. Make one with `esnfed site init`.")
        return Card.load(self.card_file)

    def consortium(self) -> Consortium:
        name = self.card().name
        if not self.roster_file.exists():
            raise EsnfedError(f"{name} has no roster yet. Get it from the hub, and run `esnfed site join`.")
        return Consortium.load(self.roster_file)

    def identity(self) -> Identity:
        roster = self.consortium().roster
        return Identity(self.card().name, _read_key(self.signing_key_file, Ed25519PrivateKey), roster)

    def node_key(self) -> EllipticCurvePrivateKey:
        key: EllipticCurvePrivateKey = _read_key(self.node_key_file, EllipticCurvePrivateKey)
        return key


def _read_key(path: Path, kind: type) -> Any:
    content = read_file(path)
    try:
        key = load_ssh_private_key(content, password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, kind):
        raise EsnfedError(f"{path} is not the key that `esnfed site init` made. Restore it from a backup.")
    return key
