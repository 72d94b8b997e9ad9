"""Filling in the keys that a forecast job leaves open: its season, its scale and its baseline."""

import math
from typing import Any

from esnfed_core.errors import EsnfedError
from esnfed_core.forecast.seasons import PERIOD_OF_SEASON, SEASONS
from esnfed_core.scores.metric import Z_95, paired_gain
from esnfed_core.statistics.base import Answer
from esnfed_core.statistics.series import GAPS, Seasons, SeriesTraits
from esnfed_core.tables.findings import gap_note
from esnfed_core.tasks.forecast import Forecast, wild_note
from esnfed_protocols.job import Job
from esnfed_protocols.strategy.readouts import FromGrams
from esnfed_server.federation.federation import Federation

# Daily rows may be trading days, so only their dates can show a season.
_SEASON_OF_PERIOD: dict[str | None, int] = {
    period: season for season, period in PERIOD_OF_SEASON.items() if period != "day"
}
# A single series keeps one scale, which loses no digit of a smooth signal, unless the logarithm of its
# movement spreads further than this, or it follows this much of its season.
_STEADY, _SEASONAL = 0.5, 0.5
_STANDARD_ERRORS, _FEW_SEASONS, _LARGE_GAIN = 3, 4, 0.1
# Least squares on errors that are cut off here comes close to least absolute errors.
_TIGHT_CLIP = 1.25
# From this many examples, a readout can learn what smoothing misses, or all that it does.
_PLENTY = 1000
# With this share of its windows at the floor, the typical volatility is two thirds of the mean one.
_MOST_STILL = 0.15


def agree_on_forecast(federation: Federation, task: Forecast) -> list[str]:
    """Returns notes for the report. A private run reads nothing from the rows."""
    job, notes, data = federation.job, [], {}
    season = task.season or _SEASON_OF_PERIOD.get(job.data.period)
    if job.privacy.epsilon is not None:
        federation.agree({"task": _keys(job, task, season or 1, seasonal=(task.season or 1) > 1)})
        return []
    if job.data.time is not None:
        votes = federation.sum(Seasons())
        seasons = [each for each, count in zip(SEASONS, votes["seasons"], strict=True) if count > 0.5]
        if season is None and len(seasons) > 1 and not task.of_volatility:
            notes.append(
                "The sites' calendars differ, so no season was used. If there is one, set task.season."
            )
        season = season or (seasons[0] if len(seasons) == 1 else 1)
        if seasons == [season] and season in PERIOD_OF_SEASON and not task.of_volatility:
            data = {"period": PERIOD_OF_SEASON[season]}
        notes += gap_note(int(GAPS[votes["gaps"] > 0.5].max()))
    if task.scale == "pooled":
        return notes
    keys: dict[str, Any] = {"scale": "own"} | ({} if task.of_volatility else {"season": season or 1})
    federation.agree({"data": data, "task": keys})
    traits = federation.sum(SeriesTraits())
    count, (total, squares) = traits["count"][0], traits["sizes"]
    if traits["still"][0] > _MOST_STILL * count:
        raise EsnfedError(
            f"{job.data.target!r} stands still through {traits['still'][0] / count:.0%} of the windows of "
            f"{task.ahead[0]} rows, so a forecast of its typical volatility would be far below its mean. "
            'Lengthen the horizon until most windows hold a move, or set task.predict = "change".'
        )
    varies = math.sqrt(max(squares / count - (total / count) ** 2, 0)) > _STEADY
    seasonal = traits["seasonality"][0] > _SEASONAL * count
    keys = _keys(
        job, task, season or 1, seasonal=seasonal, wanted=varies or (bool(task.horizons) and count < _PLENTY)
    )
    if "baseline" in keys:
        keys["baseline"] = task.baseline or (
            "smoothing" if _smoothing_wins(traits, task, season or 1) else "no change"
        )
        # Other inputs, and quantiles, are there to explain the very errors that a tight clip would cut off.
        plain = isinstance(job.strategy, FromGrams) and set(job.data.columns) <= {job.data.target}
        if keys["baseline"] == "smoothing" and job.data.entity is not None and plain and count >= _PLENTY:
            keys["clip"] = _TIGHT_CLIP
    federation.agree({"data": data, "task": keys})
    return notes + [wild_note(round(traits["wild"][0]))] * bool(traits["wild"][0] > 0.5)


def _keys(job: Job, task: Forecast, season: int, *, seasonal: bool, wanted: bool = False) -> dict[str, Any]:
    if task.of_volatility:
        return {"scale": "own"}
    asked = task.scale == "own" or any((task.season, task.baseline, task.clip))
    if task.scale != "pooled" and (
        asked or job.data.entity is not None or job.data.wide or seasonal or wanted
    ):
        return {"scale": "own", "season": season, "baseline": "smoothing" if seasonal else "no change"}
    return {"scale": "pooled"}


def _smoothing_wins(traits: Answer, task: Forecast, season: int) -> bool:
    """Clearly, or else a random walk would be smoothed. A few seasons can show nothing clearly."""
    gain = paired_gain(traits, 1)
    if season > 1 and traits["count"][0] < _FEW_SEASONS * season:
        return task.season is not None or gain["mean"] > _LARGE_GAIN
    return gain["mean"] > _STANDARD_ERRORS * (gain["mean"] - gain["low"]) / Z_95
