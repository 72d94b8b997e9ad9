"""Standardising with numbers that every site shares."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from esnfed_core.arrays import Arrays, Floats
from esnfed_core.errors import EsnfedError


@dataclass(frozen=True)
class Scaling:
    """u = (x − center) / scale for each input column, and likewise for the target.

    A private model also clips its inputs, and may squash them. Its u is then the broken line through each
    input's `knots` and `levels`, which is flat beyond the outer knots.
    """

    center: Floats
    scale: Floats
    target_center: Floats
    target_scale: Floats
    knots: Floats | None = None
    levels: Floats | None = None

    def inputs(self, raw: Floats) -> Floats:
        if self.knots is None or self.levels is None:
            scaled = np.subtract(raw, self.center, order="C")
            scaled /= self.scale
        else:
            scaled = np.column_stack(list(map(np.interp, raw.T, self.knots, self.levels)))
        # A forecast's first rows have no history to measure, so they read as typical.
        scaled[np.isnan(scaled)] = 0
        return scaled

    def targets(self, raw: Floats) -> Floats:
        return (raw - self.target_center) / self.target_scale

    def unscaled(self, scores: Floats) -> Floats:
        return scores * self.target_scale + self.target_center

    def to_arrays(self) -> Arrays:
        return {name: array for name, array in vars(self).items() if array is not None}

    @classmethod
    def from_arrays(cls, arrays: Arrays, n_inputs: int) -> Self:
        widths = {"center": n_inputs, "scale": n_inputs, "target_center": 1, "target_scale": 1}
        shapes: dict[str, tuple[int, ...]] = {name: (width,) for name, width in widths.items()}
        if "knots" in arrays:
            shapes["knots"] = shapes["levels"] = (n_inputs, max(arrays["knots"].size // n_inputs, 2))
        if {name: array.shape for name, array in arrays.items()} != shapes:
            raise EsnfedError(f"The scaling does not fit {n_inputs} inputs and one target.")
        if (arrays["scale"] <= 0).any() or (arrays["target_scale"] <= 0).any():
            raise EsnfedError("The scaling divides by a number that is not positive.")
        if "knots" in arrays and (np.diff(arrays["knots"]) < 0).any():
            raise EsnfedError("The scaling's knots do not rise.")
        return cls(**arrays)
