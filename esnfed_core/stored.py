"""Versioned safetensors files: named arrays, and a JSON header that says what they are."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from esnfed_core.arrays import Arrays
from esnfed_core.errors import EsnfedError

_HEADER_LENGTH_BYTES = 8

T = TypeVar("T")


def pack(kind: str, version: int, header: Mapping[str, Any], arrays: Arrays) -> bytes:
    arrays = {name: np.array(array, order="C", copy=None) for name, array in arrays.items()}
    about = {"format": kind, "version": version, "header": header, "sha256": _checksum(header, arrays)}
    # One metadata key, because safetensors writes several in an order that varies between processes.
    return safetensors.numpy.save(arrays, {"esnfed": json.dumps(about, allow_nan=False)})


def unpack(content: bytes, kind: str, version: int, origin: str) -> tuple[dict[str, Any], Arrays]:
    damaged = EsnfedError(f"{origin} is cut short, damaged, or no esnfed {kind} file. Copy or make it again.")
    try:
        arrays = safetensors.numpy.load(content)
        # safetensors gives metadata for paths only; its header is a length and then JSON.
        length = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
        table = json.loads(content[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + length])
        about = json.loads(table["__metadata__"]["esnfed"])
        is_newer = about["format"] == kind and about["version"] > version
        is_whole = about["format"] == kind and about["sha256"] == _checksum(about["header"], arrays)
    except (SafetensorError, ValueError, KeyError, TypeError, RecursionError):
        raise damaged from None
    if is_newer:
        raise EsnfedError(
            f"{origin} is in {kind} format {about['version']}. Upgrade esnfed-flower to open it."
        )
    if not is_whole:
        raise damaged
    return about["header"], arrays


def nested(prefix: str, arrays: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def within(prefix: str, arrays: Arrays) -> Arrays:
    """The reverse of `nested`."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def digest(arrays: Arrays) -> str:
    hasher = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hasher.update(repr((name, array.dtype.str, array.shape)).encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def _checksum(header: Mapping[str, Any], arrays: Arrays) -> str:
    return hashlib.sha256((json.dumps(header, sort_keys=True) + digest(arrays)).encode()).hexdigest()
