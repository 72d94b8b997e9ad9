"""Is what the hub sent what the job calls for, but for rounding?"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from esnfed_core import stored
from esnfed_core.errors import EsnfedError
from esnfed_core.models.model import FORMAT_VERSION

# The hub adds these to a model when the run is over. They play no part in its scores.
_LABELS = ("run", "finished", "sites", "strategy", "reservoir", "privacy")


class Differs(Exception):
    """Its text says where, and by how much."""


@dataclass
class Comparison:
    """A number may be off by `tolerance` of itself or, in a matrix of weights, of that matrix's largest."""

    tolerance: float
    largest: float = 0.0  # of the differences that it has allowed

    def check(self, ours: Any, theirs: Any, where: str) -> None:
        if where.endswith(".model_file"):
            self.check(model_contents(bytes(ours)), model_contents(bytes(theirs)), f"{where[:-5]}")
        elif isinstance(ours, Mapping) and isinstance(theirs, Mapping) and ours.keys() == theirs.keys():
            for key in ours:
                self.check(ours[key], theirs[key], f"{where}.{key}")
        elif isinstance(ours, list | tuple) and isinstance(theirs, list | tuple) and len(ours) == len(theirs):
            for own, other in zip(ours, theirs, strict=True):
                self.check(own, other, where)
        elif isinstance(ours, float | np.ndarray) and isinstance(theirs, float | np.ndarray):
            self._check_numbers(np.asarray(ours), np.asarray(theirs), where)
        elif isinstance(theirs, np.ndarray) or isinstance(ours, np.ndarray) or ours != theirs:
            raise Differs(f"{where} differs")

    def _check_numbers(self, ours: Any, theirs: Any, where: str) -> None:
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise Differs(f"{where} has another shape")
        if ours.tobytes() == theirs.tobytes():
            return
        if ours.dtype.kind != "f":
            raise Differs(f"{where} differs")
        size = np.abs(ours)
        # A scaling's numbers are each in their own column's units.
        if ours.ndim > 1 and "scaling" not in where:
            size = size.max(axis=(-2, -1), keepdims=True)
        with np.errstate(all="ignore"):
            gap = float(np.where(ours == theirs, 0, np.abs(ours - theirs) / size).max())
        if not gap <= self.tolerance:
            raise Differs(f"{where} is off by {gap:.2g} of its size, and {self.tolerance:g} is allowed")
        self.largest = max(self.largest, gap)


def model_contents(content: bytes) -> dict[str, Any]:
    try:
        header, arrays = stored.unpack(content, "model", FORMAT_VERSION, "The model")
        about = {key: value for key, value in header["about"].items() if key not in _LABELS}
    except (EsnfedError, KeyError, TypeError, AttributeError):
        raise Differs("the model cannot be read") from None
    return {**header, **arrays, "about": about}
