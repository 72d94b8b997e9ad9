"""The commands of a real deployment: `hub`, `site`, `train`, `stop` and `provision`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from esnfed_cli.output import print_record, progress_printer
from esnfed_core.errors import EsnfedError

if TYPE_CHECKING:
    from esnfed_client.kit import SiteKit
    from esnfed_server.kit import HubKit

HubFolder = Annotated[Path, typer.Argument(metavar="HUB", help="The hub's folder.")]
SiteFolder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")]
JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="The job file.")]
OwnPolicy = Annotated[Path | None, typer.Option(help="By default policy.toml in the folder.")]
JsonLogs = Annotated[bool, typer.Option("--json-logs", help="Log one JSON object per line.")]
HOST = typer.Option(help="The name or IP address that sites dial.")
PORT = typer.Option(help="The port of Flower's Fleet API.")
STREAM_PORT = typer.Option(help="The port of the stream that carries the rounds.")
LISTEN = typer.Option(help="The address to bind. By default all of them, unless the host is loopback.")


def _column(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=meaning)


ABSENCES = typer.Option(help="Let a run go on without some sites. The hub could then work out their totals.")

hub_app = typer.Typer(help="Set up and run the coordinator.", no_args_is_help=True)
site_app = typer.Typer(help="Set up and run one institution's node.", no_args_is_help=True)


@hub_app.command("init")
def hub_init(
    folder: HubFolder,
    host: Annotated[str, HOST],
    port: Annotated[int, PORT] = 9092,
    stream_port: Annotated[int, STREAM_PORT] = 9093,
    listen: Annotated[str | None, LISTEN] = None,
    allow_absences: Annotated[bool, ABSENCES] = False,
) -> None:
    """Make the hub's keys and an empty roster."""
    from esnfed_deploy.provision import create_hub, set_absences

    set_absences(create_hub(folder, host, port, stream_port, listen), allow_absences)
    print(f"Made a hub in {folder}. Open ports {port} and {stream_port} to the sites, and add their cards.")


@hub_app.command("add")
def hub_add(
    folder: HubFolder, cards: Annotated[list[Path], typer.Argument(help="The card.toml of each site.")]
) -> None:
    """Put sites on the roster."""
    from esnfed_deploy.provision import add_sites
    from esnfed_protocols.consortium import Card

    add_sites(_hub(folder), [Card.load(card) for card in cards])
    _announce_roster(folder)


@hub_app.command("revoke")
def hub_revoke(folder: HubFolder, name: Annotated[str, typer.Argument(help="The site's name.")]) -> None:
    """Take a site off the roster. A running hub cuts it off at once."""
    from esnfed_deploy.provision import revoke_site

    revoke_site(_hub(folder), name)
    _announce_roster(folder)


@hub_app.command("roster")
def hub_roster(folder: HubFolder, allow_absences: Annotated[bool | None, ABSENCES] = None) -> None:
    """Show the roster and its fingerprint, or change whether it allows absences."""
    from esnfed_deploy.provision import set_absences

    consortium = _hub(folder).consortium()
    if allow_absences not in (None, consortium.allow_absences):
        set_absences(_hub(folder), not consortium.allow_absences)
        return _announce_roster(folder)
    print(f"Sites: {', '.join(card.name for card in consortium.sites) or 'none yet'}")
    print(f"Absences: {'allowed' if consortium.allow_absences else 'none'}")
    if consortium.sites:
        print(f"Fingerprint: {consortium.fingerprint}")
    return None


@hub_app.command("start")
def hub_start(folder: HubFolder, json_logs: JsonLogs = False) -> None:
    """Run the hub in the foreground."""
    from esnfed_deploy.hub import serve_hub

    _serve(lambda: serve_hub(_hub(folder), json_logs=json_logs), json_logs)


@hub_app.command("status")
def hub_status(folder: HubFolder) -> None:
    """List who is connected, and the runs since the hub started. Fails if the hub is not running."""
    from esnfed_deploy.adapter.control import control
    from esnfed_deploy.runs import connected_sites

    kit = _hub(folder)
    connected = connected_sites(kit)
    print(f"The hub is running. Its certificate expires on {kit.expiry():%Y-%m-%d}.")
    for card in kit.consortium().sites:
        print(f"Site {card.name}: {'connected' if card.name in connected else 'away'}")
    with control(kit) as hub:
        for run in hub.runs():
            print(f"Run {run.name}: {run.state}")


