"""Strategies: ways from a training set to a readout.

    fit(settings, data, earlier) -> Fit

It trains on the folds. For the refit that takes in the held-out part too, `earlier` is that first fit, whose
penalties it keeps.
"""

from collections.abc import Callable
from typing import Any

from esnfed_core.training import Fit
from esnfed_protocols.strategy import StrategySettings
from esnfed_protocols.strategy import readouts as settings
from esnfed_server.strategies import ensemble, fedavg, pooled
from esnfed_server.strategies.base import FederatedSet

Strategy = Callable[[Any, FederatedSet, Fit | None], Fit]

_STRATEGIES: dict[type[StrategySettings], Strategy] = {
    settings.Ridge: pooled.ridge,
    settings.Lasso: pooled.lasso,
    settings.ElasticNet: pooled.elastic_net,
    settings.Huber: pooled.huber,
    settings.Logistic: pooled.logistic,
    settings.Quantile: pooled.quantile,
    settings.FedAvg: fedavg.fit,
    settings.Ensemble: ensemble.fit,
}


def strategy_for(given: StrategySettings) -> Strategy:
    return _STRATEGIES[type(given)]
