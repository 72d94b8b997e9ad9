"""Echo state networks for one machine.

x[t] = (1 − a)·x[t−1] + a·f(W_in·[bias; u[t]] + W·x[t−1])      y[t] = [bias; u[t]; x[t]]·W_out
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.networks.base import Network
from esnfed_core.reservoir import Layer
from esnfed_core.reservoir.spectrum import rescaled, square
from esnfed_core.reservoir.weights import MAX_INPUTS, MAX_LAYERS, MAX_WEIGHTS

Activation: TypeAlias = ArrayLike | Callable[[Floats], Floats]


class EchoStateNetwork(Network):
    """`reservoir` is W, dense or SciPy sparse, before it is scaled to `spectral_radius` (None: not at all).

    W_in is `input_weights`, with the bias in column 0, or else uniform in ±input_scaling.
    `leaking_rate` and `activation` may have a value per node.
    """

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        reservoir: Any,
        spectral_radius: float | None = 0.9,
        input_scaling: float = 1.0,
        leaking_rate: ArrayLike = 1.0,
        activation: Activation = "tanh",
        ridge: float = 1e-6,
        washout: int = 100,
        bias: float = 1.0,
        seed: int | None = None,
        input_weights: ArrayLike | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        links = square("reservoir", reservoir)
        self.links = links if spectral_radius is None or not links.nnz else rescaled(links, spectral_radius)
        shape = links.shape[0], 1 + checks.whole("n_inputs", n_inputs, 1, MAX_INPUTS)
        checks.whole("nodes × inputs", shape[0] * n_inputs, 1, MAX_WEIGHTS)
        if input_weights is None:
            scale = checks.within("input_scaling", input_scaling, 0)
            input_weights = np.random.default_rng(seed).uniform(-1, 1, shape) * scale
        self.W_in = checks.shaped("input_weights", input_weights, shape).copy()
        self.W_in.flags.writeable = self.links.data.flags.writeable = False
        self.spectral_radius, self.input_scaling, self.seed = spectral_radius, input_scaling, seed
        self.leaking_rate, self.activation, self.bias = leaking_rate, activation, bias
        self.layer = Layer(self.links, self.W_in[:, 1:], self.W_in[:, 0], leaking_rate, activation)
        super().__init__([self.layer], n_outputs, ridge, washout, bias, dtype)

    @property
    def W(self) -> Floats:
        """A dense copy of `links`, the scaled recurrent weights."""
        dense: Floats = self.links.toarray()
        dense.flags.writeable = False
        return dense


class DeepEchoStateNetwork(Network):
    """Each layer's states are the next one's input, and the readout sees them all.

    A list or tuple gives a setting per layer. Anything else, such as an array of per-node values, is shared.
    """

    def __init__(
        self,
        n_inputs: int,
        n_outputs: int,
        reservoirs: Sequence[Any],
        spectral_radius: float | Sequence[float | None] | None = 0.9,
        leaking_rate: ArrayLike = 0.7,
        activation: Activation | Sequence[Activation] = "tanh",
        input_scaling: float | Sequence[float] = 1.0,
        ridge: float = 1e-6,
        washout: int = 100,
        bias: float = 1.0,
        seed: int | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        if not isinstance(reservoirs, list | tuple):
            raise EsnfedError("reservoirs must be a list with a square matrix for each layer.")
        count = checks.whole("The number of reservoirs", len(reservoirs), 1, MAX_LAYERS)
        self.spectral_radius, self.input_scaling, self.seed = spectral_radius, input_scaling, seed
        self.leaking_rate, self.activation, self.bias = leaking_rate, activation, bias
        names = "spectral_radius", "input_scaling", "leaking_rate", "activation"
        settings = {name: _per_layer(name, getattr(self, name), count) for name in names}
        self.layers: list[EchoStateNetwork] = []
        for depth, reservoir in enumerate(reservoirs):
            own = {name: values[depth] for name, values in settings.items()}
            width = self.layers[-1].n_reservoir if depth else n_inputs
            own_seed = None if seed is None else seed + depth
            self.layers.append(EchoStateNetwork(width, n_outputs, reservoir, bias=bias, seed=own_seed, **own))
        super().__init__([network.layer for network in self.layers], n_outputs, ridge, washout, bias, dtype)


def _per_layer(name: str, value: Any, count: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise EsnfedError(f"{name} lists {len(value)} values for {count} layers. Give one, or one per layer.")
    return value
