"""What comes from a site's own ridge problem: FedAvg's rounds, and an ensemble's member."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from esnfed_core.data.dataset import Dataset
from esnfed_core.data.study import Study
from esnfed_core.errors import Refusal
from esnfed_core.scores.metric import Shapes
from esnfed_core.solvers.averaging import OwnRidge
from esnfed_core.solvers.ridge import solve_ridge, squared_errors, validate_ridge
from esnfed_core.statistics.base import Answer, FeatureStatistic, require
from esnfed_core.wire import WireFloats

Epochs = Annotated[int, Field(strict=True, ge=1, le=1000)]
# Far beyond any weight that predicts a standardised target, and well within what a secure sum holds.
_DIVERGED = 1e9


class _OfFirstParts(FeatureStatistic):
    n_parts: Annotated[int, Field(ge=1)]

    def readout_shape(self, study: Study) -> tuple[int, int]:
        require(self.n_parts <= study.n_parts and self.features.map.constant == 1)
        return self.features.width(study), study.task.n_targets

    def own_ridge(self, dataset: Dataset) -> OwnRidge:
        features = self.features.map

        def make() -> OwnRidge:
            as_one = np.where(dataset.parts < self.n_parts, dataset.parts.clip(max=0), -1)
            return OwnRidge(dataset.grams(features, as_one, 1)[0], dataset.study.task.penalised(features))

        return dataset.kept((features.digest, self.n_parts), make)


class GramProduct(_OfFirstParts):
    """[Z, Y]ᵀ[Z, Y] · vectors, which gives gradients and errors without the Gram itself."""

    kind: Literal["gram_product"] = "gram_product"
    vectors: WireFloats

    def shapes(self, study: Study) -> Shapes:
        n_features, n_targets = self.readout_shape(study)
        require(self.vectors.shape == (n_features + n_targets, n_targets))
        return {"product": self.vectors.shape, "count": (1,)}

    def total(self, dataset: Dataset) -> Answer:
        own = self.own_ridge(dataset)
        return {"product": own.gram @ self.vectors, "count": np.array([own.count])}


class LocalEpochs(_OfFirstParts):
    """A site's result from `given`, times its number of examples. See `OwnRidge` for the three methods.

    "train" also gives the squared error of the weights that it started from.
    """

    kind: Literal["local_epochs"] = "local_epochs"
    method: Literal["train", "correct", "newton_step"]
    given: WireFloats
    l2: Annotated[float, Field(ge=0)]
    epochs: Epochs = 1
    learning_rate: Annotated[float, Field(gt=0)] | None = None

    def shapes(self, study: Study) -> Shapes:
        require(self.given.shape == self.readout_shape(study))
        result: Shapes = {"result": self.given.shape}
        return result | {"error": (1,)} if self.method == "train" else result

    def total(self, dataset: Dataset) -> Answer:
        own = self.own_ridge(dataset)
        if self.method == "newton_step":
            return {"result": own.count * own.newton_step(self.given, self.l2)}
        if self.method == "correct":
            return {"result": own.count * own.correct(self.given, self.l2, self.epochs)}
        with np.errstate(all="ignore"):
            trained = own.train(self.given, self.l2, self.epochs, self.learning_rate)
        if not np.abs(trained).max() < _DIVERGED:
            raise Refusal("FedAvg diverged in its local epochs. Lower strategy.learning_rate, or remove it.")
        return {"result": own.count * trained, "error": squared_errors(own.gram, self.given[None])}


class OwnMember(_OfFirstParts):
    """The site's own ridge readout, for an ensemble. It is no sum, so the site's policy must allow it."""

    kind: Literal["member"] = "member"
    summed: ClassVar[bool] = False
    l2: Annotated[float, Field(ge=0)] | None = None

    def shapes(self, study: Study) -> Shapes:
        readout, n_scored = self.readout_shape(study), max(study.validation.folds - study.task.forward, 1)
        return {"weights": readout, "fold_weights": (n_scored, *readout), "count": (1,)}

    def total(self, dataset: Dataset) -> Answer:
        study, features = dataset.study, self.features.map
        grams, penalised = (
            dataset.grams(features, dataset.parts, study.n_parts),
            study.task.penalised(features),
        )
        choice = validate_ridge(grams[: study.validation.folds], penalised, study.task.forward, self.l2)
        gram = grams[: self.n_parts].sum(axis=0)
        weights = solve_ridge(gram, penalised, choice.penalty)
        return {"weights": weights, "fold_weights": choice.fold_weights, "count": gram[0, :1]}
