"""Ranges for the columns that a private job gives none, from noisy histograms on a public grid."""

import numpy as np

from esnfed_core.arrays import Floats
from esnfed_core.data.units import Blocks
from esnfed_core.errors import EsnfedError
from esnfed_core.statistics.noisy.magnitudes import SIZES, Magnitudes
from esnfed_server.estimators.private.budget import NoisySums

# Shares of the budget. The second is spent only on columns that the first did not find.
_SHARES = (0.02, 0.1)
# In deviations of the noise. Pure noise passes the first in one histogram of 1,000.
_TO_FIND, _TO_GO_ON, _TO_MIRROR = 4.3, 2.0, 3.0
_WIDE = 10


def find_ranges(noisy: NoisySums, blocks: Blocks | None, n_knots: int) -> dict[str, Floats]:
    """Rising knots for each column that was found, of which the first and the last are its range."""
    job, found = noisy.job, {}
    numbers = dict.fromkeys([*job.data.inputs, *(() if job.task.labels else (job.data.target,))])
    wanted = tuple(name for name in numbers if name not in job.privacy.ranges)
    for share in _SHARES:
        if wanted:
            query = Magnitudes(share=share, blocks=blocks, columns=wanted)
            sums, deviation = noisy.sum(query)
            for name, counts in zip(wanted, sums["counts"] / deviation, strict=True):
                if (clear := np.array([_clear_of_noise(side) for side in counts])).any():
                    found[name] = _knots(_with_other_sign(clear, counts), n_knots)
            wanted = tuple(name for name in wanted if name not in found)
    if job.data.target in wanted:
        raise EsnfedError(
            f"At ε = {job.privacy.epsilon:g} there are too few units to find the range of the target. Give "
            f'public bounds under [privacy], as in ranges = {{ "{job.data.target}" = [low, high] }}.'
        )
    return found


def amounts_among(found: dict[str, Floats]) -> dict[str, Floats]:
    """Typical values of the columns that span orders of magnitude, which this grid shows better than any."""
    typical = {name: knots[2:-2] for name, knots in found.items()}
    sizes = {name: np.quantile(np.abs(values), [0.15, 0.85]) for name, values in typical.items()}
    return {name: typical[name] for name, (small, large) in sizes.items() if large > _WIDE * small > 0}


def _clear_of_noise(counts: Floats) -> Floats:
    """The run of cells around the fullest cell or three, if that stands out. Other cells become 0."""
    threes = np.convolve(counts, np.ones(3), "same") / np.sqrt(3)
    peak = int(np.argmax(counts if counts.max() > threes.max() else threes))
    if max(counts[peak], threes[peak]) < _TO_FIND:
        return 0 * counts
    kept = counts > _TO_GO_ON
    kept[peak] = True
    runs = np.cumsum(~kept)
    return np.where(kept & (runs == runs[peak]), counts.clip(_TO_GO_ON), 0)


def _with_other_sign(clear: Floats, counts: Floats) -> Floats:
    """Losses are rarer than profits but of the same sizes, so those cells together may show them."""
    weak, strong = np.argsort(clear.sum(axis=1))
    if not clear[weak].any() and counts[weak] @ clear[strong] > _TO_MIRROR * np.linalg.norm(clear[strong]):
        clear[weak] = clear[strong] * (counts[weak] @ clear[strong]) / (clear[strong] @ clear[strong])
    return clear


def _knots(counts: Floats, n_knots: int) -> Floats:
    """At quantiles, from zero or a cell beyond the farthest that stood out, where the noise hides a tail."""
    edges = np.concatenate([-SIZES[::-1], [0], SIZES])
    cells = np.concatenate([counts[1, ::-1], counts[0]])
    first, last = np.flatnonzero(cells)[[0, -1]]
    low, high = min(edges[max(first - 1, 0)], 0), max(edges[min(last + 2, len(cells))], 0)
    below = np.cumsum(np.append(0, cells + 1e-9))[first : last + 2]
    inner = np.interp(np.linspace(0, below[-1], n_knots - 2), below, edges[first : last + 2])
    return np.concatenate([[low], inner, [high]])
