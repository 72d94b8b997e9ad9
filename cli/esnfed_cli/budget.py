"""`esnfed budget`: what a site's privacy ledger has spent, and what is left."""

import typer

from esnfed_cli.output import print_table
from esnfed_cli.parties import OwnPolicy, SiteFolder, site_kit, site_policy
from esnfed_core.errors import EsnfedError, Refusal


def budget(folder: SiteFolder, policy: OwnPolicy = None) -> None:
    """Show a site's private runs, the ε that they have spent together, and what is left."""
    from esnfed_client.guards.audit import AUDIT_FILE
    from esnfed_client.guards.ledger import Ledger

    rules = site_policy(folder, policy)
    if not (site_kit(folder).policy_file.exists() or (folder / AUDIT_FILE).exists()):
        raise EsnfedError(f"{folder} is not a site's folder. Check the path.")
    ledger = Ledger(folder, rules.total_epsilon, rules.total_delta)
    try:
        charges = ledger.charges()
    except Refusal as refusal:
        raise EsnfedError(f"{folder} refuses private jobs: {refusal}.") from None
    if charges:
        rows = (
            [
                each.run,
                f"{each.time:%Y-%m-%d %H:%M}Z",
                f"{each.epsilon:g}",
                f"{each.delta:g}",
                each.unit or "the job's",
            ]
            for each in charges
        )
        print_table(["Run", "Charged", "ε", "δ", "Unit"], rows)
    spent, room = ledger.epsilons(charges)
    typer.echo(f"Spent: ε = {spent:.3g} of {rules.total_epsilon:g}, at δ = {rules.total_delta:g}.")
    typer.echo(f"Left: enough for one run of ε = {room:.3g}, or several smaller ones.")
    if rules.unit and (others := sum(each.unit != rules.unit for each in charges)):
        typer.echo(
            f"{others} of these runs may not have protected {rules.unit} together, as the policy now does."
        )


def register(app: typer.Typer) -> None:
    app.command()(budget)
