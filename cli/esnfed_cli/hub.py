"""`esnfed hub`: setting up and running the coordinator."""

from pathlib import Path
from typing import Annotated

import typer

from esnfed_cli.history import delete, describe, fetch, runs
from esnfed_cli.parties import (
    ABSENCES,
    HOST,
    PORT,
    STREAM_PORT,
    HubFolder,
    JsonLogs,
    Metrics,
    hub_kit,
    report,
    serve,
)

LISTEN = typer.Option(help="The address to bind. By default all of them, unless the host is loopback.")
RUNS_IN_STATUS = 10

hub_app = typer.Typer(help="Set up and run the coordinator.", no_args_is_help=True)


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

    add_sites(hub_kit(folder), [Card.load(card) for card in cards])
    _announce_roster(folder)


@hub_app.command("revoke")
def hub_revoke(folder: HubFolder, name: Annotated[str, typer.Argument(help="The site's name.")]) -> None:
    """Take a site off the roster. A running hub cuts it off at once."""
    from esnfed_deploy.provision import revoke_site

    revoke_site(hub_kit(folder), name)
    _announce_roster(folder)


@hub_app.command("roster")
def hub_roster(folder: HubFolder, allow_absences: Annotated[bool | None, ABSENCES] = None) -> None:
    """Show the roster and its fingerprint, or change whether it allows absences."""
    from esnfed_deploy.provision import set_absences

    consortium = hub_kit(folder).consortium()
    if allow_absences not in (None, consortium.allow_absences):
        set_absences(hub_kit(folder), not consortium.allow_absences)
        return _announce_roster(folder)
    print(f"Sites: {', '.join(card.name for card in consortium.sites) or 'none yet'}")
    print(f"Absences: {'allowed' if consortium.allow_absences else 'none'}")
    if consortium.sites:
        print(f"Fingerprint: {consortium.fingerprint}")
    return None


@hub_app.command("start")
def hub_start(
    folder: HubFolder,
    json_logs: JsonLogs = False,
    metrics: Metrics = None,
    unix_socket: Annotated[
        bool,
        typer.Option("--unix-socket", help="Take commands through a socket in the folder, not loopback."),
    ] = False,
) -> None:
    """Run the hub in the foreground."""
    from esnfed_deploy.hub import serve_hub

    serve(
        lambda: serve_hub(hub_kit(folder), json_logs=json_logs, metrics=metrics, unix_socket=unix_socket),
        json_logs,
    )


@hub_app.command("status")
def hub_status(folder: HubFolder) -> None:
    """Show each site and the latest runs. Fails if the hub is not running, or its disk is nearly full."""
    from esnfed_deploy.adapter.control import control
    from esnfed_deploy.health import hub_findings
    from esnfed_deploy.runs import runs_of

    kit = hub_kit(folder)
    with control(kit) as hub:
        presence = hub.presence()
    print(f"The hub is running. Its certificate expires on {kit.expiry():%Y-%m-%d}.")
    for name, seen in presence.items():
        print(f"Site {name}: {seen}")
    for outcome in runs_of(kit)[-RUNS_IN_STATUS:]:
        print(describe(outcome))
    report(hub_findings(kit))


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

    kit = hub_kit(folder)
    address = {"host": host, "port": port, "stream_port": stream_port}
    moves = {key: value for key, value in address.items() if value is not None}
    renew_hub(kit, days, listen, **moves)
    print(f"The new certificate expires on {kit.expiry():%Y-%m-%d}. Restart the hub to use it.")
    if moves:
        _announce_roster(folder)


def _announce_roster(folder: Path) -> None:
    hub_roster(folder)
    print(f"Send {folder / 'roster.toml'} to every site, for `esnfed site join`.")


def register(app: typer.Typer) -> None:
    for command in (runs, fetch, delete):
        hub_app.command()(command)
    app.add_typer(hub_app, name="hub")
