"""What a strategy is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from esnfed_core.arrays import Arrays, Floats
from esnfed_core.data.study import Study
from esnfed_core.features.base import FeatureMap
from esnfed_core.models.readouts import Member
from esnfed_core.pooled_grams import EXACTLY, TO_SOLVE, CohortSize, PooledGrams, Validated
from esnfed_core.precision import STANDARDISED, Precision
from esnfed_core.solvers.losses import LossName, Probe, Totals
from esnfed_core.solvers.ridge import Choice, solve_ridge
from esnfed_core.solvers.signs import ridge_within_signs
from esnfed_core.solvers.solution import Problem, Solution
from esnfed_core.statistics.base import Features, Sums
from esnfed_core.statistics.calibration import Calibration, FoldReadouts
from esnfed_core.statistics.gradients import Gradients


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
    size: CohortSize | None = None  # by which sums are sent in fewer bytes
    earlier: Arrays = field(default_factory=dict)  # a resumed run's totals, to which this run's are added
    totals: Arrays = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.sent = Features.of(self.features)
        self.penalised = self.study.task.penalised(self.features)
        self.signs = self.study.task.signs(self.study.data, self.features)
        self.n_folds = self.study.validation.folds
        self.pooled = PooledGrams(self.study, self.sums, self.sent, self.penalised, self.l2, self.size)

    def n_parts(self, earlier: Fit | None) -> int:
        """A first fit learns from the folds, and a refit from the held-out part too."""
        return self.n_folds if earlier is None else self.study.n_parts

    def grams(self, margin: float = EXACTLY) -> Floats:
        """[Z, Y]ᵀ[Z, Y] for each fold, and for the held-out part if there is a refit. See `pooled_grams`."""
        return self._validated(margin).grams

    def gram(self, n_parts: int, margin: float = EXACTLY) -> Floats:
        total: Floats = self.grams(margin)[:n_parts].sum(axis=0)
        return total

    def validate(self) -> Choice:
        """Ridge's cross-validation."""
        return self._validated(TO_SOLVE).ridge

    def ridge(self, n_parts: int) -> Fit:
        choice, gram = self.validate(), self.gram(n_parts, TO_SOLVE)
        free = solve_ridge(gram, self.penalised, choice.penalty)
        member = Member(
            self.features, ridge_within_signs(free, self.signs, gram, choice.penalty * self.penalised)
        )
        return Fit((member,), {"l2": choice.penalty, "rounds": 1, "converged": True}, (choice.fold_weights,))

    def problem(self, margin: float = EXACTLY) -> Problem:
        """What a solver needs."""
        study, (_, grams, ridge, _) = self.study, self._validated(margin)
        return Problem(
            self._losses,
            grams,
            self.n_folds,
            self.penalised,
            study.task.forward,
            ridge,
            study.refits,
            self.signs,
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

    def _validated(self, margin: float) -> Validated:
        found = self.pooled.of_parts(margin, list(self.earlier.get("triangles", ())))
        learned = self.totals["triangles"] = found.triangles[: self.n_folds].copy()
        learned[-1] += found.triangles[self.n_folds :].sum(axis=0)
        return found

    def _losses(self, loss: LossName, probes: Sequence[Probe]) -> Totals:
        precision = STANDARDISED
        if self.size is not None:
            # No example pulls harder than 1, or than Huber's δ.
            pull = np.clip(max(probe.delta for probe in probes), 1e-12, 1) if loss == "huber" else 1
            precision = Precision.of(self.size.bound * pull, self.pooled.bits_of_gradients())
        return Totals(**self.sums.sum(Gradients.of(self.sent, loss, probes, precision)))
