"""Logistic regression for each window, with and without the nodes, all sharing each round of sums.

L-BFGS is preconditioned by one Hessian, taken at a pilot fit. Defaults are few, so the penalty that ranks
best leaves the scores too close together. Each fit is therefore stretched and shifted afterwards, and a
penalty is judged on later periods after the same: by its ranking, and not by the luck of the cycle.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.features.base import FeatureMap
from esnfed_core.hazard.basis import basis_of
from esnfed_core.hazard.stretching import intercept_for, log_odds, standardised, stretch
from esnfed_core.hazard.timeline import Split, Timeline
from esnfed_core.solvers.descent import ROUGH, Descent, Preconditioner
from esnfed_core.solvers.losses import Probe
from esnfed_core.statistics.base import Features, LocalSums, Sums
from esnfed_core.statistics.hazard import HazardGradients, HazardHessian, HazardScores, Sampling, Span, Window
from esnfed_core.statistics.triangles import from_triangles

FEWEST_DEFAULTS = 10
_PENALTIES, _USUAL_PENALTY = (10 ** np.arange(4, 0.4, -0.5)).tolist(), 100.0
# Further horizons share the slopes of a longer window that holds theirs, and have their own intercepts.
_MOST_WINDOWS = 4
_PILOT_ROUNDS, _SEARCH_ROUNDS, _SEARCH_TOLERANCE, _FINAL_TOLERANCE = 6, 15, 1e-4, 1e-9
# Forty survivors for each defaulter add 2.5% to the variance of the fit.
_SURVIVORS_PER_DEFAULTER, _FEWEST_SURVIVORS = 40, 30_000
# Of Z. One site by itself, which trains only to compare, takes a fifth.
_MOST_SAMPLED_VALUES, _SHARE_ALONE = 1e8, 0.2
# A step is shortened by this, because the Hessian of a rare event grows fast in some directions.
_CAUTION = 1.3


class Target(NamedTuple):
    """A fit to make: on which examples, with or without the nodes, and whether it is the one to keep."""

    span: Span
    with_nodes: bool = True
    is_final: bool = False


class _Choice(NamedTuple):
    loss: float
    l2: float
    start: Floats


@dataclass
class _Fit:
    window: Window
    basis: Floats
    descent: Descent

    @property
    def weights(self) -> Floats:
        return self.basis @ self.descent.weights[:, 0]


class HazardFitter:
    """Given `l2`, it is plain penalised logistic regression: no straight lines, no search and no stretch."""

    def __init__(
        self,
        sums: Sums,
        features: FeatureMap,
        signs: Floats,
        timeline: Timeline,
        horizons: tuple[int, ...],
        l2: float | None,
    ) -> None:
        self.features, self.horizons = features, horizons
        self.rounds = 0
        self.facts: dict[str, Any] = {}
        self._sums, self._timeline, self._l2, self._edges = sums, timeline, l2, fitted_edges(horizons)
        self._terms: dict[str, Any] = {
            "features": Features.of(features),
            "sampling": _sampling(timeline, features, isinstance(sums, LocalSums)),
        }
        self._bases = {
            nodes: basis_of(features, signs, with_nodes=nodes, with_lines=l2 is None)
            for nodes in (True, False)
        }

    def windows(self, span: Span, edges: Sequence[int] | None = None) -> list[Window]:
        bounds = pairwise((0, *(edges or self.horizons)))
        return [Window(span=span, after=after, within=within) for after, within in bounds]

    def defaults(self, windows: Sequence[Window]) -> Floats:
        """Each window's survivors and defaults."""
        counts: Floats = self.histograms(windows, np.zeros((len(windows), self.features.n_features))).sum(
            axis=2
        )
        return counts

    def histograms(self, windows: Sequence[Window], weights: Floats) -> Floats:
        return self._sums.sum(HazardScores(windows=tuple(windows), weights=weights, **self._terms))["counts"]

    def choose(self, trained: Span, splits: Sequence[Split]) -> float:
        """Settles the preconditioner and the penalties. Returns the validation loss for each example."""
        spans = [trained, *(span for split in splits for span in split)]
        counts = self.defaults([window for span in spans for window in self.windows(span, self._edges)])
        counts = counts.reshape(len(spans), len(self._edges), 2)
        starts = [
            np.eye(1, self._bases[True].matrix.shape[1])[0] * intercept for intercept in log_odds(counts[0])
        ]
        starts[0] = self._pilot(self.windows(trained)[0], starts[0])
        defaults = counts[1:, :, 1].reshape(len(splits), 2, len(starts))
        usable = {
            at: int(each.argmax())
            for at, each in enumerate(defaults.min(axis=1).T >= FEWEST_DEFAULTS)
            if each.any()
        }
        best = self._search({at: splits[split] for at, split in usable.items()}, starts)
        self._chosen: dict[tuple[int, bool], _Choice] = {}
        for at, nodes in product(range(len(starts)), (True, False)):
            # A window with too few defaults to judge by takes the penalty of the one before it.
            choice = _Choice(0.0, self._chosen[at - 1, nodes].l2 if at else _USUAL_PENALTY, starts[at])
            if at in usable:
                # The best penalty of a stretched fit grows about as the root of its defaults.
                growth = np.sqrt(counts[0, at, 1] / defaults[usable[at], 0, at])
                choice = best[at, nodes]._replace(l2=float(best[at, nodes].l2 * growth))
            self._chosen[at, nodes] = choice._replace(l2=self._l2 or choice.l2)
        penalties = [self._chosen[at, True].l2 for at in range(len(starts))]
        self.facts = {"l2": penalties if len(starts) > 1 else penalties[0], "preparation_rounds": self.rounds}
        return self._chosen[0, True].loss

    def fit(self, targets: Sequence[Target], most_rounds: int) -> list[Floats]:
        """For each target, the weights of every horizon's window, without the rows of nodes that it lacks."""
        fits, before = [], self.rounds
        for span, nodes, is_final in targets:
            for at, window in enumerate(self.windows(span, self._edges)):
                _, l2, start = self._chosen[at, nodes]
                fits.append(self._begin(window, nodes, start, l2, _FINAL_TOLERANCE if is_final else ROUGH))
        self._descend(fits, most_rounds)
        kept = fits[len(self._edges) * int(np.argmax([target.is_final for target in targets])) :][
            : len(self._edges)
        ]
        self.facts |= {
            "rounds": self.rounds - before,
            "converged": all(fit.descent.converged for fit in kept),
            "curve": kept[0].descent.curve,
            "curve_of": "Objective of the first horizon",
        }
        weights = np.array([fit.weights for fit in fits])
        if self._l2 is None or len(self._edges) < len(self.horizons):
            weights = self._calibrated(fits, [target.span for target in targets])
        pairs = zip(weights.reshape(len(targets), len(self.horizons), -1), targets, strict=True)
        return [each.T[~self.features.is_node | target.with_nodes] for each, target in pairs]

    def ranking_by_each_input(self, trained: Span) -> dict[int, float]:
        """The AUC of a scorecard of that input alone, one Newton step from the base rate."""
        sources = np.array(
            [-1 if column.source is None else column.source for column in self.features.columns]
        )
        inputs, (hessian, gradient) = np.unique(sources[sources >= 0]), self._at_base_rate
        if not len(inputs):
            return {}
        weights = np.zeros((len(inputs), len(sources)))
        for row, source in zip(weights, inputs, strict=True):
            own = np.append(0, np.flatnonzero(sources == source))
            row[own] = -np.linalg.solve(
                hessian[np.ix_(own, own)] / hessian[0, 0] + 1e-4 * np.eye(len(own)), gradient[own]
            )
        counts = self.histograms([self.windows(trained)[0]] * len(inputs), standardised(weights, hessian)[0])
        survivors, defaulters = (counts / counts.sum(axis=2, keepdims=True).clip(1e-300)).swapaxes(0, 1)
        areas = (defaulters * (np.cumsum(survivors, axis=1) - survivors / 2)).sum(axis=1)
        return dict(zip(inputs.tolist(), areas.tolist(), strict=True))

    def _search(self, splits: dict[int, Split], starts: list[Floats]) -> dict[tuple[int, bool], _Choice]:
        trials = list(product(splits, (True, False), [self._l2] if self._l2 else _PENALTIES))
        if not trials:
            return {}
        windows = {
            at: [self.windows(span, self._edges)[at] for span in split] for at, split in splits.items()
        }
        fits = [
            self._begin(windows[at][0], nodes, starts[at], l2, _SEARCH_TOLERANCE) for at, nodes, l2 in trials
        ]
        self._descend(fits, _SEARCH_ROUNDS)
        weights = standardised(np.array([fit.weights for fit in fits]), self._hessian)[0]
        judged = self.histograms([windows[at][1] for at, _, _ in trials], weights)
        best: dict[tuple[int, bool], _Choice] = {}
        for (at, nodes, l2), counts, fit in zip(trials, judged, fits, strict=True):
            loss = stretch(counts).loss / counts.sum()
            if (at, nodes) not in best or loss < best[at, nodes].loss:
                best[at, nodes] = _Choice(loss, l2, fit.descent.weights[:, 0])
        return best

    def _calibrated(self, fits: Sequence[_Fit], spans: Sequence[Span]) -> Floats:
        """Each fitted window's slope, and each horizon's own intercept."""
        weights, slopes = standardised(np.array([fit.weights for fit in fits]), self._hessian)
        counts = self.histograms([fit.window for fit in fits], weights)
        if self._l2 is None:
            slopes = np.array([self._honest_slope(*each) for each in zip(fits, counts, slopes, strict=True)])
        if len(self._edges) < len(self.horizons):
            holders = np.add.outer(
                len(self._edges) * np.arange(len(spans)), np.searchsorted(self._edges, self.horizons)
            )
            weights, slopes = weights[holders.ravel()], slopes[holders.ravel()]
            counts = self.histograms([window for span in spans for window in self.windows(span)], weights)
        weights *= slopes[:, None]
        weights[:, 0] += list(map(intercept_for, counts, slopes))
        return weights

    def _honest_slope(self, fit: _Fit, counts: Floats, fitted_slope: float) -> float:
        """The slope on the fit's own examples, less what its degrees of freedom gain there by chance."""
        slope, _, gain = stretch(counts)
        timeline, descent = self._timeline, fit.descent
        sizes = descent.preconditioner.sizes[1:] * counts[1].sum() / self._hessian[0, 0]
        # Overlapping windows repeat each default, and so each piece of luck.
        repeats = (
            timeline.n_defaulters
            / max(timeline.n_defaults, 1)
            * (fit.window.within - fit.window.after)
            / self.horizons[-1]
        )
        freedom = max(repeats, 1) * float((sizes / (sizes + descent.l2)).sum())
        return max(slope * (1 - slope / fitted_slope * freedom / max(2 * gain, 1e-9)), 0)

    def _pilot(self, window: Window, start: Floats) -> Floats:
        self._precondition(window, self._bases[True].matrix @ start)
        fit = self._begin(window, True, start, self._l2 or _USUAL_PENALTY, _SEARCH_TOLERANCE)
        self._at_base_rate = self._hessian, self._advance([fit])[0]
        self._descend([fit], _PILOT_ROUNDS - 1)
        self._precondition(window, fit.weights)
        return fit.descent.weights[:, 0]

    def _precondition(self, window: Window, weights: Floats) -> None:
        bound = 4.0 * self._timeline.n_defaulters + 4
        total = self._sums.sum(
            HazardHessian(windows=(window,), weights=weights[None], bound=bound, **self._terms)
        )
        self._hessian = from_triangles(total["triangle"])
        self._hessian[0, 0] = max(self._hessian[0, 0], 1e-6)
        self._preconditioners = {
            nodes: Preconditioner(basis.T @ self._hessian @ basis, np.arange(basis.shape[1]).clip(max=1.0))
            for nodes, (basis, _) in self._bases.items()
        }

    def _begin(self, window: Window, with_nodes: bool, start: Floats, l2: float, tolerance: float) -> _Fit:
        basis, signs = self._bases[with_nodes]
        probe = Probe(start[: basis.shape[1], None], np.ones(1, np.bool_))
        return _Fit(
            window, basis, Descent(self._preconditioners[with_nodes], probe, l2, 0, tolerance, signs=signs)
        )

    def _descend(self, fits: Sequence[_Fit], most_rounds: int) -> None:
        for _ in range(most_rounds):
            if active := [fit for fit in fits if not fit.descent.converged]:
                self._advance(active)
            else:
                return

    def _advance(self, fits: Sequence[_Fit]) -> Floats:
        """One round. Returns the gradients."""
        self.rounds += 1
        weights = np.array([fit.basis @ fit.descent.probe.weights[:, 0] for fit in fits])
        total = self._sums.sum(
            HazardGradients(windows=tuple(fit.window for fit in fits), weights=weights, **self._terms)
        )
        for at, fit in enumerate(fits):
            gradient = fit.basis.T @ total["gradients"][at, :, None]
            fit.descent.advance(total["losses"][at], gradient, _CAUTION * total["curvatures"][at, None])
        return total["gradients"]


def fitted_edges(horizons: tuple[int, ...]) -> tuple[int, ...]:
    """The horizons that end the fitted windows: about evenly spread in their logarithm."""
    if len(horizons) <= _MOST_WINDOWS:
        return horizons
    wanted = np.geomspace(horizons[0], horizons[-1], _MOST_WINDOWS)
    return tuple(sorted({min(horizons, key=lambda horizon: abs(horizon - each)) for each in wanted}))


def _sampling(timeline: Timeline, features: FeatureMap, alone: bool) -> Sampling:
    n_defaulters, room = (
        max(timeline.n_defaulters, 1),
        _MOST_SAMPLED_VALUES * (_SHARE_ALONE if alone else 1) / features.n_features,
    )
    n_survivors, defaulters = max(timeline.n_examples - n_defaulters, 1), min(n_defaulters, room / 3)
    survivors = min(
        max(_SURVIVORS_PER_DEFAULTER * defaulters, _FEWEST_SURVIVORS), room - defaulters, n_survivors
    )
    return Sampling(defaulters=defaulters / n_defaulters, survivors=survivors / n_survivors)
