"""`esnfed site`: setting up and running one institution's node."""

from pathlib import Path
from typing import Annotated, Any

import typer

from esnfed_cli.approvals import approvals, approve, withdraw
from esnfed_cli.parties import JsonLogs, Metrics, OwnPolicy, SiteFolder, report, serve, site_kit, site_policy
from esnfed_core.errors import EsnfedError

site_app = typer.Typer(help="Set up and run one institution's node.", no_args_is_help=True)


def _column(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=meaning)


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
    given = {key: column for key, column in unit.items() if column}
    policy = Policy.parse(dict(site_policy(folder)) | given, "The policy")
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
    join(site_kit(folder), consortium, fingerprint)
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
    metrics: Metrics = None,
) -> None:
    """Run this site's node in the foreground. It only dials out."""
    from esnfed_deploy.node import serve_site

    config = {"kit": str(folder), "data": str(data), "policy": str(policy or site_kit(folder).policy_file)}
    serve(lambda: serve_site(config, json_logs=json_logs, metrics=metrics), json_logs)


@site_app.command("status")
def site_status(folder: SiteFolder, policy: OwnPolicy = None) -> None:
    """Show the fingerprint and the exact runs. Fails if the site is away, or its disk is nearly full."""
    from esnfed_client.guards.audit import AUDIT_FILE, AuditLog
    from esnfed_deploy.health import Finding, site_findings
    from esnfed_deploy.heartbeat import is_connected
    from esnfed_protocols.messages import printable

    kit = site_kit(folder)
    print(f"Fingerprint: {kit.consortium().fingerprint}")
    findings = list(site_findings(kit, site_policy(folder, policy)))
    if (log := AuditLog(kit.folder / AUDIT_FILE)).path.exists():
        try:
            for entry in log.exact_runs():
                print(printable(f"Exact run {entry.run}, {entry.time:%Y-%m-%d %H:%M}Z: {entry.detail}"))
        except EsnfedError as error:
            findings.append(Finding(str(error), is_failure=True))
    if is_connected(kit):
        print(f"{kit.card().name} is connected to the hub.")
    else:
        away = f"{kit.card().name} is not connected to the hub. Start it, or read its log."
        findings.append(Finding(away, is_failure=True))
    report(findings)


def register(app: typer.Typer) -> None:
    for command in (approve, approvals, withdraw):
        site_app.command()(command)
    app.add_typer(site_app, name="site")
