"""What kind of file a path holds, and what an archive holds."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from esnfed_core.errors import EsnfedError

MAX_UNPACKED_BYTES = 4 << 30
# Tables shrink by 5 to 50 times. A small one may shrink by any amount.
MAX_SHRINKAGE, _SMALL_BYTES = 250, 64 << 20

_BLOCK_BYTES = 1 << 22
_WORKBOOK_PARTS = {"[Content_Types].xml", "xl/workbook.xml", "content.xml"}
_DAMAGED = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError)
_FOREIGN = {
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0": (
        "a Stata file",
        "Export it as CSV, with `export delimited`",
    ),
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": ("a SAS file", "Export it as CSV, with PROC EXPORT"),
    rb"\$FL[23]": ("an SPSS file", "Save it as CSV"),
    rb"(RDX\d\n)?X\n\0\0": ("an R file", "Export it as CSV, with write.csv"),
    rb"ARROW1|FEA1": ("an Arrow file", "Save it as Parquet"),
    rb"SQLite format|.{8}DUCK": ("a database", "Export one table as CSV or Parquet"),
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": ("XML or a web page", "Save it as .xlsx or CSV"),
    rb"7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|\x1f\x8b|.{257}ustar(\0|  \0)": (
        "an archive other than a gzip or zip of one table",
        "Unpack it",
    ),
}


class DataFile(NamedTuple):
    path: Path
    kind: Literal["parquet", "workbook", "delimited"]
    content: Path | bytes  # the path itself, or what has been unpacked from it
    unpacked_size: int = 0  # of a workbook

    def open(self) -> io.BufferedIOBase:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)

    def read(self) -> bytes:
        return self.content.read_bytes() if isinstance(self.content, Path) else self.content


def open_file(path: Path) -> DataFile:
    """A file is known by its first bytes, whatever its name. A folder holds the parts of a Parquet table."""
    file = DataFile(path, "parquet", path.absolute())
    if path.is_dir():
        return file
    if path.exists() and not path.is_file():
        raise EsnfedError(f"{path} is not a file. Name a CSV file, a workbook or a Parquet file.")
    try:
        return _identify(_unpack(file))
    except _DAMAGED:
        raise EsnfedError(
            f"{path} cannot be opened as a workbook or an archive. "
            "It is damaged, cut short or password-protected. Export it again."
        ) from None


def _identify(file: DataFile) -> DataFile:
    with file.open() as stream:
        start = stream.read(512)
        if start.startswith(b"PAR1"):
            return file
        if start.startswith(b"\xd0\xcf\x11\xe0"):
            return file._replace(kind="workbook", unpacked_size=stream.seek(0, io.SEEK_END))
        if start.startswith(b"PK\3\4"):
            parts = zipfile.ZipFile(stream).infolist()
            size = sum(part.file_size for part in parts)
            _check_size(size, sum(part.compress_size for part in parts), file.path)
            return file._replace(kind="workbook", unpacked_size=size)
    for signature, (kind, advice) in _FOREIGN.items():
        if re.match(signature, start, re.DOTALL):
            raise EsnfedError(f"{file.path} is {kind}, which cannot be read here. {advice}.")
    return file._replace(kind="delimited")


def _unpack(file: DataFile) -> DataFile:
    with file.open() as stream:
        start = stream.read(4)
        stream.seek(0)
        if start.startswith(b"\x1f\x8b"):
            return _unpacked(file, gzip.GzipFile(fileobj=stream).read, stream.tell)
        if start != b"PK\3\4" or _WORKBOOK_PARTS & set((archive := zipfile.ZipFile(stream)).namelist()):
            return file
        # macOS adds hidden files of its own.
        names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
        if len(names) != 1:
            raise EsnfedError(
                f"{file.path} is a zip of {len(names):,} files, such as {names[:3]}. Zip the one table alone."
            )
        part = archive.getinfo(names[0])
        _check_size(part.file_size, part.compress_size, file.path)
        return _unpacked(file, archive.open(part).read, lambda: part.compress_size)


def _unpacked(file: DataFile, read: Callable[[int], bytes], packed_size: Callable[[], int]) -> DataFile:
    content = io.BytesIO()
    while content.write(read(_BLOCK_BYTES)):
        _check_size(content.tell(), packed_size(), file.path)
    return file._replace(content=content.getvalue())


def _check_size(unpacked: int, packed: int, path: Path) -> None:
    if unpacked > min(MAX_UNPACKED_BYTES, max(_SMALL_BYTES, MAX_SHRINKAGE * packed)):
        raise EsnfedError(
            f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GB or {MAX_SHRINKAGE} "
            "times its size. If it really holds a table, export that as plain CSV or Parquet."
        )
