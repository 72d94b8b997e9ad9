"""Who belongs to a federation: every site's name and public signing key, pinned at provisioning."""

import hashlib
import hmac
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from esnfed_core.errors import EsnfedError

MAX_SITES = 2000
# Names of sites, runs and delivered files become file names and appear in logs.
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"


class Roster:
    """Site names and their Ed25519 public keys, 32 raw bytes each.

    Unless it `allows_absences`, every total is over all of them. With `hub_key`, which only a simulation
    lacks, a site serves only requests that it has signed.
    """

    def __init__(
        self, keys: Mapping[str, bytes], *, allows_absences: bool = False, hub_key: bytes = b""
    ) -> None:
        if not 1 <= len(keys) <= MAX_SITES:
            raise EsnfedError(f"A roster holds 1 to {MAX_SITES:,} sites, but this one has {len(keys):,}.")
        owners: dict[bytes, str] = {}
        for name, key in keys.items():
            if not re.fullmatch(NAME_PATTERN, name):
                raise EsnfedError(
                    f"{name!r:.80} cannot name a site. Use up to 64 letters, digits, '.', '_' or '-', "
                    "starting with a letter or digit."
                )
            if len(key) != 32:
                raise EsnfedError(f"The roster's key for {name} is not a 32-byte Ed25519 public key.")
            if owners.setdefault(key, name) != name:
                raise EsnfedError(f"{owners[key]} and {name} have the same key. Each site may join once.")
        self.keys: Mapping[str, bytes] = dict(sorted(keys.items()))
        self.names = tuple(self.keys)
        self.allows_absences = allows_absences
        self.hub_key = hub_key
        listing = "".join(f"{name} {key.hex()}\n" for name, key in self.keys.items())
        listing += "absences are allowed\n" * allows_absences
        self.fingerprint = hashlib.sha256(listing.encode()).hexdigest()

    def signed(self, name: str, statement: bytes, signature: bytes) -> bool:
        """Whether `name` is on the roster and signed this statement."""
        return name in self.keys and _verifies(self.keys[name], statement, signature)


# Simulated sites share a process, and each checks every peer's key for a run.
@lru_cache(maxsize=512)
def _verifies(key: bytes, statement: bytes, signature: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, statement)
    except InvalidSignature:
        return False
    return True


@dataclass(frozen=True)
class Identity:
    """One site's place on a roster."""

    name: str
    signing_key: Ed25519PrivateKey = field(repr=False)
    roster: Roster

    def __post_init__(self) -> None:
        if self.roster.keys.get(self.name) != self.signing_key.public_key().public_bytes_raw():
            raise EsnfedError(
                f"The roster does not list {self.name} with this site's key. Install the current roster."
            )

    def sign(self, statement: bytes) -> bytes:
        return self.signing_key.sign(statement)

    def tag(self, content: bytes) -> bytes:
        """A keyed hash: others can compare two tags, but cannot test a guess at what is behind one."""
        return hmac.digest(self.signing_key.private_bytes_raw(), b"esnfed tag" + content, "sha256")


def refuse_repeated_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise EsnfedError(f"{name} joined {count} times. Run each site once, under a name of its own.")


def make_identities(names: Iterable[str], *, allows_absences: bool = False) -> list[Identity]:
    """Fresh keys on one shared roster, for sites that one person owns."""
    names = list(names)
    refuse_repeated_names(names)
    keys = {name: Ed25519PrivateKey.generate() for name in names}
    public = {name: key.public_key().public_bytes_raw() for name, key in keys.items()}
    roster = Roster(public, allows_absences=allows_absences)
    return [Identity(name, key, roster) for name, key in keys.items()]


def listed(names: Iterable[str], most: int = 10) -> str:
    """Site names for a one-line message."""
    names = sorted(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
