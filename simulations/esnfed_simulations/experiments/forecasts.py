"""Default forecasts against textbook baselines: trained on a series' first 70%, scored on the rest.

The baselines are computed here, apart from the product's own, so that each checks the other.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from esnfed_core.arrays import Floats
from esnfed_core.metrics import rmse
from esnfed_simulations.simulation import simulate

TRAINING_SHARE = 0.7
HORIZON = 10


def next_day(values: Floats, n_sites: int) -> dict[str, float]:
    cut = int(TRAINING_SHARE * len(values))
    forecast, truth = _forecast(values, n_sites, {})[cut:-1], values[cut + 1 :]
    return {
        "model": rmse(truth, forecast["prediction"].to_numpy()),
        "no change": rmse(truth, values[cut:-1]),
        "coverage": _coverage(forecast, truth),
    }


def volatility(values: Floats, n_sites: int) -> dict[str, float]:
    """RMSE of the logarithm of ten-day volatility, over the days on which that is not zero."""
    squares = pl.Series(np.diff(values, prepend=values[0]) ** 2)
    realised = squares.rolling_mean(HORIZON).shift(-HORIZON).clip(0).sqrt().to_numpy()
    day, cut = np.arange(len(values)), int(TRAINING_SHARE * len(values))
    known = (realised > 1e-6 * np.nanmean(realised)) & (day > 22)
    training, test = known & (day < cut - HORIZON), known & (day >= cut)

    def log_root(mean_squares: pl.Series) -> Floats:
        """Floored, because quoted series stand still for days."""
        floor = 0.01 * squares.ewm_mean(alpha=0.003).to_numpy() + 1e-300
        logs: Floats = np.log(np.fmax(mean_squares.to_numpy(), floor)) / 2
        return logs

    past = np.column_stack([np.ones(len(values)), *(log_root(squares.rolling_mean(n)) for n in (1, 5, 22))])
    har = past @ np.linalg.lstsq(past[training], np.log(realised[training]))[0]
    forecast = _forecast(values, n_sites, {"predict": "volatility", "horizon": HORIZON})
    rivals = {
        "model": np.log(forecast["prediction"].to_numpy()),
        "EWMA": log_root(squares.ewm_mean(alpha=0.06)),
        "HAR": har,
    }
    errors = {name: rmse(np.log(realised[test]), logs[test]) for name, logs in rivals.items()}
    return errors | {"coverage": _coverage(forecast.filter(test), realised[test])}


def _forecast(values: Floats, n_sites: int, task: Mapping[str, Any]) -> pl.DataFrame:
    frame = pl.DataFrame({"value": values})
    job = {"data": {"target": "value"}, "task": {"kind": "forecast", **task}}
    return simulate(job, frame[: int(TRAINING_SHARE * len(values))], sites=n_sites).model.predict(frame)


def _coverage(forecast: pl.DataFrame, truth: Floats) -> float:
    return float(np.mean((forecast["lower"].to_numpy() <= truth) & (truth <= forecast["upper"].to_numpy())))
