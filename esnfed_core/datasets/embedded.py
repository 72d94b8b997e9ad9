"""Public data that ships with the package. NOTICE credits its publishers."""

from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs

from esnfed_core.arrays import Floats, Integers
from esnfed_core.datasets.tasks import SequenceDataset


def load_credit_default() -> pl.DataFrame:
    """30,000 card accounts × 6 months, oldest first: account, month, status, bill, paid, limit, default.

    `status` is the months of delay in repayment, and `default` is 1 if the account defaulted in month 7.
    """
    return _read("credit_default")


def crude_oil_frame() -> pl.DataFrame:
    """The daily spot price of WTI crude in dollars a barrel, from 1986 to January 2019: date, price."""
    return _read("crude_oil")


def japanese_vowels_frame() -> pl.DataFrame:
    """640 utterances, one row per step: utterance, step, c1 to c12, speaker (1 to 9), test."""
    return _read("japanese_vowels")


def load_japanese_vowels() -> SequenceDataset:
    """270 training and 370 test utterances. The label and the group are both the speaker, 0 to 8."""
    frame = japanese_vowels_frame()
    train, test = _utterances(frame.filter(~pl.col("test"))), _utterances(frame.filter("test"))
    return SequenceDataset(*train, *test, n_classes=9, n_features=12)


def _utterances(frame: pl.DataFrame) -> tuple[list[Floats], Integers, Integers]:
    starts = np.flatnonzero(frame["step"].to_numpy() == 1)
    coefficients = frame.select(cs.float()).to_numpy(order="c", writable=True)
    speakers = frame["speaker"].to_numpy()[starts] - 1
    return np.split(coefficients, starts[1:]), speakers, speakers.copy()


def _read(name: str) -> pl.DataFrame:
    return pl.read_parquet((Path(__file__).parent / "data" / f"{name}.parquet").read_bytes())
