"""Benchmark series, public data sets, and helpers that turn a series into a task."""

from esnfed_core.datasets.counterparties import SECTORS, make_counterparties
from esnfed_core.datasets.downloads import (
    load_fred,
    load_fred_matrix,
    load_har,
    load_ted_spread,
    ted_spread_frame,
)
from esnfed_core.datasets.embedded import (
    crude_oil_frame,
    japanese_vowels_frame,
    load_credit_default,
    load_japanese_vowels,
)
from esnfed_core.datasets.synthetic import lorenz, mackey_glass, make_dataset, narma10, rossler
from esnfed_core.datasets.tasks import (
    SequenceDataset,
    from_array,
    group_clients,
    load_csv,
    partition_iid,
    split,
)

__all__ = [
    "SECTORS",
    "SequenceDataset",
    "crude_oil_frame",
    "from_array",
    "group_clients",
    "japanese_vowels_frame",
    "load_credit_default",
    "load_csv",
    "load_fred",
    "load_fred_matrix",
    "load_har",
    "load_japanese_vowels",
    "load_ted_spread",
    "lorenz",
    "mackey_glass",
    "make_counterparties",
    "make_dataset",
    "narma10",
    "partition_iid",
    "rossler",
    "split",
    "ted_spread_frame",
]
