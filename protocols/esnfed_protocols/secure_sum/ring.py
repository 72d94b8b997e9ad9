"""Fixed-point numbers modulo 2^(64·words), half of whose bits are the fraction.

A vector is a (length, limbs) array of 32-bit limbs, least significant first. Arithmetic widens one
cache-sized chunk to 64 bits, adds any number of terms, and only then carries.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from esnfed_core.arrays import Floats, Integers
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_core.lazy_kernel import lazy_kernel
from esnfed_protocols.roster import MAX_SITES

Limbs: TypeAlias = NDArray[np.uint32]
# An AES-256 key, whose key stream is the mask, and whether to add (+1) or subtract (−1) it.
Mask: TypeAlias = tuple[bytes, int]

_LIMB = 2.0**32
_KERNEL_VALUES = 2048
_CHUNK_LIMBS = 1 << 15
_ZEROS = memoryview(bytes(4 * _CHUNK_LIMBS))


@dataclass(frozen=True)
class Ring:
    words: int

    @property
    def limbs(self) -> int:
        return 2 * self.words

    @property
    def bound(self) -> float:
        """No total overflows while every site's values are smaller than this."""
        return 2.0 ** (32 * self.words - 1) / MAX_SITES

    def shape(self, n_values: int) -> tuple[int, int]:
        """Every vector ends with an extra zero, which comes out as zero only if all masks cancelled."""
        return n_values + 1, self.limbs

    def mask(self, values: Floats, masks: Sequence[Mask]) -> Limbs:
        masked = np.zeros(self.shape(len(values)), np.uint32)
        self._check_bound(values)
        values, streams = np.ascontiguousarray(values), _MaskStreams(masks)
        for rows in _chunks(masked):
            digits = _add_digits(values[rows], np.zeros(masked[rows].T.shape))
            wide = digits.T.astype(np.int64, order="C")
            streams.add_to(wide)
            _carry(wide, masked[rows])
        return masked

    def add_digits(self, sums: Floats, values: Floats) -> None:
        """Unmasked values need no carrying until the end: floats hold MAX_SITES digits' sum exactly."""
        self._check_bound(values)
        _add_digits(np.ascontiguousarray(values), sums)

    def read_digits(self, sums: Floats) -> Floats:
        values = np.empty(sums.shape[1])
        for rows in _chunks(sums.T):
            limbs = np.empty(sums.T[rows].shape, np.uint32)
            _carry(sums.T[rows].astype(np.int64), limbs)
            values[rows] = self._gather(limbs)
        return values

    def unmask(self, total: Limbs, masks: Sequence[Mask]) -> Floats:
        """Apply the masks to `total` in place and read it."""
        values = np.empty(len(total))
        streams = _MaskStreams(masks)
        for rows in _chunks(total):
            wide = total[rows].astype(np.int64)
            streams.add_to(wide)
            _carry(wide, total[rows])
            values[rows] = self._gather(total[rows])
        if total[-1].any():
            raise EsnfedError("The masks did not cancel, so a site sent a wrong upload or share. Run again.")
        return values[:-1]

    def _check_bound(self, values: Floats) -> None:
        if not max(values.max(initial=0.0), -values.min(initial=0.0)) < self.bound:
            raise Refusal(
                f"its answer is outside ±{self.bound:.0e}, which a sum cannot hold. "
                "Look for extreme values with `esnfed check` there"
            )

    def _gather(self, limbs: Limbs) -> Floats:
        # From the signed top limb down, a small negative number stays exact: −1·2³² + (2³² − 1) = −1.
        values = limbs[:, -1].astype(np.int32).astype(np.float64)
        for limb in range(self.limbs - 2, -1, -1):
            values *= _LIMB
            values += limbs[:, limb]
        return values * _LIMB**-self.words


def ring_for(raw_units: bool) -> Ring:
    """Standardised data fits ±4e15 in steps of 5e-20. Raw units get ±3e150 in steps of 7e-155."""
    return Ring(16 if raw_units else 2)


def add(total: Limbs, term: Limbs) -> None:
    for rows in _chunks(total):
        _carry(np.add(total[rows], term[rows], dtype=np.int64), total[rows])


@lazy_kernel("column", "memory")
def _add_digits(values: Floats, sums: Floats) -> Floats:
    """Add signed digits in base 2³² to a row per limb. Every step is exact but the last, which rounds."""
    for start in range(0, len(values), _KERNEL_VALUES):
        rest = values[start : start + _KERNEL_VALUES] * _LIMB ** (1 - len(sums) // 2)
        for limb in range(len(sums) - 1, -1, -1):
            row = sums[limb, start : start + len(rest)]
            for at in range(len(rest)):
                digit = np.trunc(rest[at]) if limb else np.rint(rest[at])
                row[at] += digit
                rest[at] = (rest[at] - digit) * _LIMB
    return sums


class _MaskStreams:
    def __init__(self, masks: Sequence[Mask]) -> None:
        # Each key makes one mask, so the counter can start at zero.
        counter = modes.CTR(bytes(16))
        self._streams = [(Cipher(algorithms.AES(key), counter).encryptor(), sign) for key, sign in masks]

    def add_to(self, wide: Integers) -> None:
        flat = wide.reshape(-1)
        zeros = _ZEROS[: 4 * len(flat)]
        for stream, sign in self._streams:
            (np.add if sign > 0 else np.subtract)(flat, np.frombuffer(stream.update(zeros), "<u4"), out=flat)


def _chunks(vector: Limbs | Floats) -> Iterator[slice]:
    step = _CHUNK_LIMBS // vector.shape[1]
    return (slice(start, start + step) for start in range(0, len(vector), step))


def _carry(wide: Integers, out: Limbs) -> None:
    for limb in range(1, wide.shape[1]):
        wide[:, limb] += wide[:, limb - 1] >> 32
    np.copyto(out, wide, casting="unsafe")
