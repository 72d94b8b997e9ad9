"""Fixed-point numbers modulo 2^(8·width), where the width is the fewest bytes that hold a cohort's total.

A vector is a (length, limbs) array, least significant limb first. Up to eight bytes a number is one limb,
which wraps round by itself. A wider one has 32-bit limbs in 64-bit words, so that any number of terms can be
added before one carry. Bits above the width mean nothing.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from esnfed_core.arrays import Floats
from esnfed_core.precision import Precision

Words: TypeAlias = NDArray[np.signedinteger[Any]]
Bytes: TypeAlias = NDArray[np.uint8]

_LIMB = 2.0**32


class Ring:
    def __init__(self, precision: Precision, n_sites: int) -> None:
        self._precision = precision
        self.width = -(-(precision.bits + 1 + (n_sites - 1).bit_length()) // 8)
        self._n_limbs = 1 if self.width <= 8 else -(-self.width // 4)
        self._word = np.dtype("<i4" if self.width <= 4 else "<i8")
        self._limb = self._word if self._n_limbs == 1 else np.dtype("<u4")
        self.mask_width = self._n_limbs * self._limb.itemsize

    def holds(self, values: Floats) -> bool:
        """No total overflows while this is true at every site."""
        largest = max(values.max(initial=0.0), -values.min(initial=0.0))
        return bool(largest < self._precision.bound - self._precision.step)

    def zeros(self, n_values: int) -> Words:
        return np.zeros((n_values, self._n_limbs), self._word)

    def encode(self, values: Floats) -> Words:
        """Every step is exact but the last, which rounds."""
        words = self.zeros(len(values))
        rest = values * (_LIMB ** (1 - self._n_limbs) / self._precision.step)
        for limb in range(self._n_limbs - 1, 0, -1):
            words[:, limb] = digits = np.trunc(rest)
            rest = (rest - digits) * _LIMB
        words[:, 0] = np.rint(rest, out=rest)
        return words

    def decode(self, words: Words) -> Floats:
        limbs = self._carried(words).view(self._word if self._n_limbs == 1 else "<i4")
        spare = 8 * (self.mask_width - self.width)
        # From the signed top limb down, a small negative number stays exact: −1·2³² + (2³² − 1) = −1.
        values: Floats = (limbs[:, -1] << spare >> spare).astype(np.float64)
        for limb in range(self._n_limbs - 2, -1, -1):
            values *= _LIMB
            values += limbs[:, limb].view("<u4")
        values *= self._precision.step
        return values

    def from_stream(self, stream: bytes) -> Words:
        """Uniform bytes, `mask_width` for each number, as uniform numbers."""
        return np.frombuffer(stream, self._limb).reshape(-1, self._n_limbs)

    def pack(self, words: Words, out: Bytes) -> None:
        item = np.dtype((np.void, self.width))
        out.view(item)[:] = np.ndarray(len(words), item, self._carried(words), strides=self.mask_width)

    def unpack(self, packed: Bytes, n_values: int) -> Words:
        """A view in which a number's spare bits are the next one's, so a few more bytes must follow."""
        return np.ndarray((n_values, self._n_limbs), self._limb, packed, 0, (self.width, self._limb.itemsize))

    def _carried(self, words: Words) -> Words:
        """Uses up `words`."""
        for limb in range(1, self._n_limbs):
            words[:, limb] += words[:, limb - 1] >> 32
        return words.astype(self._limb, copy=False)
