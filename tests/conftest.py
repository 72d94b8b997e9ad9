import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def credit_sample():
    """1,500 accounts of the embedded panel."""
    import polars as pl

    from esnfed_core.datasets import load_credit_default

    return load_credit_default().filter(pl.col("account").cast(pl.Int64) <= 1500)
