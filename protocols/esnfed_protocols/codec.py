"""Validated models to bytes and back: a msgpack outline, then each array's raw buffer.

    outline length (4 bytes) | outline | padding | buffer | padding | buffer ...

In the outline an array is only its type and shape. Buffers follow in the same order, so decoding makes
views of bytes that have already arrived, and no declared size can cause an allocation.
"""

import hashlib
import math
from typing import Any, TypeVar

import msgpack
import numpy as np
from pydantic import BaseModel, TypeAdapter

from esnfed_core.errors import Refusal
from esnfed_core.wire import SENDING

# Twenty exact Gram triangles of a 4,000-node reservoir.
MAX_MESSAGE_BYTES = 3 << 29
MAX_OUTLINE_BYTES = 1 << 20
_ALIGNMENT = 16
_ARRAY = 1
_DTYPES = frozenset(("<f8", "<f4", "<f2", "<i8", "<i4", "<i2", "|i1", "<u8", "<u4", "<u2", "|u1", "|b1"))

Decoded = TypeVar("Decoded")
Buffer = bytes | bytearray | memoryview


class Malformed(Refusal):
    """Bytes that are not what they should be. The text never quotes them."""


def encode(model: BaseModel) -> bytes:
    return b"".join(encoded_parts(model))


def encoded_parts(model: BaseModel) -> list[Buffer]:
    buffers: list[memoryview] = []

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.str not in _DTYPES:
            raise TypeError(f"cannot encode a {type(value).__name__}")
        buffers.append(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return msgpack.ExtType(_ARRAY, msgpack.packb((value.dtype.str, value.shape)))

    outline = msgpack.packb(model.model_dump(context=SENDING), default=set_aside)
    parts: list[Buffer] = [len(outline).to_bytes(4, "little"), outline]
    size = 4 + len(outline)
    for buffer in buffers:
        padding = -size % _ALIGNMENT
        parts += (bytes(padding), buffer)
        size += padding + len(buffer)
    _check_size(len(outline), size)
    return parts


def decode(content: Buffer, schema: TypeAdapter[Decoded]) -> Decoded:
    """Arrays in the result are views of `content`, and can be written to only if it can."""
    view = memoryview(content)
    outline_bytes = int.from_bytes(view[:4], "little")
    _check_size(outline_bytes, len(view))
    position = 4 + outline_bytes

    def next_array(code: int, description: bytes) -> Any:
        nonlocal position
        dtype, shape = msgpack.unpackb(description, max_array_len=8)
        if code != _ARRAY or dtype not in _DTYPES or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError("not an array")
        array = np.frombuffer(view, dtype, math.prod(shape), position + -position % _ALIGNMENT)
        position += -position % _ALIGNMENT + array.nbytes
        return array.reshape(shape)

    try:
        fields = msgpack.unpackb(view[4:position], ext_hook=next_array)
        if position != len(view):
            raise ValueError("wrong length")
        return schema.validate_python(fields)
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException) as error:
        raise Malformed("the message is malformed") from error


def digest(*parts: Buffer) -> bytes:
    """SHA-256 of the parts, each with its length, so that no two lists of parts share a hash."""
    state = hashlib.sha256()
    for part in parts:
        state.update(memoryview(part).nbytes.to_bytes(8, "little"))
        state.update(part)
    return state.digest()


def _check_size(outline_bytes: int, all_bytes: int) -> None:
    if outline_bytes > MAX_OUTLINE_BYTES or all_bytes > MAX_MESSAGE_BYTES:
        raise Malformed(
            f"the message is malformed or too large: the limit is {MAX_MESSAGE_BYTES >> 20:,} MB of arrays "
            f"and {MAX_OUTLINE_BYTES >> 20} MB of anything else"
        )