@hub_app.command("renew")
def hub_renew(
    folder: HubFolder,
    days: Annotated[int, typer.Option(help="How long the certificate lasts.")] = 365,
    host: Annotated[str | None, HOST] = None,
    port: Annotated[int | None, PORT] = None,
    stream_port: Annotated[int | None, STREAM_PORT] = None,
    listen: Annotated[str | None, LISTEN] = None,
) -> None:
    """Give the hub a new key and certificate, or a new address."""
    from esnfed_deploy.provision import renew_hub

    kit = _hub(folder)
    address = {"host": host, "port": port, "stream_port": stream_port}
    moves = {key: value for key, value in address.items() if value is not None}
    renew_hub(kit, days, listen, **moves)
    print(f"The new certificate expires on {kit.expiry():%Y-%m-%d}. Restart the hub to use it.")
    if moves:
        _announce_roster(folder)


@site_app.command("init")
def site_init(
    folder: SiteFolder,
    name: Annotated[str | None, typer.Option(help="The site's name. By default the folder's.")] = None,
    entity: Annotated[str | None, _column("The column of ids. Privacy protects each id's rows.")] = None,
    series: Annotated[str | None, _column("For a single series, its column of times.")] = None,
    customer: Annotated[str | None, _column("Protect all entities of one customer together.")] = None,
) -> None:
    """Make this site's private keys, its public card and a safe policy."""
    from esnfed_client.guards.policy import Policy
    from esnfed_deploy.provision import create_site

    if entity is not None and series is not None:
        raise EsnfedError("A table has entities or is a single series. Give --entity or --series, not both.")
    if customer is not None and entity is None:
        raise EsnfedError("--customer groups entities. Add --entity, with the column of account ids.")
    unit = {"require_entity": entity, "require_time": series, "customer": customer}
    if blank := [column for column in unit.values() if column is not None and not column.strip()]:
        raise EsnfedError(f"{blank[0]!r} is no column's name. Give it as the table's header spells it.")
    policy_file, given = _site(folder).policy_file, {key: column for key, column in unit.items() if column}
    prepared = Policy.load(policy_file) if policy_file.exists() else Policy()
    policy = Policy.parse(dict(prepared) | given, "The policy")
    create_site(folder, name or folder.resolve().name, policy if given else None)
    if policy.unit is None:
        print(
            "This site will answer only jobs that you approve. For private jobs, name its unit of privacy: "
            f"set require_entity, or require_time for a single series, in {folder / 'policy.toml'}."
        )
    else:
        print(f"This site will answer private jobs that protect {policy.unit}, and jobs that you approve.")
    print(f"Send {folder / 'card.toml'} to the hub's operator. Everything else in {folder} stays here.")


@site_app.command("join")
def site_join(
    folder: SiteFolder,
    roster: Annotated[Path, typer.Argument(help="The hub's roster.toml.")],
    fingerprint: Annotated[str, typer.Option(help="As agreed with the other sites, by phone or letter.")],
) -> None:
    """Pin the consortium's roster. Do it again whenever the roster changes."""
    from esnfed_deploy.provision import join
    from esnfed_protocols.consortium import Consortium

    consortium = Consortium.load(roster)
    join(_site(folder), consortium, fingerprint)
    print(f"Joined {', '.join(card.name for card in consortium.sites)} at the hub {consortium.host}.")
    if consortium.allow_absences:
        print(
            "This roster allows absences. By comparing totals with and without this site, the hub could work "
            "out this site's own, such as its size and its default rate, in private runs too."
        )


@site_app.command("start")
def site_start(
    folder: SiteFolder,
    data: Annotated[Path, typer.Argument(help="This site's table. It is read afresh for each run.")],
    policy: OwnPolicy = None,
    json_logs: JsonLogs = False,
) -> None:
    """Run this site's node in the foreground. It only dials out."""
    from esnfed_deploy.node import serve_site

    config = {"kit": str(folder), "data": str(data), "policy": str(policy or _site(folder).policy_file)}
    _serve(lambda: serve_site(config, json_logs=json_logs), json_logs)


