"""What a strategy is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from esnfed_core.arrays import Arrays, Floats
from esnfed_core.data.study import Study
from esnfed_core.features.base import FeatureMap
from esnfed_core.models.readouts import Member
from esnfed_core.solvers.losses import LossName, Probe, Totals
from esnfed_core.solvers.ridge import Choice, solve_ridge, validate_ridge
from esnfed_core.solvers.solution import Problem, Solution
from esnfed_core.statistics.base import Features, Sums
from esnfed_core.statistics.calibration import Calibration, FoldReadouts
from esnfed_core.statistics.gradients import Gradients
from esnfed_core.statistics.grams import Grams
from esnfed_core.statistics.triangles import from_triangles


@dataclass(frozen=True)
class Fit:
    members: tuple[Member, ...]
    facts: dict[str, Any]  # for run.json and the report: penalties, "rounds", "converged", "curve"
    # Per member, readouts for the last folds, each fitted without its fold. By default, the member's own.
    fold_weights: tuple[Floats, ...] | None = None
    is_calibrated: bool = False
    levels: tuple[float, ...] = ()
    solution: Solution | None = None  # where a refit starts


@dataclass
class TrainingSet:
    """One feature map over all the data that `sums` reach. Each sum is asked for once, when it is needed."""

    study: Study
    sums: Sums
    features: FeatureMap
    l2: float | None = None  # None: chosen by validation
    earlier: Arrays = field(default_factory=dict)  # a resumed run's totals, to which this run's are added
    totals: Arrays = field(default_factory=dict, init=False)
    _grams: Floats | None = field(default=None, init=False)
    _ridge: Choice | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.sent = Features.of(self.features)
        self.penalised = self.study.task.penalised(self.features)
        self.n_folds = self.study.validation.folds

    def n_parts(self, earlier: Fit | None) -> int:
        """A first fit learns from the folds, and a refit from the held-out part too."""
        return self.n_folds if earlier is None else self.study.n_parts

    def grams(self) -> Floats:
        """[Z, Y]ᵀ[Z, Y] for each part."""
        if self._grams is None:
            triangles = self.sums.sum(Grams(features=self.sent))["triangles"].copy()
            for at, earlier in enumerate(self.earlier.get("triangles", ())):
                triangles[at % self.n_folds] += earlier
            learned = self.totals["triangles"] = triangles[: self.n_folds].copy()
            if self.study.refits:
                learned[-1] += triangles[-1]
            self._grams = from_triangles(triangles)
        return self._grams

    def gram(self, n_parts: int) -> Floats:
        total: Floats = self.grams()[:n_parts].sum(axis=0)
        return total

    def validate(self) -> Choice:
        """Ridge's cross-validation, by which feature maps are compared and from which other losses start."""
        if self._ridge is None:
            folds = self.grams()[: self.n_folds]
            self._ridge = validate_ridge(folds, self.penalised, self.study.task.forward, self.l2)
        return self._ridge

    def ridge(self, n_parts: int) -> Fit:
        choice = self.validate()
        member = Member(self.features, solve_ridge(self.gram(n_parts), self.penalised, choice.penalty))
        return Fit((member,), {"l2": choice.penalty, "rounds": 1, "converged": True}, (choice.fold_weights,))

    def problem(self) -> Problem:
        """What a solver needs."""
        task, refits = self.study.task, self.study.refits
        return Problem(
            self._losses, self.grams(), self.n_folds, self.penalised, task.forward, self.validate(), refits
        )

    def fitted(self, solution: Solution, **more: Any) -> Fit:
        facts = (
            solution.settings | {"rounds": solution.rounds, "converged": solution.converged} | solution.facts
        )
        fold_weights = None if solution.fold_weights is None else (solution.fold_weights,)
        return Fit((Member(self.features, solution.weights),), facts, fold_weights, solution=solution, **more)

    def calibrated(self, fit: Fit) -> tuple[tuple[Member, ...], Floats | None]:
        """The members with their calibrations, and their interval, where the task has either."""
        task, members = self.study.task, fit.members
        if fit.is_calibrated or task.histogram_shape is None:
            return members, None
        fold_weights = fit.fold_weights or [np.stack([each.weights] * self.n_folds) for each in members]
        readouts = tuple(
            FoldReadouts(features=Features.of(member.features), weights=weights)
            for member, weights in zip(members, fold_weights, strict=True)
        )
        counts = self.sums.sum(Calibration(readouts=readouts))["counts"] + self.earlier.get("counts", 0)
        self.totals["counts"] = counts
        pairs = zip(members, counts, strict=True)
        mean = np.tensordot([member.share for member in members], counts, 1)
        return tuple(replace(each, calibration=task.calibration(own)) for each, own in pairs), task.interval(
            mean
        )

    def baselines(self) -> dict[str, Member]:
        """The task's obvious alternatives. This set's feature map has no nodes."""
        task = self.study.task
        readouts = task.baselines(self.features, self.grams()[: self.n_folds])
        members = tuple(Member(self.features, each.weights) for each in readouts.values())
        fit = Fit(
            members, {}, tuple(each.fold_weights for each in readouts.values()), not task.gives_probabilities
        )
        return dict(zip(readouts, self.calibrated(fit)[0], strict=True))

    def _losses(self, loss: LossName, probes: Sequence[Probe]) -> Totals:
        return Totals(**self.sums.sum(Gradients.of(self.sent, loss, probes)))
