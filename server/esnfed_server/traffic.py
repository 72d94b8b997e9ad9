"""Roughly how much a site uploads in a run, from the job alone.

It counts histograms and Grams. Gradients add a little, or for a strategy of hundreds of rounds
several times as much. The constants are rounded from `bytes` in the run.json of the jobs in
tests/deployment/test_dry_run.py, which holds them to a factor of 3.
"""

from esnfed_core.reservoir import Reservoir
from esnfed_protocols.job import Job
from esnfed_server.estimators.exact import exact_candidates

_HISTOGRAM_BYTES_PER_COLUMN = 20_000
_NOISY_BYTES_PER_COLUMN = 5_000
# A scorecard makes several ramps of each input, and fewer as the inputs grow many.
_RAMPS_PER_INPUT, _MOST_EXTRA_RAMPS = 12, 220
# The Grams of a probability are sent coarsely.
_COARSE_BYTES, _FINE_BYTES = 4, 9


def upload_estimate(job: Job) -> int:
    n_inputs = len(job.input_names)
    if job.privacy.epsilon is not None:
        return _NOISY_BYTES_PER_COLUMN * (n_inputs + 1)
    columns = n_inputs + 1
    if job.task.recipe(job.data).scorecard:
        columns += min(_RAMPS_PER_INPUT * n_inputs, _MOST_EXTRA_RAMPS)
    poolings = 2 if job.task.pooling == "both" else 1
    widths = [poolings * (columns + nodes) for nodes in _node_counts(job)]
    value_bytes = _COARSE_BYTES if job.task.gives_probabilities else _FINE_BYTES
    grams = job.n_parts * value_bytes * sum(width**2 // 2 for width in widths)
    return _HISTOGRAM_BYTES_PER_COLUMN * (n_inputs + 1) + grams


def _node_counts(job: Job) -> list[int]:
    if job.reservoir.file is not None:
        return [Reservoir.load(job.reservoir.file).size]
    return [each["size"] * each["layers"] for each in (option.chosen() for option in exact_candidates(job))]
