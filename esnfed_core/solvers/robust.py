"""Huber and quantile regression: the losses that a few wild targets cannot drag."""

from collections.abc import Sequence

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.solvers.descent import Descent, Preconditioner, descend, outcome
from esnfed_core.solvers.losses import LossName, Probe
from esnfed_core.solvers.ridge import Choice
from esnfed_core.solvers.search import PenaltyPath, Search
from esnfed_core.solvers.solution import Problem, Solution

# In residual standard deviations. Huber's δ here keeps 95% of least squares' efficiency on normal errors.
_HUBER_DELTA = 1.345
_FIRST_SMOOTHING = 0.3
_USUAL_ERROR = 2
# The last smoothing, in mean losses, and each stage's tolerance. Exact is within 1e-4 of the least objective.
_EXACT_PINBALL, _ROUGH_PINBALL = (8e-4, 1.5e-7), (0.1, 1e-4)
_LEAST_DELTA = 1e-12
_PASSES = 8


def huber(
    problem: Problem,
    n_parts: int,
    l1: float,
    l2: float | None,
    delta: float | None,
    rounds: int,
    earlier: Solution | None = None,
) -> Solution:
    """An `l2` that is None is chosen by validation, and a `delta` that is None from the residuals."""
    search, fold_weights = Search(problem), problem.ridge.fold_weights
    if earlier is not None:
        l2, delta = earlier.settings["l2"], earlier.settings["delta"]
    elif l2 is None or delta is None or problem.forward:
        (choice,), spread = _tune(search, "huber", l2, delta, [0.5])
        l2, delta, fold_weights = choice.penalty, delta or _HUBER_DELTA * spread, choice.fold_weights
    start = Probe(fold_weights[-1] if earlier is None else earlier.weights, problem.first(n_parts), delta)
    descent = Descent(Preconditioner(problem.gram(n_parts), problem.penalised), start, l2, l1)
    descend(problem.sums, "huber", [descent], rounds)
    return outcome([descent], {"l1": l1, "l2": l2, "delta": delta}, search.rounds, earlier, fold_weights)


def quantile(
    problem: Problem,
    n_parts: int,
    levels: Sequence[float],
    l2: float | None,
    rounds: int,
    earlier: Solution | None = None,
) -> Solution:
    """One column of weights for each level, each with its own `l2` if that is None."""
    # Every level but the median lies some way off the baseline, so its intercept is never penalised.
    shifted = np.concatenate([[0], problem.penalised[1:]])
    search = Search(problem, shifted)
    if earlier is None:
        choices, spread = _tune(search, "pinball", l2, None, levels)
        penalties, starts = [each.penalty for each in choices], [each.fold_weights[-1] for each in choices]
    else:
        penalties, spread = earlier.settings["l2"], earlier.settings["spread"]
        starts = np.hsplit(earlier.weights, len(levels))
    gram, parts = problem.gram(n_parts), problem.first(n_parts)
    median, others = Preconditioner(gram, problem.penalised), Preconditioner(gram, shifted)
    first, exact = _FIRST_SMOOTHING * spread, problem.is_final(n_parts)
    descents = [
        _Sharpening(
            median if level == 0.5 else others, Probe(start, parts, first, level), penalty, spread, exact
        )
        for level, start, penalty in zip(levels, starts, penalties, strict=True)
    ]
    descend(problem.sums, "pinball", descents, rounds)
    return outcome(
        descents, {"levels": list(levels), "l2": penalties, "spread": spread}, search.rounds, earlier
    )


class _Sharpening(Descent):
    """Each time it has converged, the pinball's corner gets sharper, until that no longer matters."""

    def __init__(
        self, preconditioner: Preconditioner, start: Probe, l2: float, spread: float, exact: bool
    ) -> None:
        self._last, tolerance = _EXACT_PINBALL if exact else _ROUGH_PINBALL
        super().__init__(preconditioner, start, l2, 0, tolerance, _USUAL_ERROR * spread)
        self._before: Probe | None = None  # the optimum under the δ before this one

    def advance(self, loss: float, gradient: Floats, curvatures: Floats) -> None:
        super().advance(loss, gradient, curvatures)
        last = max(self._last * self.mean_loss, _LEAST_DELTA)
        if self.converged and self.probe.delta > 1.2 * last:
            start, delta = self.weights, self.probe.delta
            sharper = max(delta / 4, last)
            if before := self._before:
                # The optimum moves about linearly with δ, so starting on that line saves rounds.
                start = start + (start - before.weights) * (delta - sharper) / (before.delta - delta)
            self._before = Probe(self.weights, self.probe.parts, delta)
            self.smooth_over(sharper, start)


def _tune(
    search: Search, name: LossName, l2: float | None, delta: float | None, levels: Sequence[float]
) -> tuple[list[Choice], float]:
    """Outliers inflate both ridge's residuals and its penalty, so search again until both have settled."""
    problem, central = search.problem, np.argmin(np.abs(np.array(levels) - 0.5))
    starts = problem.ridge.fold_weights[-search.n_scored :]
    spread = search.spread(starts)
    # Near its optimum the pinball loss curves about 0.3 / spread times as much as squares do.
    middles = [problem.around() * (1 if name == "huber" else 0.3 / spread)] * len(levels)
    fold_weights = [starts] * len(levels)
    for _ in range(_PASSES):
        width = (delta or _HUBER_DELTA * spread) if name == "huber" else _FIRST_SMOOTHING * spread
        usual_loss = _USUAL_ERROR * spread * (min(width, spread) if name == "huber" else 1)
        paths = [
            PenaltyPath(search.grid(l2, middle), weights, width, level, usual_loss)
            for middle, weights, level in zip(middles, fold_weights, levels, strict=True)
        ]
        choices = search.run(name, paths)
        earlier_spread, spread = spread, search.spread(choices[central].fold_weights)
        falling = any(
            choice.penalty == path.penalties[0] < min(middle / 300, path.penalties[-1])
            for middle, choice, path in zip(middles, choices, paths, strict=True)
        )
        if not falling and spread > 0.6 * earlier_spread:
            break
        middles = [min(choice.penalty, middle) for choice, middle in zip(choices, middles, strict=True)]
        fold_weights = [choice.fold_weights for choice in choices]
    return choices, spread
