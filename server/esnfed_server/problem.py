"""What a strategy is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from esnfed_core.arrays import Arrays, Floats
from esnfed_core.learning.baselines import penalised_weights
from esnfed_core.learning.scaling import Scaling
from esnfed_core.learning.triangles import from_triangles
from esnfed_core.models.evaluation import Tallies
from esnfed_core.models.model import Member, Model
from esnfed_core.reservoir import Reservoir
from esnfed_core.reservoir.settings import ReservoirSettings
from esnfed_core.solvers.losses import LossName, Probe, Totals
from esnfed_core.solvers.ridge import Choice, validate_ridge
from esnfed_core.solvers.solution import Solution, Training
from esnfed_protocols.queries.base import Features
from esnfed_protocols.queries.rounds import Gradients
from esnfed_protocols.queries.statistics import Calibration, FoldReadouts, Grams
from esnfed_protocols.strategy import StrategySettings
from esnfed_server.federation.federation import Federation

S = TypeVar("S", bound=StrategySettings)


class Problem:
    """One reservoir over the federation's data. Sums are asked for when first needed, and only once."""

    def __init__(
        self,
        federation: Federation,
        scaling: Scaling,
        reservoir: Reservoir,
        settings: ReservoirSettings | None = None,
    ) -> None:
        self.federation = federation
        self.job = federation.job
        self.scaling = scaling
        self.reservoir = reservoir
        self.settings = settings
        self.earlier: Arrays = {}  # a resumed run's totals, to which this run's are added
        self.totals: Arrays = {}
        self.features = Features.of(reservoir, scaling)
        self.penalised = penalised_weights(self.job.task, self.features.width(self.job))
        self.forward = self.job.task.kind == "forecast"

    @cached_property
    def grams(self) -> Floats:
        """[Z, Y]ᵀ[Z, Y] for each part."""
        triangles = self.federation.sum(Grams(features=self.features))["triangles"].copy()
        n_folds = self.job.validation.folds
        for at, earlier in enumerate(self.earlier.get("triangles", ())):
            triangles[at % n_folds] += earlier
        learned = self.totals["triangles"] = triangles[:n_folds].copy()
        if self.job.refits:
            learned[-1] += triangles[-1]
        return from_triangles(triangles)

    def histograms(self, readouts: tuple[FoldReadouts, ...]) -> Floats:
        counts = self.federation.sum(Calibration(readouts=readouts))["counts"] + self.earlier.get("counts", 0)
        self.totals["counts"] = counts
        return counts

    @property
    def folds(self) -> Floats:
        return self.grams[: self.job.validation.folds]

    @cached_property
    def ridge(self) -> Choice:
        """Ridge's cross-validation, by which reservoirs are compared."""
        return validate_ridge(self.folds, self.penalised, self.forward, self.job.strategy.l2)

    def gram(self, n_parts: int) -> Floats:
        total: Floats = self.grams[:n_parts].sum(axis=0)
        return total

    @cached_property
    def training(self) -> Training:
        return Training(
            self._sums, self.grams, len(self.folds), self.penalised, self.forward, self.ridge, self.job.refits
        )

    def strategy(self, kind: type[S]) -> S:
        """The job's [strategy] table, as the kind that its name has made it."""
        assert isinstance(self.job.strategy, kind)
        return self.job.strategy

    def fitted(self, solution: Solution) -> "Fit":
        progress = {"rounds": solution.rounds, "converged": solution.converged}
        return Fit(
            (Member(self.reservoir, solution.weights),),
            solution.settings | progress | solution.facts,
            None if solution.fold_weights is None else (solution.fold_weights,),
            solution=solution,
        )

    def _sums(self, loss: LossName, probes: Sequence[Probe]) -> Totals:
        return Totals(**self.federation.sum(Gradients.of(self.features, loss, probes)))


@dataclass(frozen=True)
class Fit:
    members: tuple[Member, ...]
    facts: dict[str, Any]  # for run.json and the report: penalties, "rounds", "converged", "curve"
    # Per member, readouts for the last folds, each fitted without its fold. By default, the member's own.
    fold_weights: tuple[Floats, ...] | None = None
    gives_logits: bool = False  # True when class scores need no calibration
    levels: tuple[float, ...] = ()
    solution: Solution | None = None  # where a refit starts


def solution_of(fit: Fit | None) -> Solution | None:
    return None if fit is None else fit.solution


@dataclass(frozen=True)
class Outcome:
    """A finished run. `validated` never saw the held-out part, and `tallies` are its scores there.

    A private run has no tallies, and puts its noisy scores in `facts` as "metrics".
    """

    model: Model
    validated: Model
    tallies: Tallies | None
    facts: dict[str, Any]  # merged into run.json
    files: dict[str, bytes] = field(default_factory=dict)  # written beside the model
