"""A reservoir's weights as plain arrays: how they are put together, stored and checked."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from esnfed_core import checks
from esnfed_core.arrays import Arrays, Floats
from esnfed_core.errors import EsnfedError

VERSION = 1
ACTIVATIONS = ("tanh", "sigmoid", "relu", "sin", "identity")
# The kernel numbers the features, bias + inputs + nodes, in 16 bits.
MAX_NODES = 50_000
MAX_INPUTS = 15_000
MAX_LAYERS = 32
MAX_WEIGHTS = 50_000_000

# One sparse matrix in CSR form (row_starts, columns, values) has a row per node and a column per feature.
_TYPES: dict[str, type[np.generic]] = {
    "version": np.int64,
    "n_inputs": np.int64,
    "bias": np.float64,
    "layer_sizes": np.int64,
    "row_starts": np.int64,
    "columns": np.int32,
    "values": np.float64,
    "leaks": np.float64,
    "activations": np.uint8,
}


class Layer(NamedTuple):
    """x ← (1 − a)·x + a·f(bias_weights·bias + feed·v + links·x), where v is the input or the layer below."""

    links: Any  # (nodes, nodes), dense or SciPy sparse
    feed: Any  # (nodes, width of v), dense or SciPy sparse
    bias_weights: Floats
    leaking_rate: ArrayLike = 1.0  # one, or one per node
    activation: Any = "tanh"  # one name, or one per node


def assemble(layers: Sequence[Layer], bias: float) -> Arrays:
    from scipy import sparse

    checks.whole("The number of layers", len(layers), 1, MAX_LAYERS)
    n_inputs = layers[0].feed.shape[-1]
    sizes = [layer.links.shape[0] for layer in layers]
    edges = np.cumsum([1, n_inputs, *sizes])
    bands, leaks, codes = [], [], []
    for depth, (layer, size) in enumerate(zip(layers, sizes, strict=True)):
        below, own, above = edges[depth : depth + 3].tolist()
        if layer.links.shape != (size, size) or layer.feed.shape != (size, own - below):
            raise EsnfedError(
                f"Layer {depth} needs links of shape {(size, size)} and a feed of shape "
                f"{(size, own - below)}, but has {layer.links.shape} and {layer.feed.shape}."
            )
        bias_column = checks.shaped("bias_weights", layer.bias_weights, (size,))[:, None]
        parts = [bias_column, (size, below - 1), layer.feed, layer.links, (size, int(edges[-1]) - above)]
        bands.append(sparse.hstack([sparse.csr_array(part, dtype=float) for part in parts], format="csr"))
        leaks.append(_per_node("leaking_rate", checks.finite("leaking_rate", layer.leaking_rate), size))
        names, nodes = np.unique(_per_node("activation", layer.activation, size), return_inverse=True)
        known = [checks.one_of("activation", name, ACTIVATIONS) for name in names.tolist()]
        codes.append(np.array([ACTIVATIONS.index(name) for name in known], np.uint8)[nodes])
    matrix = sparse.vstack(bands, format="csr")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return {
        "version": np.array([VERSION]),
        "n_inputs": np.array([n_inputs]),
        "bias": checks.shaped("bias", bias, ()).reshape(1),
        "layer_sizes": np.array(sizes),
        "row_starts": matrix.indptr,
        "columns": matrix.indices,
        "values": matrix.data,
        "leaks": np.concatenate(leaks),
        "activations": np.concatenate(codes),
    }


def validated(arrays: Mapping[str, NDArray[Any]]) -> Arrays:
    """Private, read-only copies. The kernel checks no bounds, so every index is checked here."""
    version = _vector(arrays, "version", 1)[0]
    if version != VERSION:
        raise EsnfedError(f"This reservoir is in format {version}, not {VERSION}. Upgrade esnfed-flower.")
    _require(arrays.keys() <= _TYPES.keys(), "it holds arrays that a reservoir does not have")
    n_inputs = checks.whole("n_inputs", _vector(arrays, "n_inputs", 1).item(), 0, MAX_INPUTS)
    sizes = _vector(arrays, "layer_sizes").tolist()
    checks.whole("The number of layers", len(sizes), 1, MAX_LAYERS)
    _require(min(sizes) > 0, "a layer has no nodes")
    size = checks.whole("The number of nodes", sum(sizes), 1, MAX_NODES)
    starts = _vector(arrays, "row_starts", size + 1)
    _require(starts[0] == 0 and (starts[:-1] <= starts[1:]).all(), "row_starts must rise from 0")
    n_weights = checks.whole("The number of weights", starts[-1].item(), 0, MAX_WEIGHTS)
    _require(_below(_vector(arrays, "columns", n_weights), 1 + n_inputs + size), "a column is out of range")
    places = np.repeat(np.arange(size) << 16, np.diff(starts).astype(np.int64)) | arrays["columns"].astype(
        np.int64
    )
    _require((places[:-1] < places[1:]).all(), "each node's columns must rise")
    _require(_below(_vector(arrays, "activations", size), len(ACTIVATIONS)), "an activation is unknown")
    for name, length in (("bias", 1), ("values", n_weights), ("leaks", size)):
        checks.finite(f"The reservoir's {name}", _vector(arrays, name, length))
    for leak in (arrays["leaks"].min(), arrays["leaks"].max()):
        checks.positive("leaking_rate", leak.item(), 1)
    copies: Arrays = {name: np.array(arrays[name], kind) for name, kind in _TYPES.items()}
    for copy in copies.values():
        copy.flags.writeable = False
    return copies


def _per_node(name: str, values: ArrayLike, size: int) -> NDArray[Any]:
    array = np.asarray(values)
    if array.shape not in ((), (size,)):
        raise EsnfedError(f"{name} needs one value, or one for each of {size} nodes, but has {array.shape}.")
    return np.broadcast_to(array, size)


def _vector(arrays: Mapping[str, NDArray[Any]], name: str, length: int | None = None) -> NDArray[Any]:
    kinds = "f" if _TYPES[name] is np.float64 else "iu"
    _require(isinstance(arrays.get(name), np.ndarray), f"{name} is missing")
    array = arrays[name]
    _require(array.ndim == 1 and array.dtype.kind in kinds, f"{name} has the wrong shape or type")
    _require(
        len(array) <= MAX_NODES if length is None else len(array) == length, f"{name} has the wrong length"
    )
    return array


def _below(indices: NDArray[Any], limit: int) -> bool:
    return bool(indices.min(initial=0) >= 0 and indices.max(initial=0) < limit)


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise EsnfedError(f"These arrays are not a reservoir: {problem}. Save or send the reservoir again.")
