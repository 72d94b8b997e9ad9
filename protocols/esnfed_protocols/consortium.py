"""The public files that parties pass to each other: a site's card, and the hub's roster of cards."""

import hashlib
import ipaddress
import re
from typing import Annotated, Self

import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import Field, field_validator, model_validator

from esnfed_core.settings import SettingsFile
from esnfed_protocols.roster import Roster
from esnfed_protocols.signatures import public_bytes

Port = Annotated[int, Field(ge=1, le=65535)]


class KitFile(SettingsFile):
    def to_toml(self) -> bytes:
        latest = {"version": type(self).model_fields["version"].default}
        return tomli_w.dumps(self.model_dump(mode="json") | latest, multiline_strings=True).encode()


class Card(KitFile):
    """A site's name and public keys. One signs for the secure sum; the other logs its node in."""

    name: str
    signing_key: str = Field(pattern="^[0-9a-f]{64}$")
    node_key: str

    @field_validator("node_key")
    @classmethod
    def _standard_spelling(cls, pem: str) -> str:
        key = serialization.load_pem_public_key(pem.encode())
        if not isinstance(key, ec.EllipticCurvePublicKey) or not isinstance(key.curve, ec.SECP256R1):
            raise ValueError("expected a P-256 public key, as `esnfed site init` makes.")
        return public_pem(key)


class Consortium(KitFile):
    """Where the hub is, the authority that vouches for it, and who takes part."""

    version: int = 2
    host: str
    port: Port
    stream_port: Port
    authority: str
    allow_absences: bool = False
    sites: tuple[Card, ...] = ()

    @field_validator("host")
    @classmethod
    def _name_or_address(cls, host: str) -> str:
        if parse_ip(host) is None and not re.fullmatch(r"[A-Za-z0-9_]([\w.-]{0,251}\w)?", host, re.ASCII):
            raise ValueError(f"{host!r} is no host name or IP address. Leave out the scheme and the port.")
        return host

    @field_validator("authority")
    @classmethod
    def _one_certificate(cls, pem: str) -> str:
        certificates = x509.load_pem_x509_certificates(pem.encode())
        if len(certificates) != 1 or not isinstance(certificates[0].public_key(), ec.EllipticCurvePublicKey):
            raise ValueError("expected exactly one certificate, as `esnfed hub init` makes.")
        return pem

    @model_validator(mode="after")
    def _nothing_shared(self) -> Self:
        if self.port == self.stream_port:
            raise ValueError("the port and the stream port must differ.")
        for field in ("name", "signing_key", "node_key"):
            values = [getattr(card, field) for card in self.sites]
            for position, value in enumerate(values):
                if value in values[:position]:
                    name = self.sites[values.index(value)].name
                    raise ValueError(f"{name} already has this {field}. To replace it, revoke {name} first.")
        return self

    @property
    def roster(self) -> Roster:
        keys = {card.name: bytes.fromhex(card.signing_key) for card in self.sites}
        hub_key = x509.load_pem_x509_certificate(self.authority.encode()).public_key()
        assert isinstance(hub_key, ec.EllipticCurvePublicKey)
        return Roster(keys, allows_absences=self.allow_absences, hub_key=public_bytes(hub_key))

    @property
    def fingerprint(self) -> str:
        """The fingerprint of the sites' keys and the rule on absences, then that of the hub's authority."""
        return f"{self.roster.fingerprint}/{hashlib.sha256(self.authority.encode()).hexdigest()[:32]}"


def public_pem(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()


def private_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def parse_ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = parse_ip(host)
    return address.is_loopback if address else host == "localhost"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
