"""Whole jobs: masks change nothing for the model, and hide everything from the hub."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from esnfed_client.guards.policy import Policy
from esnfed_client.workspace import Workspace
from esnfed_core.datasets import narma10
from esnfed_core.models.model import MODEL_FILE, load_model
from esnfed_protocols import messages as m
from esnfed_server.run import train
from support.fallible_sites import Consortium, make_job, make_table


def narma_table(seed, units=(1, 1, 1)):
    u, y = (array.ravel() for array in narma10(1200, rng=seed))
    # Two inputs that nearly repeat each other make the Gram ill-conditioned.
    twin = u + 1e-7 * np.random.default_rng(seed).normal(size=len(u))
    return pl.DataFrame({"a": u * units[0], "b": twin * units[1], "y": y * units[2]})


def narma_job(**tables):
    reservoir = {"size": 60, "input_scaling": 0.1}
    return make_job(**{"task": {"kind": "regress"}, "validation": {}, "reservoir": reservoir} | tables)


def trained(consortium, job, table):
    train(job, consortium, consortium.roster, consortium.folder / "out")
    return (
        load_model(consortium.folder / "out" / MODEL_FILE)
        .predict(table)["prediction"]
        .drop_nulls()
        .to_numpy()
    )


def narma_consortium(folder, n_sites=3, policy=None, units=(1, 1, 1), absences=False):
    consortium = Consortium(folder, n_sites, policy, absences=absences)
    for seed, name in enumerate(consortium.names):
        consortium.replace(name, narma_table(seed, units))
    return consortium


@pytest.mark.parametrize("units", [(1, 1, 1), (1e-9, 1e-9, 1e-9), (1e12, 1e12, 1e12), (1e-9, 1e12, 1e-9)])
def test_masked_predictions_equal_unmasked_ones_in_any_units(tmp_path, units):
    consortium, table = (
        narma_consortium(tmp_path, 3, Policy(allow_unmasked=True), units),
        narma_table(9, units),
    )
    masked = trained(consortium, narma_job(), table)
    assert not consortium.replies("answered")
    plain = trained(consortium, narma_job(privacy={"secure_aggregation": False}), table)
    assert np.abs(masked - plain).max() < 1e-6 * table["y"].std()
    assert np.corrcoef(masked, table["y"][-len(masked) :])[0, 1] > 0.7


def test_the_order_of_arrival_does_not_move_a_very_ill_conditioned_model(tmp_path):
    consortium, table = narma_consortium(tmp_path, 4, Policy(allow_unmasked=True)), narma_table(9)
    job = narma_job(reservoir={"size": 500, "input_scaling": 0.003})
    masked = trained(consortium, job, table)
    in_order = consortium.exchange
    consortium.exchange = lambda requests, timeout: reversed(list(in_order(requests, timeout)))
    plain = narma_job(reservoir={"size": 500, "input_scaling": 0.003}, privacy={"secure_aggregation": False})
    np.testing.assert_array_equal(trained(consortium, plain, table), masked)


def test_what_the_hub_receives_holds_no_sites_statistics(tmp_path, monkeypatch):
    consortium, answers, answer = narma_consortium(tmp_path), [], Workspace.answer
    planted, table = 0.43218765, consortium.tables["b"]
    consortium.replace("b", table.with_columns(table["a"].scatter(500, planted)))

    def noting(workspace, query):
        result = answer(workspace, query)
        answers.extend(array.ravel().copy() for array in result.values())
        return result

    monkeypatch.setattr(Workspace, "answer", noting)
    trained(consortium, narma_job(), table)
    received = b"".join(reply for *_, reply in consortium.recording)
    assert b"4321876" not in received

    # No value is there as a float of either byte order, or as a fixed-point fraction, at any offset.
    values = np.concatenate([*answers, [planted]])
    values = values[(values % 2.0**-20 != 0) & (values > 1e-3)]
    assert len(values) > 10_000
    windows = np.concatenate([np.frombuffer(received, "<u8", len(received) // 8 - 1, at) for at in range(8)])
    for form in (values.view("<u8"), values.view(">u8"), (values % 1 * 2.0**64).astype(np.uint64)):
        assert not np.isin(form, windows).any()

    for name in consortium.names:
        uploads = np.concatenate(
            [upload.masked for site, upload in consortium.replies("uploaded") if site == name]
        )
        assert stats.chisquare(np.bincount(uploads, minlength=256)).pvalue > 1e-9


def test_the_same_answer_never_looks_the_same_twice(tmp_path):
    consortium = Consortium(tmp_path)
    for name in consortium.names:
        consortium.replace(name, make_table(0))
    consortium.sum_once()
    consortium.sum_once()
    sent = np.array([upload.masked for _, upload in consortium.replies("uploaded")])
    assert (sent[:, None] == sent).mean(axis=2)[~np.eye(6, dtype=bool)].max() < 0.02


@pytest.mark.parametrize("absences", [False, True])
@pytest.mark.parametrize("after_replying", [False, True])
def test_a_site_is_killed_at_every_point_of_a_run(tmp_path, absences, after_replying):
    """It restarts where the roster needs it, and otherwise stays away. The model is never a mixture."""
    table, job = narma_table(9), narma_job(reservoir={"size": 8}, federation={"timeout": 0.01})
    whole = narma_consortium(tmp_path / "whole", 4)
    expected = {"abcd": trained(whole, job, table)}
    expected["abc"] = trained(narma_consortium(tmp_path / "three"), job, table)
    kinds = [request.kind for name, request, _ in whole.recording if name == "d"]
    for point, kind in enumerate(kinds):
        consortium = narma_consortium(tmp_path / str(point), 4, absences=absences)

        def kill(name, request, consortium=consortium, point=point):
            if name == "d" and request.step == point + 1:
                if after_replying:
                    consortium.handle(name, m.pack(request))
                consortium.down.add(name)
                return None if absences else consortium.restart
            return None

        consortium.before = kill
        members = "abc" if absences and kind in ("open", "upload") else "abcd"
        np.testing.assert_array_equal(trained(consortium, job, table), expected[members])


def test_a_reservoir_is_sent_once_and_again_only_to_a_site_that_restarts(tmp_path):
    consortium = narma_consortium(tmp_path)
    consortium.before = lambda name, request: consortium.restart if (name, request.step) == ("b", 9) else None
    reservoir = {"size": 100, "input_scaling": 0.1, "spectral_radius": [0.6, 0.7, 0.8, 0.9]}
    job = narma_job(reservoir=reservoir, strategy={"name": "huber"}, validation={"refit": False})
    trained(consortium, job, narma_table(9))
    weights = (
        load_model(tmp_path / "out" / MODEL_FILE)
        .members[0]
        .features.reservoir.to_arrays()["values"]
        .tobytes()
    )
    uploads = [(name, request) for name, request, _ in consortium.recording if request.kind == "upload"]
    # The last sum scores the finished model's file, which holds its reservoir.
    sent = [
        name for name, request in uploads[:-3] if any(weights in piece.content for piece in request.query)
    ]
    assert len(uploads) > 3 * 12
    assert sorted(sent) == ["a", "b", "b", "c"]
