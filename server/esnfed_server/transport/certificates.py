"""The two small certificate authorities: the hub's own, and the one that lasts for a single run."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from esnfed_protocols.consortium import parse_ip

AUTHORITY_DAYS = 20 * 365
CLOCK_SLACK = timedelta(hours=1)
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


@dataclass(frozen=True)
class Authority:
    name: str
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def fresh(cls, name: str) -> Self:
        return cls(name, new_key())

    def certify_itself(self) -> bytes:
        rights = [x509.BasicConstraints(ca=True, path_length=0), SIGNS_CERTIFICATES]
        return self._sign(self.name, self.key.public_key(), AUTHORITY_DAYS, rights)

    def certify_server(self, host: str, key: ec.EllipticCurvePublicKey, days: float) -> bytes:
        address = parse_ip(host)
        names = x509.SubjectAlternativeName([x509.IPAddress(address) if address else x509.DNSName(host)])
        return self._sign("hub", key, days, [names, x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])])

    def certify_client(self, name: str, key: ec.EllipticCurvePublicKey) -> bytes:
        return self._sign(
            name, key, AUTHORITY_DAYS, [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])]
        )

    def _sign(
        self, subject: str, key: ec.EllipticCurvePublicKey, days: float, rights: list[x509.ExtensionType]
    ) -> bytes:
        now = datetime.now(UTC)
        builder = (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, subject)]))
            .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, self.name)]))
            .public_key(key)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - CLOCK_SLACK)
            .not_valid_after(now + timedelta(days=days))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False
            )
        )
        for right in rights:
            builder = builder.add_extension(right, critical=True)
        return builder.sign(self.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
