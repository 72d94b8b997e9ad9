"""Files that only grow. Each record has its length and checksum, so a crash can spoil only the last."""

import os
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from esnfed_core.errors import EsnfedError
from esnfed_core.wire import Wire
from esnfed_protocols import codec

_FRAME = struct.Struct("<QI")


def framed(record: Wire) -> bytes:
    content = codec.encode(record)
    return _FRAME.pack(len(content), zlib.crc32(content)) + content


def read_record(file: BinaryIO) -> bytes | None:
    """None at the end, or at a record that is not whole."""
    frame = file.read(_FRAME.size)
    if len(frame) < _FRAME.size:
        return None
    length, checksum = _FRAME.unpack(frame)
    if not 0 < length <= os.fstat(file.fileno()).st_size - file.tell():
        return None
    content = file.read(length)
    return content if zlib.crc32(content) == checksum else None


def append_records(path: Path, end: int, records: Iterable[Wire], *, durable: bool) -> int:
    """Write them all after the file's first `end` bytes, or none. Returns its new length."""
    try:
        with path.open("ab") as file:
            file.truncate(end)
            written = sum(file.write(framed(record)) for record in records)
            file.flush()
            if durable:
                os.fsync(file.fileno())
    except OSError as error:
        if path.is_file():
            os.truncate(path, end)
        raise EsnfedError(f"Cannot write {path}: {error.strerror}. Free some space and run again.") from None
    return end + written
