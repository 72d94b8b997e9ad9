"""The usual queries of a job without epsilon: moments, Grams, calibration and held-out scores."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from esnfed_core.learning.calibration import histogram_shape
from esnfed_core.learning.examples import input_names
from esnfed_core.models.evaluation import tally_shapes
from esnfed_core.reservoir import Reservoir
from esnfed_core.wire import Wire, WireFloats
from esnfed_protocols.job import Job
from esnfed_protocols.queries.base import FeatureQuery, Features, ModelQuery, Query, Shapes


class Moments(Query):
    """Count, sum and sum of squares about `center` of each input and the target, over training rows."""

    kind: Literal["moments"] = "moments"
    raw_units: ClassVar[bool] = True
    center: WireFloats

    def shapes(self, job: Job) -> Shapes:
        columns = (len(input_names(job.data, job.task)) + 1,)
        return {"count": columns, "sum": columns, "squares": columns, "entities": (1,), "washout": (1,)}


class Grams(FeatureQuery):
    """The upper triangle of [Z, Y]ᵀ[Z, Y] for each validation part."""

    kind: Literal["grams"] = "grams"

    def shapes(self, job: Job) -> Shapes:
        width = self.features.width(job) + job.task.n_targets
        return {"triangles": (job.n_parts, width * (width + 1) // 2)}


class FoldReadouts(Wire):
    features: Features
    weights: WireFloats  # (folds, features, targets): one readout for each of the last folds


class Calibration(Query):
    """For each entry, a histogram of out-of-fold class scores or of scaled forecast errors."""

    kind: Literal["calibration"] = "calibration"
    readouts: Annotated[tuple[FoldReadouts, ...], Field(min_length=1, max_length=1024)]

    def shapes(self, job: Job) -> Shapes:
        n_classes = job.task.n_targets if job.task.kind == "classify" else None
        return {"counts": (len(self.readouts), *histogram_shape(n_classes))}

    def reservoirs(self) -> list[Reservoir]:
        return [entry.features.reservoir for entry in self.readouts]


class Evaluation(ModelQuery):
    """Error totals and histograms of a model and its baselines on the held-out part."""

    kind: Literal["evaluation"] = "evaluation"
    raw_units: ClassVar[bool] = True

    def shapes(self, job: Job) -> Shapes:
        return tally_shapes(job.task, 1 + len(self.model.baselines))


StatisticsQuery = Moments | Grams | Calibration | Evaluation
