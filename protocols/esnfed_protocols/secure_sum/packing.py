"""An answer as it is uploaded: its arrays one after another, each in a ring of its own, under masks.

Last comes a flag, which is 1 from a site whose answer broke a bound. Its total is 0 only if no answer did and
every mask cancelled.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.precision import Precision
from esnfed_protocols.secure_sum.ring import Bytes, Ring

# An AES-256 key, whose key stream is the mask, and whether to add (+1) or subtract (−1) it.
Mask: TypeAlias = tuple[bytes, int]

_FLAG = Ring(Precision(2.0**62, 1.0), n_sites=1)
# Few enough to stay in the cache while every mask is added.
_CHUNK_BYTES = 1 << 17
_ZEROS = memoryview(bytes(_CHUNK_BYTES))


class Overflow(EsnfedError):
    """Some site's answer broke its bound, so there is no total."""


class _Chunk(NamedTuple):
    ring: Ring
    values: slice
    packed: slice


class Packing:
    def __init__(self, arrays: Iterable[tuple[int, Precision]], n_sites: int) -> None:
        """`arrays` gives each one's number of values and precision."""
        self.n_sites = n_sites
        self._sections = [
            (sum(count for count, _ in group), Ring(precision, n_sites))
            for precision, group in groupby(arrays, key=lambda array: array[1])
        ]
        self.n_values = sum(count for count, _ in self._sections)
        self.n_bytes = sum(count * ring.width for count, ring in self._sections) + _FLAG.width

    def holds(self, values: Floats) -> bool:
        return all(ring.holds(values[at]) for ring, at, _ in self.chunks())

    def mask(self, values: Floats, masks: Sequence[Mask], *, overflowed: bool = False) -> Bytes:
        """An answer that has overflowed is replaced by random bytes, or the others' total would show."""
        # Each key makes one mask, so the counter can start at zero.
        counter = modes.CTR(bytes(16))
        streams = [
            (Cipher(algorithms.AES(key), counter).encryptor().update, np.add if sign > 0 else np.subtract)
            for key, sign in masks
        ]

        def write(ring: Ring, plain: Floats, out: Bytes) -> None:
            words, zeros = ring.encode(plain), _ZEROS[: len(plain) * ring.mask_width]
            for encrypt, apply in streams:
                apply(words, ring.from_stream(encrypt(zeros)), out=words)
            ring.pack(words, out)

        packed = np.empty(self.n_bytes, np.uint8)
        write(_FLAG, np.array([float(overflowed)]), packed[-_FLAG.width :])
        if overflowed:
            packed[: -_FLAG.width] = np.frombuffer(os.urandom(self.n_bytes - _FLAG.width), np.uint8)
        else:
            for ring, at, place in self.chunks():
                write(ring, values[at], packed[place])
        return packed

    def chunks(self) -> Iterator[_Chunk]:
        start = offset = 0
        for count, ring in self._sections:
            most = _CHUNK_BYTES // ring.mask_width
            for done in range(0, count, most):
                size = min(most, count - done)
                yield _Chunk(ring, slice(start, start + size), slice(offset, offset + size * ring.width))
                start, offset = start + size, offset + size * ring.width


class RunningTotal:
    """Adds in the rings, so a total is the same to the last bit in any order, with masks or without."""

    def __init__(self, packing: Packing) -> None:
        self._packing = packing
        self._chunks = [
            (chunk, chunk.ring.zeros(chunk.values.stop - chunk.values.start)) for chunk in packing.chunks()
        ]
        self._flag = _FLAG.zeros(1)

    def add_masked(self, packed: Bytes) -> None:
        for (ring, _, place), words in self._chunks:
            words += ring.unpack(packed[place.start :], len(words))
        self._flag += _FLAG.unpack(packed[-_FLAG.width :], 1)

    def add_plain(self, values: Floats) -> None:
        if not self._packing.holds(values):
            self._flag += 1
            return
        for (ring, at, _), words in self._chunks:
            words += ring.encode(values[at])

    def read(self) -> Floats:
        if not 0 <= (flag := self._flag.item()) <= self._packing.n_sites:
            raise EsnfedError("The masks did not cancel, so a site sent a wrong upload. Run again.")
        if flag:
            raise Overflow("An answer is too large for a sum. Look for extreme values with `esnfed check`.")
        values = np.empty(self._packing.n_values)
        for (ring, at, _), words in self._chunks:
            values[at] = ring.decode(words)
        return values
