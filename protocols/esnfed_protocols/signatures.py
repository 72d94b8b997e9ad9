"""Every message ends with its sender's signature, so that neither end can misreport what the other said.

The hub signs with its authority's P-256 key, which each site has pinned. A site signs its reply together with
the request, with the Ed25519 key on its card.
"""

import hashlib
from functools import lru_cache
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from esnfed_protocols.codec import Buffer, digest

SIGNATURE_BYTES = 64
UNSIGNED = bytes(SIGNATURE_BYTES)

HubKey = ec.EllipticCurvePrivateKey


class Seal(NamedTuple):
    sha256: bytes  # of all that comes before the signature
    signature: bytes

    @classmethod
    def of(cls, message: Buffer) -> "Seal":
        view = memoryview(message)
        return cls(hashlib.sha256(view[:-SIGNATURE_BYTES]).digest(), bytes(view[-SIGNATURE_BYTES:]))


def public_bytes(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)


def sign_request(key: HubKey | None, run: str, sha256: bytes) -> bytes:
    """A simulation's hub has no key."""
    if key is None:
        return UNSIGNED
    halves = utils.decode_dss_signature(key.sign(_request_statement(run, sha256), ec.ECDSA(SHA256())))
    return b"".join(half.to_bytes(32) for half in halves)


def hub_signed(public: bytes, run: str, request: Seal) -> bool:
    halves = int.from_bytes(request.signature[:32]), int.from_bytes(request.signature[32:])
    try:
        statement = _request_statement(run, request.sha256)
        _public_key(public).verify(utils.encode_dss_signature(*halves), statement, ec.ECDSA(SHA256()))
    except (InvalidSignature, ValueError):
        return False
    return True


def reply_statement(request_sha256: bytes, reply_sha256: bytes) -> bytes:
    return digest(b"esnfed reply", request_sha256, reply_sha256)


def _request_statement(run: str, sha256: bytes) -> bytes:
    return b"esnfed request" + digest(run.encode(), sha256)


@lru_cache(maxsize=4)
def _public_key(public: bytes) -> ec.EllipticCurvePublicKey:
    return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), public)
