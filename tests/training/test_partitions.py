import numpy as np
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.tables import read_panel
from esnfed_protocols.job import Job
from esnfed_simulations.partitions import column_of, share_out
from support.samples import CREDIT_JOB, NARMA_JOB, narma_frame


def shares_of(job, frame, n_sites, partition):
    job = Job.of(job)
    panel = read_panel(frame, job.data, classes=job.task.labels, group=column_of(partition))
    return share_out(panel, job, n_sites, partition)


@pytest.mark.parametrize("partition", ["even", "column:limit", "dirichlet:0.1"])
def test_each_account_goes_whole_to_one_site(credit_sample, partition):
    shares = shares_of(CREDIT_JOB, credit_sample, 4, partition)
    accounts = [account for share in shares for account in share.entities]
    assert len(shares) == 4
    assert len(accounts) == len(set(accounts)) == 1500
    assert all((np.diff(share.offsets) == 6).all() for share in shares)


def test_a_series_is_cut_into_consecutive_blocks():
    shares = shares_of(NARMA_JOB, narma_frame(90), 3, "even")
    assert [share.times.to_list() for share in shares] == np.arange(90).reshape(3, 30).tolist()


def test_bands_of_a_column_do_not_overlap(credit_sample):
    low, high = shares_of(CREDIT_JOB, credit_sample, 2, "column:limit")
    assert low.inputs[:, 3].max() < high.inputs[:, 3].min()


def test_a_small_alpha_skews_the_labels(credit_sample):
    def spread(alpha):
        return np.ptp([share.target.mean() for share in shares_of(CREDIT_JOB, credit_sample, 4, alpha)])

    assert spread("dirichlet:0.1") > 0.3 > 0.1 > spread("dirichlet:1000")


@pytest.mark.parametrize(
    ("n_sites", "partition", "message"),
    [
        (3, "odd", "must be even, time"),
        (None, "time", "--sites"),
        (99, "even", "fewer"),
        (3, "dirichlet", "α"),
    ],
)
def test_impossible_partitions_are_refused(n_sites, partition, message):
    with pytest.raises(EsnfedError, match=message):
        shares_of(NARMA_JOB, narma_frame(50), n_sites, partition)
