"""How the hub reaches sites: requests out, replies back, as bytes."""

from collections.abc import Iterator, Mapping
from typing import Protocol


class Transport(Protocol):
    def connected(self) -> list[str]:
        """The names of the sites that can be reached now."""

    def exchange(self, requests: Mapping[str, bytes], timeout: float) -> Iterator[tuple[str, bytes]]:
        """Send each site its request, and yield (site, reply) as replies arrive.

        A site that is unreachable, or silent for `timeout` seconds, is left out. Replies are yielded one
        at a time so that the hub can add each to a total and forget it.
        """
