"""The step in NumPy, for activations that are Python callables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.reservoir.reservoir import Reservoir
from esnfed_core.reservoir.weights import ACTIVATIONS, Layer

_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "tanh": np.tanh,
    "sigmoid": lambda drive: 0.5 + 0.5 * np.tanh(drive / 2),
    "relu": lambda drive: np.maximum(drive, 0),
    "sin": np.sin,
    "identity": lambda drive: drive,
}


class UncompiledReservoir:
    """Runs one series at a time. Callers check the inputs and the state."""

    def __init__(self, layers: Sequence[Layer], bias: float) -> None:
        named = [
            layer._replace(activation="identity") if callable(layer.activation) else layer for layer in layers
        ]
        reservoir = Reservoir.from_layers(named, bias)
        arrays = reservoir.to_arrays()
        shape = reservoir.size, reservoir.n_features
        weights = sparse.csr_array((arrays["values"], arrays["columns"], arrays["row_starts"]), shape)
        self._bias, self._layers, stop = bias, [], 0
        for layer, size in zip(layers, arrays["layer_sizes"], strict=True):
            nodes = slice(stop, stop := stop + size)
            function = (
                layer.activation if callable(layer.activation) else _by_node(arrays["activations"][nodes])
            )
            self._layers.append((nodes, weights[nodes], arrays["leaks"][nodes], function))

    def harvest(self, inputs: Floats, state: Floats) -> Floats:
        z = np.concatenate([[self._bias], inputs[0], state])
        u, x = z[1 : -len(state)], z[-len(state) :]
        features = np.empty((len(inputs), len(z)))
        with np.errstate(over="ignore", invalid="ignore"):
            for t, row in enumerate(inputs):
                u[:] = row
                for nodes, weights, leaks, function in self._layers:
                    fresh = function(weights @ z)
                    if np.shape(fresh) != leaks.shape:
                        raise EsnfedError(
                            f"activation must give a value per node, but gave shape {np.shape(fresh)}."
                        )
                    x[nodes] = (1 - leaks) * x[nodes] + leaks * fresh
                features[t] = z
        if not np.isfinite(x).all():
            raise EsnfedError(
                "The states blew up to infinity or NaN. Check the activation, or lower spectral_radius."
            )
        return features


def _by_node(codes: Any) -> Callable[[Floats], Any]:
    return lambda drive: np.choose(codes, [_FUNCTIONS[name](drive) for name in ACTIVATIONS])
