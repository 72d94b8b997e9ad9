"""Reservoirs designed in ReservoirPy, with their dynamics unchanged."""

from typing import Any

import numpy as np
from scipy import sparse

from esnfed_core import checks
from esnfed_core.arrays import Floats
from esnfed_core.errors import EsnfedError
from esnfed_core.networks import EchoStateNetwork
from esnfed_core.reservoir.weights import ACTIVATIONS


def reservoir_matrix(reservoir: Any, n_inputs: int | None = None) -> Floats:
    """W, dense. `n_inputs` is needed only by a node that does not yet know its own; it defaults to 1."""
    return _dense(_initialised(reservoir, n_inputs).W)


def input_matrix(reservoir: Any, n_inputs: int | None = None) -> Floats:
    """W_in, dense, with the node's bias in column 0."""
    node = _initialised(reservoir, n_inputs)
    return np.column_stack([np.broadcast_to(_dense(node.bias).ravel(), node.units), _dense(node.Win)])


def to_esn(
    reservoir: Any,
    *,
    n_inputs: int | None = None,
    n_outputs: int = 1,
    use_input_weights: bool = True,
    spectral_radius: float | None = None,
    **esn_kwargs: Any,
) -> EchoStateNetwork:
    """A network whose states are those of the node after a reset. Other arguments override the node's."""
    node = _initialised(reservoir, n_inputs)
    settings = {
        "leaking_rate": node.lr,
        "activation": _activation(node.activation),
        "input_weights": input_matrix(node) if use_input_weights else None,
    }
    return EchoStateNetwork(node.input_dim, n_outputs, node.W, spectral_radius, **settings | esn_kwargs)


def _initialised(reservoir: Any, n_inputs: int | None) -> Any:
    kind = type(reservoir)
    # Its other nodes, and subclasses, have other equations.
    if (kind.__module__.partition(".")[0], kind.__name__) != ("reservoirpy", "Reservoir"):
        raise EsnfedError(
            f"Only a reservoirpy.nodes.Reservoir can be imported, but this is a {kind.__name__}."
        )
    known = reservoir.input_dim
    if known is not None and n_inputs not in (None, known):
        raise EsnfedError(f"This reservoir takes {known} inputs, but n_inputs is {n_inputs}. Leave it out.")
    if not reservoir.initialized:
        reservoir.initialize(
            np.zeros((1, known or checks.whole("n_inputs", 1 if n_inputs is None else n_inputs, 1)))
        )
    return reservoir


def _activation(function: Any) -> Any:
    """The name of a function that the compiled path has too; any other stays a callable."""
    from reservoirpy import activationsfunc

    for name in ACTIVATIONS:
        if function in (getattr(activationsfunc, name, None), getattr(np, name, None)):
            return name
    return function


def _dense(weights: Any) -> Floats:
    return np.array(weights.toarray() if sparse.issparse(weights) else weights, np.float64)
