"""Sites in the hub's own process. They get the same bytes as over a network."""

from collections.abc import Iterator, Mapping, Sequence

from esnfed_client.site import Site
from esnfed_protocols.roster import refuse_repeated_names
from esnfed_protocols.transport import Transport


class _LocalTransport:
    def __init__(self, sites: Sequence[Site]) -> None:
        refuse_repeated_names(site.name for site in sites)
        self._sites = {site.name: site for site in sites}

    def connected(self) -> list[str]:
        return list(self._sites)

    def exchange(self, requests: Mapping[str, bytes], timeout: float) -> Iterator[tuple[str, bytes]]:
        """A site works only when the hub asks for its reply, so one reply exists at a time."""
        for name in requests:
            if name in self._sites:
                yield name, self._sites[name].handle(requests[name], repeatable=False)


def local_transport(sites: Sequence[Site]) -> Transport:
    return _LocalTransport(sites)
