"""Is what the hub sent what the job calls for, but for rounding?"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from esnfed_core import stored
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.features.base import FeatureMap
from esnfed_core.models.model import FORMAT_VERSION, Model
from esnfed_core.statistics.base import ModelQuery, Query
from esnfed_core.statistics.calibration import Calibration
from esnfed_core.statistics.gradients import Gradients
from esnfed_core.statistics.grams import Grams
from esnfed_core.statistics.triangles import from_triangles

# The hub adds these to a model when the run is over. They play no part in its scores.
_LABELS = ("run", "finished", "sites", "strategy", "reservoir", "privacy")


class Differs(Exception):
    """Its text says where, and by how much."""


@dataclass
class Comparison:
    """A number may be off by `tolerance` of itself or, in a matrix, of that matrix's largest.

    Where features nearly repeat each other, rounding moves a readout far in directions that change no score.
    So a readout may instead be off by `tolerance` in its scores, Z · weights, whose norm the Gram gives.
    """

    tolerance: float
    largest: float = 0.0  # of the differences that it has allowed
    _triangles: dict[str, Floats] = field(default_factory=dict)  # by feature map
    _readouts: dict[bytes, FeatureMap] = field(default_factory=dict)

    def take_total(self, query: Query, values: Floats) -> None:
        if isinstance(query, Grams):
            self._triangles[query.features.map.digest] = values.reshape(len(query.groups), -1).sum(axis=0)

    def check_query(self, ours: Query, theirs: Query) -> None:
        readouts = (
            ours.readouts if isinstance(ours, Calibration) else [ours] if isinstance(ours, Gradients) else []
        )
        self._readouts = {each.weights.tobytes(): each.features.map for each in readouts}
        if isinstance(ours, ModelQuery):
            self.expect(ours.model)
        self.check(ours.model_dump(), theirs.model_dump(), ours.kind)

    def expect(self, *models: Model) -> None:
        members = (member for model in models for member in (*model.members, *model.baselines.values()))
        self._readouts = {member.weights.tobytes(): member.features for member in members}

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
        if 0 < self.tolerance < gap <= 1:
            gap = min(gap, self._gap_in_scores(ours, theirs))
        if not gap <= self.tolerance:
            raise Differs(f"{where} is off by {gap:.2g} of its size, and {self.tolerance:g} is allowed")
        self.largest = max(self.largest, gap)

    def _gap_in_scores(self, ours: Floats, theirs: Floats) -> float:
        features = self._readouts.get(ours.tobytes())
        if features is None or features.digest not in self._triangles:
            return np.inf
        gram = from_triangles(self._triangles[features.digest])[: features.n_features, : features.n_features]
        change, size = (np.abs((each * (gram @ each)).sum(axis=(-2, -1))) for each in (theirs - ours, ours))
        return float(np.sqrt(change / np.maximum(size, 1e-300)).max())


def model_contents(content: bytes) -> dict[str, Any]:
    try:
        header, arrays = stored.unpack(content, "model", FORMAT_VERSION, "The model")
        about = {key: value for key, value in header["about"].items() if key not in _LABELS}
    except (EsnfedError, KeyError, TypeError, AttributeError):
        raise Differs("the model cannot be read") from None
    return {**header, **arrays, "about": about}