@site_app.command("status")
def site_status(folder: SiteFolder) -> None:
    """Show the pinned roster's fingerprint. Fails unless the site is connected to the hub."""
    from esnfed_deploy.heartbeat import is_connected

    kit = _site(folder)
    print(f"Fingerprint: {kit.consortium().fingerprint}")
    if not is_connected(kit):
        raise EsnfedError(f"{kit.card().name} is not connected to the hub. Start it, or read its log.")
    print(f"{kit.card().name} is connected to the hub.")


def train(
    folder: HubFolder,
    job: JobFile,
    out: Annotated[Path, typer.Option(help="The folder for the model, run.json and the report.")],
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for the hub to start.")] = 0,
    stream: Annotated[bool, typer.Option(help="Without it, rounds go as slower Flower messages.")] = True,
) -> None:
    """Train on a running hub, from the hub's own machine."""
    from esnfed_core.models.results import RECORD_FILE
    from esnfed_deploy.runs import train_at_hub
    from esnfed_protocols.job import Job

    progress = progress_printer()
    train_at_hub(_hub(folder), Job.load(job), out, progress, wait=wait, stream=stream)
    print_record(json.loads((out / RECORD_FILE).read_bytes()))
    print(f"The model, run.json and report.html are in {out}.")


def stop(
    folder: HubFolder,
    run: Annotated[str | None, typer.Argument(help="By default the one in progress.")] = None,
) -> None:
    """Stop a run. Training the same job again continues from its checkpoint."""
    from esnfed_deploy.runs import stop_run

    print(f"Stopped run {stop_run(_hub(folder), run)}.")


def provision(
    folder: Annotated[Path, typer.Argument(help="Receives hub/ and sites/NAME/.")],
    names: Annotated[list[str], typer.Argument(help="The sites' names.")],
    job: Annotated[Path | None, typer.Option(help="Have every site permit and approve this job.")] = None,
    host: Annotated[str, HOST] = "127.0.0.1",
    port: Annotated[int, PORT] = 9092,
    stream_port: Annotated[int, STREAM_PORT] = 9093,
    allow_absences: Annotated[bool, ABSENCES] = False,
) -> None:
    """Make every party's keys at once, for a trial in which one person owns them all."""
    from esnfed_client.guards.policy import Policy
    from esnfed_deploy.provision import approve_everywhere, create_trial
    from esnfed_protocols.job import Job
    from esnfed_protocols.roster import refuse_repeated_names

    refuse_repeated_names(names)
    settings = Job.load(job) if job else None
    policy = Policy.permitting(settings, len(names)) if settings else Policy()
    _, sites = create_trial(
        folder, dict.fromkeys(names, policy), host, port, stream_port, allow_absences=allow_absences
    )
    if settings:
        approve_everywhere(sites.values(), settings)
    print(f"Made {folder / 'hub'}, and a folder for each site in {folder / 'sites'}.")


def _hub(folder: Path) -> "HubKit":
    from esnfed_server.kit import HubKit

    return HubKit(folder)


def _site(folder: Path) -> "SiteKit":
    from esnfed_client.kit import SiteKit

    return SiteKit(folder)


def _announce_roster(folder: Path) -> None:
    hub_roster(folder)
    print(f"Send {folder / 'roster.toml'} to every site, for `esnfed site join`.")


def _serve(serve: Callable[[], None], json_logs: bool) -> None:
    """A service that is asked to stop has not failed, and one that logs JSON fails in JSON too."""
    import logging

    from esnfed_deploy.logs import start_logging

    log = logging.getLogger(__name__)
    start_logging(json_logs)
    try:
        serve()
    except KeyboardInterrupt:
        pass
    except EsnfedError as error:
        log.error("%s", error)
        raise typer.Exit(1) from None
    log.info("Stopped.")


def register(app: typer.Typer) -> None:
    app.add_typer(hub_app, name="hub")
    app.add_typer(site_app, name="site")
    for command in (train, stop, provision):
        app.command()(command)
