"""Benchmark series. Each returns inputs and next-step targets as (n, 1) arrays."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from esnfed_core.arrays import Floats, Seed
from esnfed_core.checks import one_of
from esnfed_core.datasets.tasks import Pair, from_array
from esnfed_core.errors import EsnfedError

Point: TypeAlias = tuple[float, float, float]

# A stable NARMA-10 stays near 0.4. Past this its quadratic term has taken over.
_RUNAWAY = 2.0
_REDRAWN_STEPS = 100


def narma10(n: int, rng: Seed = None, warmup: int = 50) -> Pair:
    """y[t+1] = 0.3·y[t] + 0.05·y[t]·Σ y[t−9..t] + 1.5·u[t−9]·u[t] + 0.1, with u uniform in [0, 0.5].

    An unlucky stretch of inputs makes the recursion run away. That stretch alone is drawn again,
    so a series of any length is finite and obeys the equation throughout.
    """
    _require_steps(n, warmup)
    generator = np.random.default_rng(rng)
    u = generator.uniform(0, 0.5, n + warmup).tolist()
    y = [0.0] * len(u)
    t = 9
    while t < len(u) - 1:
        y[t + 1] = 0.3 * y[t] + 0.05 * y[t] * sum(y[t - 9 : t + 1]) + 1.5 * u[t - 9] * u[t] + 0.1
        t += 1
        if y[t] > _RUNAWAY:
            start = max(9, t - _REDRAWN_STEPS)
            u[start:t] = generator.uniform(0, 0.5, t - start).tolist()
            t = start
    return np.array(u[warmup:])[:, None], np.array(y[warmup:])[:, None]


def mackey_glass(
    n: int,
    tau: int = 17,
    beta: float = 0.2,
    gamma: float = 0.1,
    power: int = 10,
    dt: float = 1.0,
    seed: Seed = None,
    discard: int = 250,
) -> Pair:
    """dx/dt = β·x(t−τ) / (1 + x(t−τ)^power) − γ·x(t), by Euler steps from a random history."""
    _require_steps(n, discard)
    if not 0 < dt <= tau or gamma * dt > 1:
        raise EsnfedError(f"dt must be above 0 and at most tau and 1 / gamma, but is {dt}.")
    delay = round(tau / dt)
    x = np.random.default_rng(seed).uniform(1.1, 1.3, delay + 1).tolist()
    for _ in range(discard + n + 1):
        delayed = x[-1 - delay]
        x.append(x[-1] + dt * (beta * delayed / (1 + delayed**power) - gamma * x[-1]))
    return from_array(x[-n - 1 :], normalize=False)


def lorenz(
    n: int,
    dt: float = 0.02,
    sigma: float = 10.0,
    rho: float = 28.0,
    beta: float = 8 / 3,
    seed: Seed = None,
    discard: int = 500,
) -> Pair:
    """The Lorenz system's x, standardised, from a random start near (1, 1, 1)."""
    _require_steps(n, discard)
    x, y, z = np.random.default_rng(seed).normal(1, 0.01, 3).tolist()
    path = _runge_kutta(
        lambda x, y, z: (sigma * (y - x), x * (rho - z) - y, x * y - beta * z), (x, y, z), dt, discard + n + 1
    )
    return from_array(path[discard:, 0])


def rossler(
    n: int,
    dt: float = 0.005,
    a: float = 0.2,
    b: float = 0.2,
    c: float = 5.7,
    start: Point = (-1.0, 0.0, 3.0),
    discard: int = 0,
    *,
    raw: bool = False,
) -> Pair | Floats:
    """The Rössler system's x, standardised. With `raw`, the (n, 3) path in its own units."""
    _require_steps(n, discard)
    path = _runge_kutta(lambda x, y, z: (-y - z, x + a * y, b + z * (x - c)), start, dt, discard + n + 1)
    return path[discard:-1] if raw else from_array(path[discard:, 0])


def make_dataset(name: str, n: int, **options: Any) -> Pair | Floats:
    """One of the series above, by its function's name."""
    series: dict[str, Callable[..., Pair | Floats]] = {
        each.__name__: each for each in (narma10, mackey_glass, lorenz, rossler)
    }
    return series[one_of("name", name, series)](n, **options)


def _runge_kutta(slope: Callable[[float, float, float], Point], start: Point, dt: float, n: int) -> Floats:
    points, half, sixth = [start], dt / 2, dt / 6
    for _ in range(n - 1):
        x, y, z = points[-1]
        x1, y1, z1 = slope(x, y, z)
        x2, y2, z2 = slope(x + half * x1, y + half * y1, z + half * z1)
        x3, y3, z3 = slope(x + half * x2, y + half * y2, z + half * z2)
        x4, y4, z4 = slope(x + dt * x3, y + dt * y3, z + dt * z3)
        x += sixth * (x1 + 2 * (x2 + x3) + x4)
        y += sixth * (y1 + 2 * (y2 + y3) + y4)
        z += sixth * (z1 + 2 * (z2 + z3) + z4)
        points.append((x, y, z))
    path = np.array(points, dtype=np.float64)
    if dt <= 0 or not np.isfinite(path).all():
        raise EsnfedError(f"dt must be above 0 and small enough for the path to stay finite, but is {dt}.")
    return path


def _require_steps(n: int, discarded: int) -> None:
    if n < 1:
        raise EsnfedError(f"n must be at least 1, but is {n}.")
    if discarded < 0:
        raise EsnfedError(f"The number of steps to discard must be at least 0, but is {discarded}.")
