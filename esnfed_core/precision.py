"""How large a site's share of a total can be, and how finely it has to be sent."""

import math
from typing import NamedTuple

# More than any outlier that a float's own digits would survive.
_WIDENING = 2.0**52


class Precision(NamedTuple):
    """Values stay under `bound` and are rounded to multiples of `step`, which is a power of two."""

    bound: float
    step: float

    @classmethod
    def of(cls, bound: float, bits: int) -> "Precision":
        """`bits` binary digits below the next power of two."""
        top = 2.0 ** math.ceil(math.log2(bound))
        return cls(top, top * 2.0**-bits)

    @property
    def bits(self) -> int:
        return math.ceil(math.log2(self.bound / self.step))

    def widened(self) -> "Precision":
        """For values that broke the bound. The step stays, so the total is what it would have been."""
        return self._replace(bound=max(self.bound, min(self.bound * _WIDENING, ANY_UNITS.bound)))


# ±3e150 in steps of 7e-155, for numbers in the user's own units.
ANY_UNITS = Precision(2.0**500, 2.0**-512)
# Whole numbers up to 5e8.
COUNTS = Precision(2.0**29, 1.0)
# ±4e15 in steps of 5e-20, for standardised numbers of which nothing more is known.
STANDARDISED = Precision(2.0**52, 2.0**-64)
