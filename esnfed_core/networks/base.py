"""What every echo state network does, however its layers were drawn."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.readout import solve_readout
from esnfed_core.reservoir import Layer, Reservoir, grams_of
from esnfed_core.reservoir.uncompiled import UncompiledReservoir

_UNCOMPILED_ROWS = 2048
_MAY_CHANGE = ("W_out", "ridge", "washout")


class Network:
    """y = z·W_out, where z = [bias; u; x]. `x0` is the state x to start from; None means zeros."""

    def __init__(
        self,
        layers: Sequence[Layer],
        n_outputs: int,
        ridge: float,
        washout: int,
        bias: float,
        dtype: DTypeLike,
    ) -> None:
        self.n_inputs: int = layers[0].feed.shape[1]
        self.n_outputs = checks.whole("n_outputs", n_outputs, 1)
        self.n_reservoir: int = sum(layer.links.shape[0] for layer in layers)
        self.readout_dim = 1 + self.n_inputs + self.n_reservoir
        self.ridge = checks.within("ridge", ridge, 0)
        self.washout = checks.whole("washout", washout, 0)
        self.W_out: Floats | None = None
        if dtype not in (np.float64, np.float32, float, "float64", "float32"):
            raise EsnfedError(f"dtype must be float64 or float32, but is {dtype!r}.")
        self.dtype = np.dtype(dtype).type
        self.is_compiled = not any(callable(layer.activation) for layer in layers)
        self._reservoir = (
            Reservoir.from_layers(layers, bias) if self.is_compiled else UncompiledReservoir(layers, bias)
        )

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self) and name not in _MAY_CHANGE:
            raise EsnfedError(f"{name} is built into the weights, so it cannot change. Make a new network.")
        super().__setattr__(name, value)

    def harvest(self, u: ArrayLike, x0: ArrayLike | None = None) -> NDArray[Any]:
        """Z, with a row per step. The last n_reservoir values of a row are the x0 that carries on from it."""
        reservoir = self._reservoir
        if not isinstance(reservoir, Reservoir):
            return np.concatenate(list(self._blocks(reservoir, u, x0)), dtype=self.dtype)
        inputs = self._inputs(u)
        features = reservoir.advance(inputs, self._state(x0))
        if features is None:
            return reservoir.harvest(inputs, None, self._state(x0), self.dtype)[0]
        return features if self.dtype is np.float64 else features.astype(self.dtype)

    def local_statistics(self, u: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
        """A = ZᵀZ and B = ZᵀY over the steps after the washout. Z is never stored."""
        inputs = self._inputs(u)
        targets = checks.table("y", y, self.n_outputs, len(inputs))
        if checks.whole("washout", self.washout, 0) >= len(inputs):
            raise EsnfedError(
                f"washout={self.washout} leaves none of the {len(inputs)} steps to train on. "
                "Lower it, or give a longer series."
            )
        groups = np.zeros(len(inputs), np.int64)
        groups[: self.washout] = -1
        if isinstance(self._reservoir, Reservoir):
            gram = self._reservoir.grams(inputs, None, targets, groups, 1)[0]
        else:
            gram = np.zeros((self.readout_dim + self.n_outputs,) * 2)
            for at, block in enumerate(self._blocks(self._reservoir, inputs, None)):
                rows = slice(at * _UNCOMPILED_ROWS, (at + 1) * _UNCOMPILED_ROWS)
                gram += grams_of(block, targets[rows], groups[rows], 1)[0]
        width = self.readout_dim
        return gram[:width, :width], gram[:width, width:]

    def fit(self, u: ArrayLike, y: ArrayLike) -> Self:
        return self.set_readout(solve_readout(*self.local_statistics(u, y), self.ridge))

    def set_readout(self, W_out: ArrayLike) -> Self:
        self.W_out = checks.table("W_out", W_out, self.n_outputs, self.readout_dim).copy()
        return self

    def predict(self, u: ArrayLike, x0: ArrayLike | None = None) -> Floats:
        return self.run(u, x0)[0]

    def run(self, u: ArrayLike, x0: ArrayLike | None = None) -> tuple[Floats, Floats]:
        """The predictions, and the state to pass as x0 when the series goes on."""
        if self.W_out is None:
            raise EsnfedError("This network has no readout yet. Call fit or set_readout first.")
        if isinstance(self._reservoir, Reservoir):
            outputs, ends = self._reservoir.read_out(self._inputs(u), None, self.W_out, self._state(x0))
            return outputs, ends[0]
        parts = []
        for block in self._blocks(self._reservoir, u, x0):
            parts.append(block @ self.W_out)
        return np.concatenate(parts), block[-1, -self.n_reservoir :].copy()

    def generate(self, u: ArrayLike, steps: int, x0: ArrayLike | None = None) -> Floats:
        """Reads u, then feeds each output back as an input. Row 0 is the prediction at u's last step."""
        if self.n_inputs != self.n_outputs:
            raise EsnfedError(
                f"generate feeds outputs back as inputs, so n_outputs ({self.n_outputs}) must equal "
                f"n_inputs ({self.n_inputs})."
            )
        inputs = self._inputs(u)
        predictions, state = self.run(inputs, x0)
        if isinstance(self._reservoir, Reservoir) and self.W_out is not None:
            z = np.concatenate([[self._reservoir.bias], inputs[-1], state])
            return self._reservoir.generate(z, self.W_out, steps)
        outputs = [predictions[-1:]]
        for _ in range(checks.whole("steps", steps, 1) - 1):
            output, state = self.run(outputs[-1], state)
            outputs.append(output)
        return np.concatenate(outputs)

    def to_reservoir(self) -> Reservoir:
        """The fixed weights. Save them to name the file in a job's [reservoir] table."""
        if not isinstance(self._reservoir, Reservoir):
            raise EsnfedError("A callable activation cannot be saved or sent to sites. Use a named one.")
        return self._reservoir

    def _inputs(self, u: ArrayLike) -> Floats:
        """The reservoir checks that the values are finite, at no cost to a single step."""
        inputs = checks.numbers("u", u)
        fits = inputs.ndim == 2 and inputs.shape[1] == self.n_inputs and len(inputs)
        return inputs if fits else checks.table("u", inputs, self.n_inputs)

    def _state(self, x0: ArrayLike | None) -> Floats:
        """A fresh copy, as one row."""
        if x0 is None:
            return np.zeros((1, self.n_reservoir))
        state, shape = checks.numbers("x0", x0), (self.n_reservoir,)
        return (state if state.shape == shape else checks.shaped("x0", x0, shape))[None].copy()

    def _blocks(self, reservoir: UncompiledReservoir, u: ArrayLike, x0: ArrayLike | None) -> Iterator[Floats]:
        inputs = checks.table("u", u, self.n_inputs)
        state = checks.finite("x0", self._state(x0)[0])
        for start in range(0, len(inputs), _UNCOMPILED_ROWS):
            block = reservoir.harvest(inputs[start : start + _UNCOMPILED_ROWS], state)
            state = block[-1, -self.n_reservoir :]
            yield block
