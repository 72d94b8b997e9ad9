import numpy as np
import pytest

from esnfed_core.errors import EsnfedError
from esnfed_core.statistics.moments import Moments
from esnfed_protocols.roster import Identity, Roster
from support.fallible_sites import Consortium, make_job, make_table


class Killed(BaseException):
    pass


def iterate(consortium, checkpoint, rounds, job=None, *, killed=False):
    """Each query depends on the last total. Returns the last, and how many sums reached site a."""
    consortium.recording.clear()
    center = np.zeros(3)
    with consortium.federation(job, checkpoint=checkpoint) as federation:
        for _ in range(rounds):
            total = federation.sum(Moments(center=center))
            center = center + 0.1 * total["sum"] / total["count"]
        if killed:
            raise Killed
    return center.tolist(), [name for name, _ in consortium.replies("uploaded")].count("a")


@pytest.fixture
def interrupted(tmp_path):
    consortium, checkpoint = Consortium(tmp_path, 4), tmp_path / "checkpoint"
    with pytest.raises(Killed):
        iterate(consortium, checkpoint, 6, killed=True)
    return consortium, checkpoint


def test_a_killed_run_resumes_without_asking_twice(interrupted):
    consortium, checkpoint = interrupted
    consortium.restart(*consortium.names)
    resumed, asked = iterate(consortium, checkpoint, 10)
    assert asked == 4
    assert not checkpoint.exists()
    assert iterate(consortium, None, 10) == (resumed, 10)


@pytest.mark.parametrize("damage", [lambda b: b[:-5], lambda b: b[:-5] + b"wrong"])
def test_a_torn_last_total_is_asked_for_again(interrupted, damage):
    consortium, checkpoint = interrupted
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    with pytest.raises(Killed):
        iterate(consortium, checkpoint, 8, killed=True)
    assert len(consortium.replies("uploaded")) == 4 * 3
    assert iterate(consortium, checkpoint, 10) == (iterate(consortium, None, 10)[0], 2)


def test_other_data_or_another_job_starts_afresh(interrupted):
    consortium, checkpoint = interrupted
    saved = checkpoint.read_bytes()
    assert iterate(consortium, checkpoint, 6, make_job(reservoir={"size": 9}))[1] == 6
    checkpoint.write_bytes(saved)
    consortium.replace("d", make_table(99))
    assert iterate(consortium, checkpoint, 6)[1] == 6


def test_a_missing_member_neither_resumes_nor_spoils_the_checkpoint(interrupted):
    consortium, checkpoint = interrupted
    consortium.down.add("d")
    with pytest.raises(EsnfedError, match="d did not connect"):
        iterate(consortium, checkpoint, 6)
    consortium.restart("d")
    assert iterate(consortium, checkpoint, 6)[1] == 0


def test_a_checkpoint_of_fewer_sites_than_the_roster_now_needs_is_passed_over(interrupted):
    consortium, checkpoint = interrupted
    grown = Consortium(consortium.folder, 5)
    keys = grown.roster.keys | consortium.roster.keys
    grown.roster = Roster(keys)
    for name, old in (grown.identities | consortium.identities).items():
        grown.identities[name] = Identity(name, old.signing_key, grown.roster)
    grown.restart(*grown.names)
    assert iterate(grown, checkpoint, 6)[1] == 6


def test_a_site_that_was_not_in_the_saved_cohort_is_left_out(tmp_path):
    consortium, checkpoint = Consortium(tmp_path, 4, absences=True), tmp_path / "checkpoint"
    consortium.down.add("d")
    with pytest.raises(Killed):
        iterate(consortium, checkpoint, 2, killed=True)
    consortium.restart("d")
    iterate(consortium, checkpoint, 3)
    assert [name for name, _ in consortium.replies("uploaded")] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("content", "words"), [(b"esnfed checkpoint 2\n", "newer"), (b"notes", "not a checkpoint")]
)
def test_a_file_that_is_not_ours_is_left_alone(tmp_path, content, words):
    checkpoint = tmp_path / "checkpoint"
    checkpoint.write_bytes(content)
    with pytest.raises(EsnfedError, match=words):
        iterate(Consortium(tmp_path), checkpoint, 1)
    assert checkpoint.read_bytes() == content
