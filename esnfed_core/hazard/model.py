"""From a feature map and a calendar to a validated hazard model, its challengers, and the refit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from esnfed_core.data.study import Study
from esnfed_core.features.base import FeatureMap
from esnfed_core.hazard.fitting import FEWEST_DEFAULTS, HazardFitter, Target
from esnfed_core.hazard.stretching import log_odds
from esnfed_core.hazard.timeline import EVER, Timeline
from esnfed_core.models.readouts import Member
from esnfed_core.statistics.base import Sums
from esnfed_core.statistics.hazard import Span
from esnfed_core.tasks.hazard import Hazard

SCORECARD = "Scorecard"
# No honest input ranks defaults this well by itself.
_GIVEAWAY_AUC = 0.985


@dataclass
class HazardTraining:
    study: Study
    sums: Sums
    features: FeatureMap
    timeline: Timeline
    held_out_from: int | None  # None: whole entities are held out, if any are
    l2: float | None = None
    error: float = field(init=False)  # by which feature maps are compared

    def __post_init__(self) -> None:
        """Chooses the penalties, which takes some twenty sums."""
        study = self.study
        assert isinstance(study.task, Hazard)
        self.fitter = HazardFitter(
            self.sums,
            self.features,
            study.task.signs(study.data, self.features),
            self.timeline,
            study.task.horizons_on(study.data),
            self.l2,
        )
        self.everything = Span(first=-EVER, until=EVER, parts=tuple(range(study.n_parts)))
        by_entity = {"parts": tuple(range(study.validation.folds))}
        self.trained = self.everything.model_copy(
            update=by_entity if self.held_out_from is None else {"until": self.held_out_from}
        )
        splits = self.timeline.tuning_splits(self.trained, self.fitter.horizons[0])
        self.error = self.fitter.choose(self.trained, splits)

    def fit(self, most_rounds: int, refits: bool) -> tuple[Member, dict[str, Member], Member | None]:
        """The model and its challengers, none of which has seen what is held out, and then the refit."""
        targets = [Target(self.trained, is_final=not refits), Target(self.trained, with_nodes=False)]
        own, scorecard, *final = self.fitter.fit(
            targets + [Target(self.everything, is_final=True)] * refits, most_rounds
        )
        plain = self.features.without_nodes()
        counts = self.fitter.defaults(self.fitter.windows(self.trained))
        self.n_examples, constant = round(counts[0].sum()), np.eye(plain.n_features, 1) * log_odds(counts)
        baselines = {
            SCORECARD: Member(plain, scorecard),
            self.study.task.wording.constant: Member(plain, constant),
        }
        return Member(self.features, own), baselines, Member(self.features, final[0]) if refits else None

    def cautions(self) -> Iterator[str]:
        for source, auc in self.fitter.ranking_by_each_input(self.trained).items():
            if auc >= _GIVEAWAY_AUC and self.timeline.n_defaults >= FEWEST_DEFAULTS:
                yield (
                    f"Caution: {self.study.input_names[source]!r} by itself all but gives the default away "
                    f"(AUC {auc:.3f}). Check that it was known on its row's date, and not filled in later."
                )


def reservoir_finding(metrics: dict[str, Any]) -> str:
    scorecard = metrics["baselines"][SCORECARD]
    gain, compared = scorecard["model_gain"], ""
    if metrics["auc"] is not None:
        compared = f": AUC {metrics['auc']:.3f} with it and {scorecard['auc']:.3f} without"
    if gain["low"] > 0:
        return f"The reservoir adds to a scorecard on the same inputs{compared}."
    return f"The reservoir adds nothing clear to a scorecard on the same inputs{compared}."
