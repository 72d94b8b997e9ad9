"""Shamir's secret sharing in the field of 2²⁵⁵ − 19. Secrets and shares are 32 bytes."""

import math
import secrets
from collections.abc import Sequence

PRIME = 2**255 - 19


def random_secret() -> bytes:
    return _to_bytes(secrets.randbelow(PRIME))


def split(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    """Holder i gets f(i + 1), where f is random of degree threshold − 1 and f(0) is the secret."""
    coefficients = [secrets.randbelow(PRIME) for _ in range(threshold - 1)]
    coefficients.append(int.from_bytes(secret, "little"))
    shares = []
    for x in range(1, holders + 1):
        value = 0
        for coefficient in coefficients:
            value = value * x + coefficient
        shares.append(_to_bytes(value))
    return shares


def weights(holders: Sequence[int]) -> list[int]:
    """Lagrange's weights at 0. They depend only on who holds the shares, so one list serves every secret."""
    xs = [holder + 1 for holder in holders]
    product = math.prod(xs)
    return [product // x * pow(math.prod(y - x for y in xs if y != x), -1, PRIME) % PRIME for x in xs]


def combine(shares: Sequence[bytes], weights: Sequence[int]) -> bytes:
    pairs = zip(shares, weights, strict=True)
    return _to_bytes(sum(int.from_bytes(share, "little") * weight for share, weight in pairs))


def _to_bytes(value: int) -> bytes:
    return (value % PRIME).to_bytes(32, "little")
