import esnfed
import numpy as np
import pytest

from esnfed_core import (
    EchoStateNetwork,
    EsnfedError,
    classification,
    metrics,
    ridge_statistics,
    solve_readout,
    topologies,
)
from esnfed_core.streaming import RLSReadout, StreamingRidge
from support.reservoirs import assert_close

RNG = np.random.default_rng(0)
Z, Y = RNG.normal(size=(200, 21)), RNG.normal(size=(200, 3))
LINKS = topologies.random_reservoir(30, 0.2, rng=0).toarray()
ESN = EchoStateNetwork(2, 1, LINKS, seed=0, ridge=0.01)
LABELS = np.arange(60) % 3
SEQUENCES = [RNG.normal(label, 0.3, (RNG.integers(4, 40), 2)) for label in LABELS]


def least_squares(features, targets, ridge):
    size = features.shape[1]
    padded = np.vstack([targets, np.zeros((size, targets.shape[1]))])
    return np.linalg.lstsq(np.vstack([features, np.sqrt(ridge) * np.eye(size)]), padded)[0]


def test_ridge_is_least_squares_even_when_singular():
    assert_close(solve_readout(*ridge_statistics(Z, Y), 2.0), least_squares(Z, Y, 2.0))
    assert solve_readout(*ridge_statistics(Z, Y[:, 0]), 2.0).shape == (21,)
    blind = np.column_stack([Z, np.zeros(200)])
    assert_close(solve_readout(*ridge_statistics(blind, Y), 0), least_squares(blind, Y, 0))


def test_merged_streams_give_the_batch_answer():
    first = StreamingRidge(21, 3, 0.5).update(Z[:1], Y[:1]).update(Z[1:80], Y[1:80])
    merged = first.merge(StreamingRidge(21, 3).update(Z[80:], Y[80:]))
    assert merged.n_seen == 200
    assert_close(merged.readout(), least_squares(Z, Y, 0.5))


@pytest.mark.parametrize("forgetting", [1.0, 0.97])
def test_rls_solves_the_weighted_problem(forgetting):
    rls = RLSReadout(21, 3, 0.5, forgetting).update(Z[0], Y[0]).update_batch(Z[1:], Y[1:])
    roots = np.sqrt(forgetting ** np.arange(200)[::-1, None])
    assert rls.n_seen == 200
    assert_close(rls.readout(), least_squares(Z * roots, Y * roots, 0.5 * forgetting**200))
    assert_close(rls.W, esnfed.streaming.RLSReadout(21, 3, 0.5, forgetting).update_batch(Z, Y).W, 1e-9)


def test_rls_survives_a_feature_that_stays_silent():
    features = np.column_stack([RNG.normal(size=5000), np.zeros(5000)])
    assert_close(RLSReadout(2, 1, forgetting=0.5).update_batch(features, 3 * features[:, 0]).W, [[3], [0]])


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_a_bad_row_is_refused_and_leaves_no_trace(value):
    rls, stream = RLSReadout(21, 3).update_batch(Z, Y), StreamingRidge(21, 3).update(Z, Y)
    spoiled = Y.copy()
    spoiled[-1, -1] = value
    for update, arguments in (
        (rls.update, (Z[-1], spoiled[-1])),
        (rls.update_batch, (Z, spoiled)),
        (stream.update, (Z, spoiled)),
    ):
        with pytest.raises(EsnfedError, match="holds"):
            update(*arguments)
    for readout in (rls, stream):
        assert readout.n_seen == 200
        assert_close(readout.readout(), least_squares(Z, Y, 1e-6))


@pytest.mark.parametrize("activation", ["tanh", np.tanh])
@pytest.mark.parametrize("washout", [0, 3])
def test_pooled_features_are_esnfeds(activation, washout):
    ours = EchoStateNetwork(2, 1, LINKS, seed=0, activation=activation)
    theirs = esnfed.EchoStateNetwork(2, 1, LINKS, seed=0, use_numba=False)
    last, mean = (
        esnfed.classification.reservoir_features(theirs, SEQUENCES, pool, washout)
        for pool in ("last", "mean")
    )
    for pool, expected in {"last": last, "mean": mean, "both": np.hstack([last, mean[:, 1:]])}.items():
        assert_close(classification.reservoir_features(ours, SEQUENCES, pool, washout), expected)


def test_a_classifier_separates_clear_classes_with_confidence():
    weights = classification.train_classifier(ESN, SEQUENCES[:45], LABELS[:45], 3)
    assert (
        classification.accuracy(LABELS[45:], classification.predict_labels(ESN, SEQUENCES[45:], weights)) == 1
    )
    probabilities = classification.predict_proba(ESN, SEQUENCES[45:], weights)
    assert_close(probabilities.sum(axis=1), np.ones(15))
    assert probabilities.min() >= 0
    assert probabilities.max(axis=1).mean() > 0.85


def test_probabilities_follow_the_base_rate_where_there_is_no_signal():
    sequences, labels = RNG.normal(size=(4000, 3, 2)), RNG.random(4000) < 0.2
    weights = classification.train_classifier(ESN, sequences, labels, 2)
    assert classification.predict_proba(ESN, sequences, weights)[:, 1].mean() == pytest.approx(
        labels.mean(), abs=0.005
    )


def test_metrics_do_not_broadcast():
    truth, shifted = [1, 2, 3], [[2], [3], [4]]
    assert metrics.r2_score(truth, shifted) == pytest.approx(-0.5)
    assert metrics.nrmse(truth, shifted) == pytest.approx(1.5**0.5)
    assert (metrics.mse(truth, [1, 2, 9]), metrics.mae(truth, [1, 2, 9])) == (12, 2)
    assert metrics.rmse(truth, [[1], [2], [3]]) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.mse([1, 2], [1]), "y_pred"),
        (lambda: metrics.mse(Y, Y[:, 0]), "y_pred"),
        (lambda: metrics.mae([], []), "empty"),
        (lambda: metrics.rmse([1], [np.nan]), "NaN"),
        (lambda: metrics.nrmse([0.1] * 3, [1, 2, 3]), "constant"),
        (lambda: solve_readout(Z[:21], Y[:21], 1), "symmetric"),
        (lambda: solve_readout(np.eye(2), np.ones(2), -1), "ridge"),
        (lambda: RLSReadout(2, 1, forgetting=0), "forgetting"),
        (lambda: RLSReadout(21, 3).update(Z, Y), "update_batch"),
        (lambda: StreamingRidge(2, 1).merge(StreamingRidge(3, 1)), "merge"),
        (lambda: classification.one_hot([0, -1], 2), "-1"),
        (lambda: classification.train_classifier(ESN, SEQUENCES, LABELS[1:], 3), "59 labels for 60"),
        (lambda: classification.reservoir_features(ESN, []), "empty"),
        (lambda: classification.reservoir_features(ESN, [Z[:5, :2], Z[:2, :5]]), "Sequence 1.*Transpose"),
        (
            lambda: classification.reservoir_features(ESN, [Z[:5, :2], Z[:2, :2]], "mean", 2),
            "Sequence 1 has 2",
        ),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(EsnfedError, match=message):
        call()
