"""Reading files, and writes that a crash or a full disk cannot leave half done."""

import os
import secrets
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from esnfed_core.errors import EsnfedError


def write_atomically(
    contents: Mapping[Path, bytes | Callable[[Path], None]], *, private: bool | Collection[Path] = False
) -> None:
    """Replace these files, and touch none of them until all are on the disk.

    A content that is too large to copy can be a function that writes it to a path.
    `private` makes all of them, or those listed, readable by their owner alone.
    """
    secret = contents if private is True else private or ()
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            if path.is_dir():
                raise EsnfedError(f"Cannot write {path}: it is a folder. Name a file instead.")
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
            draft.touch(0o600 if path in secret else 0o666, exist_ok=False)
            drafts[path] = draft
            if callable(content):
                content(draft)
            else:
                draft.write_bytes(content)
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
        for path in drafts:
            _sync_folder(path.parent)
    except OSError as error:
        raise EsnfedError(
            f"Cannot write {path}: {error.strerror}. Check the folder's permissions and free space."
        ) from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def check_writable(folder: Path) -> None:
    """For before long work, whose result would otherwise be lost."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.NamedTemporaryFile(dir=nearest).close()
    except OSError as error:
        raise EsnfedError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from None


def is_nearly_full(folder: Path) -> bool:
    """Whether its disk has both under 5% and under 1 GB free, or room for under 100 more files."""
    disk = os.statvfs(folder)
    is_short_of_space = disk.f_bavail < min(0.05 * disk.f_blocks, 1e9 / disk.f_frsize)
    return is_short_of_space or (disk.f_files > 0 and disk.f_favail < 100)


def _sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:
        return  # Windows opens no folder
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_file(path: str | Path) -> bytes:
    with reading(path):
        return Path(path).read_bytes()


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EsnfedError(f"Cannot read {path}: {error.strerror}. Check the path and its owner.") from None
