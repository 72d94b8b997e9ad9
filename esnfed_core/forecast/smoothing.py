"""Exponential smoothing with nothing to fit: a bank of fixed filters, blended by their recent errors.

    y[t] = v[t] − season[t]                           the season, as far as it has proved itself
    e = y[t] − level − trend,  level += trend + α·e   for each filter
    v[t+h] ≈ Σ w·(level + trend over h rows) + season[t+h],   w ∝ (mean |e|)^−10

Each row's figures come from that row and earlier ones of the same series. The constants were chosen on M3
monthly and yearly, Tourism quarterly and M1 quarterly, where the error is flat around each of them.
"""

import math

import numpy as np

from esnfed_core.arrays import Floats, Integers
from esnfed_core.lazy_kernel import lazy_kernel

# Each rate α comes with no trend, half the series' drift, all of it, and a damped trend of its own.
_RATES = (0.05, 0.15, 0.3, 0.5, 0.75, 1.0)
_DRIFT_SHARES = (0.0, 0.5, 1.0, 0.0)
_N_FILTERS = len(_RATES) * len(_DRIFT_SHARES)
_TREND_RATE, _DAMPING, _SHARPNESS = 0.15, 0.95, 10
_LATEST, _RECENT, _SLOW, _SEASON_RATE, _TRUST_RATE = 0.25, 0.03, 0.02, 0.25, 0.01
_FIRST_TRUST, _SHORT_SEASON = 0.7, 12
_PACES = (0.5, 0.2, 0.06)
# A series that has stood still keeps this share of its long-run movement as its unit.
_UNIT_FLOOR, _FLOOR_RATE = 0.1, 0.003

# Columns of the result. Three blocks follow, each with a column for each horizon: the changes that
# smoothing, its season alone, and the seasonal naive forecast expect.
LEVEL, CHANGE, UNIT, MASE_SCALE, LOWEST, LATEST_ERROR, FIRST_CONTEXT = range(7)
CONTEXTS = ("smoothing rate", "log age", "seasonality")
FIRST_MOVEMENT = FIRST_CONTEXT + len(CONTEXTS)
# In the series' own units.
MOVEMENTS = (
    *("smoothed level", "smoothed trend", "drift", "change", "mean", "smoothing error"),
    *(f"{pace} {what}" for what in ("level", "trend") for pace in ("fast", "medium", "slow")),
)
FIRST_PATH = FIRST_MOVEMENT + len(MOVEMENTS)
_OLD = 200

(_AGE, _MOVES, _LAST, _LOWEST, _PLAIN, _STEP, _SIZE, _MEAN, _DRIFT, _MOVE, _LONG_MOVE) = range(11)
_SEASONAL_MOVES, _SEASONAL_MOVE, _MASE_SCALE, _AGREEMENT, _EXPECTED, _TRUST = range(11, 17)
_NEXT, _LATEST_ERROR, _PACED = range(17, 20)
_FILTERS = _PACED + 2 * len(_PACES)
_INDICES = _FILTERS + 3 * _N_FILTERS


def memory_width(season: int) -> int:
    """The running figures, the filters, an index for each phase, and the last season's values."""
    return _INDICES + 2 * season + 1


