"""Sites in the hub's own process. They get the same bytes as over a network."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from esnfed_client.reporting import write_report
from esnfed_client.site import Site
from esnfed_client.workspace import Workspace
from esnfed_protocols.job import Job
from esnfed_protocols.roster import make_identities, refuse_repeated_names
from esnfed_protocols.transport import Transport
from esnfed_server.run import train
from esnfed_simulations.engine import SimulatedSite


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


def run(job: Job, sites: Sequence[SimulatedSite], out: Path, progress: Callable[[str], None]) -> None:
    identities = make_identities(
        [site.name for site in sites], allows_absences=bool(job.federation.leave_out)
    )
    by_name = {identity.name: identity for identity in identities}
    delivered: list[Workspace] = []
    members = [
        Site(
            by_name[site.name],
            site.data,
            site.policy,
            site.folder,
            durable=False,
            on_delivery=delivered.append,
        )
        for site in sites
    ]
    train(job, local_transport(members), identities[0].roster, out, progress=progress)
    while delivered:
        write_report(delivered.pop(0))
