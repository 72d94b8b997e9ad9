"""Versioned safetensors files: named arrays, and a JSON header that says what they are."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from esnfed_core.arrays import Arrays
from esnfed_core.errors import EsnfedError
from esnfed_core.files import reading, write_atomically

_HEADER_LENGTH_BYTES = 8
_DTYPES = {"F64": "<f8", "I64": "<i8", "U8": "u1"}  # all that a state holds

T = TypeVar("T")


def pack(kind: str, version: int, header: Mapping[str, Any], arrays: Arrays) -> bytes:
    return safetensors.numpy.save(*_described(kind, version, header, arrays))


def save_privately(path: Path, kind: str, version: int, header: Mapping[str, Any], arrays: Arrays) -> None:
    """What `pack` gives, with no copy in memory."""
    arrays, metadata = _described(kind, version, header, arrays)
    try:
        write_atomically(
            {path: lambda draft: safetensors.numpy.save_file(arrays, draft, metadata)}, private=True
        )
    except SafetensorError as error:
        raise EsnfedError(f"Cannot write {path}: {error}. Check the disk's free space.") from None


def _described(
    kind: str, version: int, header: Mapping[str, Any], arrays: Arrays
) -> tuple[Arrays, dict[str, str]]:
    arrays = {name: np.array(array, order="C", copy=None) for name, array in arrays.items()}
    about = {"format": kind, "version": version, "header": header, "sha256": _checksum(header, arrays)}
    # One metadata key, because safetensors writes several in an order that varies between processes.
    return arrays, {"esnfed": json.dumps(about, allow_nan=False)}


def unpack(content: bytes, kind: str, version: int, origin: str) -> tuple[dict[str, Any], Arrays]:
    def read() -> tuple[Mapping[str, str], Arrays]:
        arrays = safetensors.numpy.load(content)
        # safetensors gives metadata for paths only; its header is a length and then JSON.
        length = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
        table = json.loads(content[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + length])
        return table["__metadata__"], arrays

    return _checked(read, kind, version, origin)


def load(path: Path, kind: str, version: int) -> tuple[dict[str, Any], Arrays]:
    def read() -> tuple[Mapping[str, str], Arrays]:
        # Python's own open says why a file cannot be read, which safetensors' does not.
        with reading(path), path.open("rb") as file, safe_open(path, "numpy") as table:
            file.seek(_HEADER_LENGTH_BYTES + int.from_bytes(file.read(_HEADER_LENGTH_BYTES), "little"))
            # The arrays follow with no gaps. NumPy reads gigabytes four times as fast as `get_tensor`.
            arrays = {}
            for name in table.offset_keys():
                entry = table.get_slice(name)
                shape, dtype = entry.get_shape(), _DTYPES[entry.get_dtype()]
                arrays[name] = np.fromfile(file, dtype, math.prod(shape)).reshape(shape)
            return table.metadata(), arrays

    return _checked(read, kind, version, str(path))


def _checked(
    read: Callable[[], tuple[Mapping[str, str], Arrays]], kind: str, version: int, origin: str
) -> tuple[dict[str, Any], Arrays]:
    damaged = EsnfedError(f"{origin} is cut short, damaged, or no esnfed {kind} file. Copy or make it again.")
    try:
        metadata, arrays = read()
        about = json.loads(metadata["esnfed"])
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
