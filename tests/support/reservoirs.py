"""Random layers, and the model's equation as a plain loop to hold the kernel to."""

import numpy as np

from esnfed_core.reservoir import Layer

FUNCTIONS = {
    "tanh": np.tanh,
    "sigmoid": lambda drive: 1 / (1 + np.exp(-drive)),
    "relu": lambda drive: np.maximum(drive, 0),
    "sin": np.sin,
    "identity": lambda drive: drive,
}


def random_layer(rng, size, n_inputs, *, norm=0.9, density=0.3, leak=0.6, activation="tanh"):
    """With a norm below 1 it contracts, so rounding errors die away under every activation."""
    links = rng.normal(size=(size, size)) * (rng.random((size, size)) < density)
    links *= norm / max(np.linalg.norm(links, 2), 1e-9)
    feed = rng.uniform(-1, 1, (size, n_inputs)) / np.sqrt(max(n_inputs, 1))
    return Layer(links, feed, rng.uniform(-0.5, 0.5, size), leak, activation)


def plain_features(layers, inputs, state=None, bias=1.0):
    parts, below, start = [np.full((len(inputs), 1), bias), inputs], inputs, 0
    for layer in layers:
        size = len(layer.links)
        x = np.zeros(size) if state is None else state[start : start + size]
        names = np.broadcast_to(layer.activation, size)
        kinds = [(FUNCTIONS[name], names == name) for name in set(names)]
        states = np.empty((len(inputs), size))
        for t, row in enumerate(below):
            drive = layer.bias_weights * bias + layer.feed @ row + layer.links @ x
            for function, nodes in kinds:
                drive[nodes] = function(drive[nodes])
            states[t] = x = (1 - layer.leaking_rate) * x + layer.leaking_rate * drive
        parts.append(states)
        below, start = states, start + size
    return np.hstack(parts)


def random_panel(rng, lengths, n_inputs):
    offsets = np.cumsum([0, *lengths])
    return rng.normal(size=(offsets[-1], n_inputs)), offsets


def assert_close(actual, expected, tolerance=1e-12):
    assert np.shape(actual) == np.shape(expected)
    scale = max(1, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)
