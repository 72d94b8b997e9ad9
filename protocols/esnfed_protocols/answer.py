"""A query on its way to a site, and its answer as the one flat vector that travels back."""

import math
from collections.abc import Mapping

import numpy as np
from pydantic import TypeAdapter

from esnfed_core.arrays import Floats
from esnfed_core.errors import Refusal
from esnfed_core.precision import Precision
from esnfed_core.scores.metric import Shapes
from esnfed_core.statistics.base import Query
from esnfed_core.statistics.noisy.base import NoisyStatistic
from esnfed_protocols import codec
from esnfed_protocols.privacy import mechanism
from esnfed_protocols.queries import AnyQuery
from esnfed_protocols.secure_sum.packing import Packing

_QUERY: TypeAdapter[Query] = TypeAdapter(AnyQuery)
_MAX_ANSWER_BYTES = codec.MAX_MESSAGE_BYTES - codec.MAX_OUTLINE_BYTES


def decode_query(content: bytearray) -> Query:
    return codec.decode(content, _QUERY)


def count_values(query: Query, shapes: Shapes) -> int:
    """The answer's length. Both ends call this before any work, to refuse one that could not be sent."""
    n_values = sum(math.prod(shape) for shape in shapes.values())
    _check_size(query, 8 * n_values)
    return n_values


def packing_of(query: Query, shapes: Shapes, n_sites: int, *, widened: bool = False) -> Packing:
    def precision(name: str) -> Precision:
        if isinstance(query, NoisyStatistic):
            return mechanism.PRECISION
        return query.precision(name).widened() if widened else query.precision(name)

    packing = Packing([(math.prod(shape), precision(name)) for name, shape in shapes.items()], n_sites)
    _check_size(query, packing.n_bytes)
    return packing


def _check_size(query: Query, n_bytes: int) -> None:
    if n_bytes > _MAX_ANSWER_BYTES:
        raise Refusal(
            f"An answer to the {query.kind} query would take {n_bytes >> 20:,} MB, and the limit is "
            f"{_MAX_ANSWER_BYTES >> 20:,} MB. Lower reservoir.size or validation.folds."
        )


def flatten(answer: Mapping[str, Floats], shapes: Shapes) -> Floats:
    if {name: np.shape(array) for name, array in answer.items()} != shapes:
        raise ValueError(f"the answer does not have its query's shapes, {shapes}")
    arrays = [np.asarray(answer[name], np.float64).reshape(-1) for name in shapes]
    values = arrays[0] if len(arrays) == 1 else np.concatenate([np.empty(0), *arrays])
    if not np.isfinite(values).all():
        raise Refusal("its answer holds NaN or infinity. Look for extreme values with `esnfed check` there")
    return values


def unflatten(values: Floats, shapes: Shapes) -> dict[str, Floats]:
    answer, start = {}, 0
    for name, shape in shapes.items():
        answer[name] = values[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return answer
