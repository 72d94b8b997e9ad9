"""Queries travel in pieces, so that a site is sent a large array, such as a reservoir's weights, only once.

A site keeps the large pieces that it has used most lately. The hub keeps the same list for each site, and
sends only the digest of a piece that is on it.
"""

from collections.abc import Callable, Container, Iterable, Mapping
from itertools import groupby
from typing import TypeVar

from esnfed_core.errors import Refusal
from esnfed_core.wire import Blob, Wire
from esnfed_protocols import codec

_LARGE_BYTES = 512
# Beyond the latest query's own pieces. It is enough to come back to a reservoir after trying others.
_MOST_KEPT, _MOST_KEPT_BYTES = 64, 32 << 20

Kept = TypeVar("Kept")


class MessagePiece(Wire):
    content: Blob = b""
    digest: bytes = b""  # in place of content that the site has


class CutQuery:
    """The hub's end."""

    def __init__(self, query: Wire) -> None:
        parts: list[bytes] = []
        for large, group in groupby(codec.encoded_parts(query), key=_is_large):
            alike = list(group)
            parts += map(bytes, alike) if large else [b"".join(alike)]
        self._parts = [(codec.digest(part), part) for part in parts]
        self.digest = codec.digest(*(digest for digest, _ in self._parts))
        self._large = {digest: len(part) for digest, part in self._parts if _is_large(part)}

    def known(self, held: Container[bytes]) -> frozenset[bytes]:
        return frozenset(digest for digest in self._large if digest in held)

    def pieces(self, held: Container[bytes]) -> tuple[MessagePiece, ...]:
        return tuple(
            MessagePiece(digest=key) if key in held else MessagePiece(content=part)
            for key, part in self._parts
        )

    def held_after(self, held: Mapping[bytes, int]) -> dict[bytes, int]:
        """The sizes of the pieces that a site has, once it has read this query."""
        _keep(after := dict(held), self._large, int)
        return after


def join_pieces(pieces: Iterable[MessagePiece], held: dict[bytes, bytes]) -> tuple[bytearray, bytes]:
    """The site's end: the encoded query, and the same digest as `CutQuery` has."""
    try:
        parts = [
            (piece.digest, held[piece.digest])
            if piece.digest
            else (codec.digest(piece.content), piece.content)
            for piece in pieces
        ]
    except KeyError:
        raise Refusal("the query refers to an array that it was not sent") from None
    if sum(len(part) for _, part in parts) > codec.MAX_MESSAGE_BYTES:
        raise Refusal(f"the query is over {codec.MAX_MESSAGE_BYTES >> 20:,} MB")
    _keep(held, {digest: part for digest, part in parts if _is_large(part)}, len)
    # A bytearray, because Numba compiles a second kernel for arrays that are read-only.
    return bytearray().join(part for _, part in parts), codec.digest(*(digest for digest, _ in parts))


def _keep(held: dict[bytes, Kept], used: Mapping[bytes, Kept], size_of: Callable[[Kept], int]) -> None:
    for digest in used:
        held.pop(digest, None)
    size = sum(map(size_of, held.values()))
    while len(held) > _MOST_KEPT or size > _MOST_KEPT_BYTES:
        size -= size_of(held.pop(next(iter(held))))
    held.update(used)


def _is_large(part: codec.Buffer) -> bool:
    return len(part) >= _LARGE_BYTES
