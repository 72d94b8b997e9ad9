"""Standardising with numbers that every site shares."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from esnfed_core.arrays import Arrays, Floats
from esnfed_core.errors import EsnfedError


@dataclass(frozen=True)
class Scaling:
    """u = (x − center) / scale for each input column, and likewise for the target."""

    center: Floats
    scale: Floats
    target_center: Floats
    target_scale: Floats

    def inputs(self, raw: Floats) -> Floats:
        scaled = np.subtract(raw, self.center, order="C")
        scaled /= self.scale
        # A forecast's first rows have no history to measure, so they read as typical.
        scaled[np.isnan(scaled)] = 0
        return scaled

    def targets(self, raw: Floats) -> Floats:
        return (raw - self.target_center) / self.target_scale

    def unscaled(self, scores: Floats) -> Floats:
        return scores * self.target_scale + self.target_center

    def to_arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_inputs: int) -> Self:
        widths = {"center": n_inputs, "scale": n_inputs, "target_center": 1, "target_scale": 1}
        if {name: array.shape for name, array in arrays.items()} != {k: (n,) for k, n in widths.items()}:
            raise EsnfedError(f"The scaling does not fit {n_inputs} inputs and one target.")
        if (arrays["scale"] <= 0).any() or (arrays["target_scale"] <= 0).any():
            raise EsnfedError("The scaling divides by a number that is not positive.")
        return cls(**arrays)
