"""Each readout strategy is a module named after it, with one function:

    fit(problem, n_parts, earlier) -> Fit

It trains on the first `n_parts` validation parts. For the refit that takes in the held-out part,
`earlier` is the validated fit, whose settings it keeps.

FedResPrompt and private jobs do not come through here: each has a `learn` of its own.
"""

from collections.abc import Callable
from importlib import import_module

from esnfed_server.problem import Fit, Problem

Strategy = Callable[[Problem, int, Fit | None], Fit]


def strategy_named(name: str) -> Strategy:
    strategy: Strategy = import_module(f"{__name__}.{name.replace('-', '_')}").fit
    return strategy