@lazy_kernel("column", "column", "offsets", "offsets", "memory")
def smooth(values: Floats, restarts: Floats, offsets: Integers, horizons: Integers, memory: Floats) -> Floats:
    """Updates `memory`, which starts at zero and whose width gives the season. NaN until a first value."""
    season, n_horizons = (memory.shape[1] - _INDICES) // 2, len(horizons)
    result = np.empty((len(values), FIRST_PATH + 3 * n_horizons))
    damped = _DAMPING * (1 - _DAMPING ** horizons.astype(np.float64)) / (1 - _DAMPING)
    # A long season moves little from one row to the next, so it is put to the proof over more of them.
    span = season // 4 if season > _SHORT_SEASON else 1
    for entity in range(len(offsets) - 1):
        kept = memory[entity]
        levels, trends, errors = kept[_FILTERS:_INDICES].reshape(3, _N_FILTERS)
        paced_levels, paced_trends = kept[_PACED:_FILTERS].reshape(2, len(_PACES))
        indices, past = kept[_INDICES : _INDICES + season], kept[_INDICES + season :]
        for row in range(offsets[entity], offsets[entity + 1]):
            value, out = values[row], result[row]
            if restarts[row]:
                kept[:] = 0
            age, given = int(kept[_AGE]), not math.isnan(value)
            if age == 0:
                if not given:
                    out[:] = math.nan
                    continue
                kept[_LAST] = kept[_LOWEST] = kept[_PLAIN] = value
                levels[:] = paced_levels[:] = value
            kept[_AGE] += 1
            phase, newest = age % season, 1 / (age + 1)
            expected = indices[phase] - indices[(age - 1) % season]
            previous, a_season_ago = past[(age - 1) % (season + 1)], past[(age + 1) % (season + 1)]
            if not given:
                value = previous + kept[_TRUST] * expected * kept[_SIZE]
            past[age % (season + 1)], out[CHANGE] = value, value - kept[_LAST] if given else 0

            if given:
                kept[_LAST], kept[_LOWEST] = value, min(value, kept[_LOWEST])
                kept[_SIZE] += max(1 / (season + 1), newest) * (abs(value) - kept[_SIZE])
                kept[_MEAN] += max(_SLOW, newest) * (value - kept[_MEAN])
            if given and age:
                kept[_MOVES] += 1
                for at, rate in ((_MOVE, _RECENT), (_LONG_MOVE, _FLOOR_RATE)):
                    kept[at] += max(rate, 1 / kept[_MOVES]) * (abs(value - previous) - kept[at])
                missed = abs(value - kept[_NEXT])
                kept[_LATEST_ERROR] += max(_LATEST, 1 / kept[_MOVES]) * (missed - kept[_LATEST_ERROR])
            if given and age >= season:
                kept[_SEASONAL_MOVES] += 1
                for at, rate in ((_SEASONAL_MOVE, _RECENT), (_MASE_SCALE, 0.0)):
                    kept[at] += max(rate, 1 / kept[_SEASONAL_MOVES]) * (abs(value - a_season_ago) - kept[at])

            # Indices are shares of the series' size, so that the season grows with it.
            size = kept[_SIZE]
            if age >= season > 1 and size > 0:
                year = (past.sum() - (value + a_season_ago) / 2) / season
                if age == season:
                    kept[_DRIFT] = paced_trends[:] = (value - a_season_ago) / season
                    for at in range(season):
                        indices[at] = (past[at] - year - (at - season / 2) * kept[_DRIFT] / 2) / size
                    levels[:] = paced_levels[:] = year
                    trends[:] = errors[:] = 0
                elif given:
                    swing = indices[phase] - indices[(age - span) % season]
                    came = (value - past[(age - span) % (season + 1)]) / size
                    kept[_AGREEMENT] += _TRUST_RATE * (swing * came - kept[_AGREEMENT])
                    kept[_EXPECTED] += _TRUST_RATE * (swing**2 - kept[_EXPECTED])
                    seen = (value - year - kept[_DRIFT] * season / 2) / size
                    indices[phase] += max(_SEASON_RATE, 1 / (age // season + 1)) * (seen - indices[phase])
                indices -= indices.mean()
                # The slope of the changes that came on those that the indices expected.
                slope = min(max(kept[_AGREEMENT] / kept[_EXPECTED], 0), 1) if kept[_EXPECTED] else 0
                kept[_TRUST] = slope + max(2 - age / season, 0) * (_FIRST_TRUST - slope)
            amplitude = kept[_TRUST] * size
            plain = value - amplitude * indices[phase]

            if given and age:
                gain = 1 / kept[_MOVES]
                if age == season > 1:
                    kept[_PLAIN] = plain - kept[_DRIFT]
                step = kept[_STEP] = plain - kept[_PLAIN]
                kept[_DRIFT] += max(_SLOW, gain) * (step - kept[_DRIFT])
                for at, pace in enumerate(_PACES):
                    paced_levels[at] += max(pace, newest) * (plain - paced_levels[at])
                    paced_trends[at] += max(pace, gain) * (step - paced_trends[at])
                for at in range(_N_FILTERS):
                    rate, kind = _RATES[at // len(_DRIFT_SHARES)], at % len(_DRIFT_SHARES)
                    trend = _DAMPING * trends[at] + _DRIFT_SHARES[kind] * kept[_DRIFT]
                    error = plain - levels[at] - trend
                    errors[at] += max(_RECENT, gain) * (abs(error) - errors[at])
                    levels[at] += trend + max(rate, newest) * error
                    if kind == len(_DRIFT_SHARES) - 1:
                        trends[at] = trend + rate * _TREND_RATE * error
            kept[_PLAIN] = plain

            least, total, level, trend, drift, rate = errors.min(), 0.0, 0.0, 0.0, 0.0, 0.0
            for at in range(_N_FILTERS):
                weight = (least / errors[at]) ** min(_SHARPNESS, age + 1) if errors[at] > least else 1.0
                total, level = total + weight, level + weight * (levels[at] - plain)
                trend += weight * trends[at]
                drift += weight * _DRIFT_SHARES[at % len(_DRIFT_SHARES)] * kept[_DRIFT]
                rate += weight * _RATES[at // len(_DRIFT_SHARES)]
            level, trend, drift, last = level / total, trend / total, drift / total, kept[_LAST]

            move = (kept[_MOVE] + kept[_SEASONAL_MOVE]) / 2 if kept[_SEASONAL_MOVES] else kept[_MOVE]
            out[LEVEL], out[UNIT] = last, max(move, _UNIT_FLOOR * kept[_LONG_MOVE])
            out[MASE_SCALE], out[LOWEST], out[LATEST_ERROR] = (
                kept[_MASE_SCALE],
                kept[_LOWEST],
                kept[_LATEST_ERROR],
            )
            kept[_NEXT] = plain + level + _DAMPING * trend + drift + amplitude * indices[(phase + 1) % season]
            figures = (rate / total, math.log(min(age + 1, _OLD)), kept[_TRUST])
            movements = (level, trend, kept[_DRIFT], kept[_STEP], kept[_MEAN] - plain, least)
            for at, figure in enumerate(figures + movements):
                out[FIRST_CONTEXT + at] = figure
            for at in range(len(_PACES)):
                out[FIRST_PATH - 2 * len(_PACES) + at] = paced_levels[at] - plain
                out[FIRST_PATH - len(_PACES) + at] = paced_trends[at]
            for at, horizon in enumerate(horizons):
                seasonal = amplitude * (indices[(phase + horizon) % season] - indices[phase])
                then = age - (-horizon) % season
                out[FIRST_PATH + at] = value - last + level + trend * damped[at] + drift * horizon + seasonal
                out[FIRST_PATH + n_horizons + at] = seasonal
                out[FIRST_PATH + 2 * n_horizons + at] = past[then % (season + 1)] - last if then >= 0 else 0
    return result


DEPARTURES = ("against its mean", "change")
DEPARTURES_WIDTH = 4


@lazy_kernel("column", "offsets", "memory")
def departures(values: Floats, offsets: Integers, memory: Floats) -> Floats:
    """Another input against its own past, in units of its own recent movement."""
    result = np.zeros((len(values), len(DEPARTURES)))
    for entity in range(len(offsets) - 1):
        seen, last, mean, move = memory[entity]
        for row in range(offsets[entity], offsets[entity + 1]):
            if math.isnan(values[row]):
                continue
            change = values[row] - last if seen else 0.0
            move += max(_RECENT, 1 / max(seen, 1)) * (abs(change) - move)
            seen, last = seen + 1, values[row]
            mean += max(_SLOW, 1 / seen) * (last - mean)
            if move > 0:
                result[row, 0], result[row, 1] = (last - mean) / move, change / move
        memory[entity] = seen, last, mean, move
    return result
