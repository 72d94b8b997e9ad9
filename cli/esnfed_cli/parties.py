"""What the commands of a hub and of a site share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from esnfed_core.errors import EsnfedError

if TYPE_CHECKING:
    from esnfed_client.guards.policy import Policy
    from esnfed_client.kit import SiteKit
    from esnfed_deploy.health import Finding
    from esnfed_server.kit import HubKit

HubFolder = Annotated[Path, typer.Argument(metavar="HUB", help="The hub's folder.")]
SiteFolder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")]
JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.")]
OwnPolicy = Annotated[Path | None, typer.Option(help="By default policy.toml in the folder.")]
JsonLogs = Annotated[bool, typer.Option("--json-logs", help="Log one JSON object per line.")]
HOST = typer.Option(help="The name or IP address that sites dial.")
PORT = typer.Option(help="The port of Flower's Fleet API.")
STREAM_PORT = typer.Option(help="The port of the stream that carries the rounds.")
ABSENCES = typer.Option(help="Let a run go on without some sites. The hub could then work out their totals.")
Metrics = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve Prometheus metrics here.")]


def hub_kit(folder: Path) -> "HubKit":
    from esnfed_server.kit import HubKit

    return HubKit(folder)


def site_kit(folder: Path) -> "SiteKit":
    from esnfed_client.kit import SiteKit

    return SiteKit(folder)


def site_policy(folder: Path, given: Path | None = None) -> "Policy":
    """The given one, or else the folder's, or else the default."""
    from esnfed_client.guards.policy import Policy

    own = site_kit(folder).policy_file
    return Policy.load(given or own) if given or own.exists() else Policy()


def report(findings: Iterable["Finding"]) -> None:
    """Print the warnings, and fail with the failures."""
    failures = []
    for finding in findings:
        if finding.is_failure:
            failures.append(finding.text)
        else:
            print(f"Warning: {finding.text}")
    if failures:
        raise EsnfedError(" ".join(failures))


def serve(service: Callable[[], None], json_logs: bool) -> None:
    """A service that is asked to stop has not failed, and one that logs JSON fails in JSON too."""
    import logging

    from esnfed_protocols.logs import start_logging

    log = logging.getLogger(__name__)
    start_logging(json_logs)
    try:
        service()
    except KeyboardInterrupt:
        pass
    except EsnfedError as error:
        log.error("%s", error)
        raise typer.Exit(1) from None
    log.info("Stopped.")
