"""Huber and quantile regression: the losses that a few wild targets cannot drag."""

from collections.abc import Sequence

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.solvers.descent import Descent, Metric, descend, outcome
from esnfed_core.solvers.losses import LossName, Probe
from esnfed_core.solvers.ridge import Choice
from esnfed_core.solvers.search import Search, Trial
from esnfed_core.solvers.solution import Solution, Training

# In residual standard deviations. Huber's δ here keeps 95% of least squares' efficiency on normal errors.
_HUBER_DELTA = 1.345
_FIRST_SMOOTHING = 0.3
# In mean losses. Rounding the pinball's corner over this little costs under 1e-4 of the objective.
_LAST_SMOOTHING = 4e-4
_QUANTILE_TOLERANCE = 3e-7
_PASSES = 6


def huber(
    training: Training,
    n_parts: int,
    l1: float,
    l2: float | None,
    delta: float | None,
    rounds: int,
    earlier: Solution | None = None,
) -> Solution:
    """An `l2` that is None is chosen by validation, and a `delta` that is None from the residuals."""
    search, fold_weights = Search(training), training.ridge.fold_weights
    if earlier is not None:
        l2, delta = earlier.settings["l2"], earlier.settings["delta"]
    elif l2 is None or delta is None or training.forward:
        (choice,), spread = _tune(search, "huber", l2, delta, [0.5])
        l2, delta, fold_weights = choice.penalty, delta or _HUBER_DELTA * spread, choice.fold_weights
    start = Probe(fold_weights[-1] if earlier is None else earlier.weights, training.first(n_parts), delta)
    descent = Descent(Metric(training.gram(n_parts), training.penalised), start, l2, l1)
    descend(training.sums, "huber", [descent], rounds)
    return outcome([descent], {"l1": l1, "l2": l2, "delta": delta}, search.rounds, earlier, fold_weights)


def quantile(
    training: Training,
    n_parts: int,
    levels: Sequence[float],
    l2: float | None,
    rounds: int,
    earlier: Solution | None = None,
) -> Solution:
    """One column of weights for each level, each with its own `l2` if that is None."""
    # Every level but the median lies some way off the baseline, so its intercept is never penalised.
    shifted = np.concatenate([[0], training.penalised[1:]])
    search = Search(training, shifted)
    if earlier is None:
        choices, spread = _tune(search, "pinball", l2, None, levels)
        penalties, starts = [each.penalty for each in choices], [each.fold_weights[-1] for each in choices]
    else:
        penalties, spread = earlier.settings["l2"], earlier.settings["spread"]
        starts = np.hsplit(earlier.weights, len(levels))
    gram, parts = training.gram(n_parts), training.first(n_parts)
    median, others = Metric(gram, training.penalised), Metric(gram, shifted)
    descents = [
        _Sharpening(
            median if level == 0.5 else others,
            Probe(start, parts, _FIRST_SMOOTHING * spread, level),
            penalty,
            tolerance=_QUANTILE_TOLERANCE,
        )
        for level, start, penalty in zip(levels, starts, penalties, strict=True)
    ]
    descend(training.sums, "pinball", descents, rounds)
    return outcome(
        descents, {"levels": list(levels), "l2": penalties, "spread": spread}, search.rounds, earlier
    )


class _Sharpening(Descent):
    """Each time it has converged, the pinball's corner gets sharper, until it is as good as exact."""

    def advance(self, loss: float, gradient: Floats, bends: Floats) -> None:
        super().advance(loss, gradient, bends)
        last = max(_LAST_SMOOTHING * self.curve[-1] / self.metric.count, 1e-12)
        if self.converged and self.probe.delta > 1.5 * last:
            self.smooth_over(max(self.probe.delta / 4, last))


def _tune(
    search: Search, name: LossName, l2: float | None, delta: float | None, levels: Sequence[float]
) -> tuple[list[Choice], float]:
    """Outliers inflate both ridge's residuals and its penalty, so search again until both have settled."""
    training, central = search.training, np.argmin(np.abs(np.array(levels) - 0.5))
    starts = training.ridge.fold_weights[-search.n_scored :]
    spread = search.spread(starts)
    # Near its optimum the pinball loss bends about 0.3 / spread times as much as squares do.
    width, bend = (_HUBER_DELTA, 1) if name == "huber" else (_FIRST_SMOOTHING, 0.3 / spread)
    choices = [Choice(training.around() * bend, 0, starts)] * len(levels)
    for _ in range(_PASSES):
        trials = [
            Trial(
                search.grid(l2, training.around(last.penalty)),
                last.fold_weights,
                delta or width * spread,
                level,
            )
            for last, level in zip(choices, levels, strict=True)
        ]
        before, earlier_spread = choices, spread
        choices = search.run(name, trials)
        spread = search.spread(choices[central].fold_weights)
        falling = any(
            new.penalty == tried.penalties[0] < min(old.penalty, tried.penalties[-1])
            for old, new, tried in zip(before, choices, trials, strict=True)
        )
        if not falling and spread > 0.6 * earlier_spread:
            break
    return choices, spread
