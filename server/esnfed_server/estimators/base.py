"""The steps of `learn` in which exact, private and FedResPrompt runs differ."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from esnfed_core.arrays import Arrays
from esnfed_core.features.base import FeatureMap
from esnfed_core.models.model import Model
from esnfed_core.models.results import Guarantee
from esnfed_core.preparation.scaling import Scaling
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.scores.metric import Scores
from esnfed_server.continual import EarlierRun
from esnfed_server.federation.federation import Federation
from esnfed_server.strategies.base import FederatedSet


@dataclass
class Estimator(ABC):
    """Its methods are called in this order, and fill in its fields on the way."""

    federation: Federation
    earlier: EarlierRun | None
    progress: Callable[[str], None]

    n_examples: int = field(default=0, init=False)
    washout: int = field(default=0, init=False)
    facts: dict[str, Any] = field(default_factory=dict, init=False)  # of the fit
    findings: dict[str, Any] = field(default_factory=dict, init=False)  # further keys of run.json
    notes: list[str] = field(default_factory=list, init=False)
    totals: Arrays = field(default_factory=dict, init=False)  # what a later run can add to
    profile: Arrays = field(default_factory=dict, init=False)  # see Readouts.profile

    def __post_init__(self) -> None:
        self.job = self.federation.job

    @abstractmethod
    def prepare(self) -> Scaling: ...

    @abstractmethod
    def candidates(self) -> list[ReservoirSettings]: ...

    def features(self, scaling: Scaling, settings: ReservoirSettings) -> FeatureMap:
        return self.job.task.features(scaling, settings, self.job.task.recipe(self.job.data).steady)

    @abstractmethod
    def error(self, data: FederatedSet, n_candidates: int) -> float:
        """What candidates are compared by."""

    @abstractmethod
    def fit(self, data: FederatedSet) -> Model:
        """Calibrated, with its baselines, and without having seen the held-out part."""

    @abstractmethod
    def score(self, model: Model) -> Scores | None: ...

    def refit(self, data: FederatedSet, model: Model) -> Model:
        """The model to keep, which may take in the held-out part."""
        return model

    def guarantee(self) -> Guarantee:
        masked, disclosed = self.job.privacy.secure_aggregation, self.job.strategy.discloses()
        return Guarantee(secure_aggregation=masked, epsilon=None, delta=None, disclosed=disclosed)
