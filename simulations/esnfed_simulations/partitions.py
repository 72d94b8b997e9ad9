"""Ways to share one table out among simulated sites."""

import numpy as np
import polars as pl

from esnfed_core.arrays import Integers
from esnfed_core.errors import EsnfedError
from esnfed_core.tables import Panel
from esnfed_protocols.job import Job

_USAGE = "even, time, column:NAME or dirichlet:ALPHA"


def column_of(partition: str) -> str | None:
    """The column that a partition needs to have been read."""
    kind, _, column = partition.partition(":")
    return column if kind == "column" else None


def share_out(panel: Panel, job: Job, n_sites: int | None, partition: str) -> list[Panel]:
    kind, _, argument = partition.partition(":")
    if kind == "column" and panel.groups is not None:
        owners = _by_column(panel, panel.groups, n_sites)
    elif n_sites is None:
        raise EsnfedError(f"The partition {partition!r} needs a number of sites. Give --sites.")
    elif partition == "even" and panel.entities is not None:
        # Shuffled, because ids often run in step with something, such as a held-out column.
        owners = np.random.default_rng(0).permutation(panel.n_entities)[panel.entity_of_rows()] % n_sites
    elif partition in ("even", "time"):
        owners = _by_time(panel, job, n_sites)
    elif kind == "dirichlet":
        owners = _by_label(panel, job, n_sites, argument or "0.5")
    else:
        raise EsnfedError(f"The partition must be {_USAGE}, but is {partition!r}.")
    sizes = np.bincount(owners, minlength=n_sites or 0)
    if not sizes.all():
        raise EsnfedError(f"The data fills only {np.count_nonzero(sizes)} of {len(sizes)} sites. Use fewer.")
    order = np.argsort(owners, kind="stable")
    return [panel.take(rows) for rows in np.split(order, np.cumsum(sizes)[:-1])]


def _by_time(panel: Panel, job: Job, n_sites: int) -> Integers:
    times = _last_of_entity(panel, panel.times) if job.task.per_entity else panel.times
    return _bands(times, n_sites)


def _by_column(panel: Panel, values: pl.Series, n_sites: int | None) -> Integers:
    """One site for each value or, given a number of sites, for each band of values."""
    if values.dtype == pl.String:
        # A private job reads the column as text, but bands of numbers go by their size.
        values = values.replace("", None)
        numbers = values.cast(pl.Float64, strict=False)
        values = numbers if numbers.count() == values.count() else values
    if values.has_nulls():
        raise EsnfedError("The column to partition by has empty cells. Fill them, or choose another.")
    values = values if panel.entities is None else _last_of_entity(panel, values)
    ranks: Integers = values.rank("dense").cast(pl.Int64).to_numpy() - 1
    return ranks if n_sites is None or n_sites == ranks.max() + 1 else _bands(values, n_sites)


def _by_label(panel: Panel, job: Job, n_sites: int, argument: str) -> Integers:
    """Each class is spread over the sites by its own Dirichlet(α) draw: the smaller α, the more skew."""
    alpha = pl.Series([argument]).cast(pl.Float64, strict=False).item()
    if not job.task.per_entity or not 0 < (alpha or 0) < np.inf:
        raise EsnfedError("A dirichlet partition needs a classify job and a positive α, as in dirichlet:0.5.")
    rng = np.random.default_rng(0)
    labels = panel.target[panel.offsets[1:] - 1]
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = np.isnan(labels) if np.isnan(label) else labels == label
        owners[members] = rng.choice(n_sites, members.sum(), p=rng.dirichlet(np.full(n_sites, alpha)))
    # A skewed draw can leave a site too little to validate on, so a few entities are dealt out evenly.
    dealt = rng.permutation(len(owners))[: 2 * job.n_parts * n_sites]
    owners[dealt] = np.arange(len(dealt)) % n_sites
    return owners[panel.entity_of_rows()]


def _last_of_entity(panel: Panel, values: pl.Series) -> pl.Series:
    return values.gather((panel.offsets[1:] - 1)[panel.entity_of_rows()])


def _bands(values: pl.Series, n_sites: int) -> Integers:
    """Ascending bands of about equal size, with equal values in one band."""
    return np.asarray((values.rank("average").to_numpy() - 0.5) * n_sites / len(values), dtype=np.int64)
