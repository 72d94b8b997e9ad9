"""What a strategy is given at the hub."""

from dataclasses import dataclass
from typing import Any, Self

from esnfed_core.features.base import FeatureMap
from esnfed_core.pooled_grams import CohortSize
from esnfed_core.training import TrainingSet
from esnfed_server.federation.federation import Federation


@dataclass(kw_only=True)
class FederatedSet(TrainingSet):
    federation: Federation
    reservoir: dict[str, Any]  # the settings that its features were drawn from

    @classmethod
    def of(
        cls, federation: Federation, features: FeatureMap, reservoir: dict[str, Any], n_examples: int = 0
    ) -> Self:
        job, size = federation.job, CohortSize(n_examples, len(federation.sites)) if n_examples else None
        return cls(
            job, federation, features, job.strategy.l2, size, federation=federation, reservoir=reservoir
        )
