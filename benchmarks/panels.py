"""How training scales with a panel's size and shape, and how soon a new process is ready.

    python benchmarks/panels.py

The reservoir is a job's default, of 200 nodes. Each shape runs in its own process, for its peak memory.
"""

import resource
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from os import environ

import numpy as np

from esnfed_core.reservoir import warm_up
from esnfed_core.reservoir.settings import ReservoirSettings

FOLDS = 5
# (rows, how many histories have that many), inputs, targets
SHAPES = {
    "One series of 50,000 rows": ([(50_000, 1)], 4, 1),
    "One series of 500,000 rows": ([(500_000, 1)], 4, 1),
    "One series of 5 million rows": ([(5_000_000, 1)], 4, 1),
    "A million histories of 3 rows": ([(3, 1_000_000)], 4, 1),
    "500,000 rows in one history, beside 50,000 of 5": ([(500_000, 1), (5, 50_000)], 4, 1),
    "200 histories of 2,500 rows": ([(2500, 200)], 4, 1),
    "500,000 rows of 50 inputs": ([(500_000, 1)], 50, 1),
    "500,000 rows of 20 targets": ([(500_000, 1)], 4, 20),
}
FIRST_HARVEST = (
    "import esnfed_core as e; e.EchoStateNetwork(1, 1, e.topologies.random_reservoir(100)).harvest([0.5])"
)


def measure(name: str) -> str:
    histories, n_inputs, n_targets = SHAPES[name]
    offsets = np.append(0, np.repeat(*zip(*histories, strict=True)).cumsum())
    rng, rows = np.random.default_rng(0), offsets[-1]
    inputs, targets = rng.normal(size=(rows, n_inputs)), rng.normal(size=(rows, n_targets))
    folds, reservoir = np.arange(rows) * FOLDS // rows, ReservoirSettings().build(n_inputs)
    weights = rng.normal(size=(reservoir.n_features, n_targets))
    warm_up()
    calls = (
        lambda: reservoir.grams(inputs, offsets, targets, folds, FOLDS),
        lambda: reservoir.read_out(inputs, offsets, weights, keep_states=False),
    )
    grams, outputs = (min(timeit.repeat(call, number=1, repeat=3)) * 1e6 / rows for call in calls)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return f"| {name} | {grams:.2f} | {outputs:.2f} | {peak:.0f} |"


def first_harvest(cache: str) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", FIRST_HARVEST], env=environ | {"NUMBA_CACHE_DIR": cache}, check=True
    )
    return time.perf_counter() - start


def main() -> None:
    print("| Panel | Grams, µs a row | Readout, µs a row | Peak MB, with the data |\n|---|--:|--:|--:|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        print(*pool.map(measure, SHAPES), sep="\n")
    reservoir = ReservoirSettings().build(4)
    row = np.ones((1, 4)), np.array([0, 1]), np.ones((reservoir.n_features, 1)), np.zeros((1, reservoir.size))
    one_row = min(timeit.repeat(lambda: reservoir.read_out(*row), number=1000, repeat=3)) * 1e3
    print(f"\nOne row with a carried state: {one_row:.0f} µs.")
    with tempfile.TemporaryDirectory() as cache:
        first, *later = (first_harvest(cache) for _ in range(4))
    print(f"Start to first harvest: {first:.1f} s with no cache, then {min(later):.2f} s.")


if __name__ == "__main__":
    main()
