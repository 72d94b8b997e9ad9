"""Commands for past runs: `hub runs`, `hub fetch`, `hub delete` and `prune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from esnfed_cli.parties import HubFolder, hub_kit, site_kit
from esnfed_core.errors import EsnfedError

if TYPE_CHECKING:
    from esnfed_deploy.history import RunOutcome
    from esnfed_server.kit import HubKit

RunName = Annotated[str, typer.Argument(help="As `esnfed hub runs` lists it.")]


def runs(folder: HubFolder) -> None:
    """List the hub's runs, each with its outcome and the reason. The hub need not be running."""
    from esnfed_deploy.runs import runs_of

    print("\n".join(map(describe, runs_of(hub_kit(folder)))) or "The hub keeps no run.")


def fetch(
    folder: HubFolder, run: RunName, out: Annotated[Path, typer.Option(help="Where the result goes.")]
) -> None:
    """Copy a past run's result."""
    from esnfed_deploy.history import RunHistory

    RunHistory(hub_kit(folder)).copy_result(run, out)
    print(f"The model, run.json and report.html are in {out}.")


def delete(folder: HubFolder, run: RunName) -> None:
    """Delete a run's job, result and transcript."""
    import shutil

    from esnfed_deploy.history import RunHistory

    kit = hub_kit(folder)
    if run in _active(kit):
        raise EsnfedError(f"Run {run} has not ended. Stop it first, with `esnfed stop`.")
    shutil.rmtree(RunHistory(kit).folder_of(run))
    print(f"Deleted run {run}.")


def prune(
    folder: Annotated[Path, typer.Argument(help="A hub's or a site's folder.")],
    older_than: Annotated[int, typer.Option(min=1, metavar="DAYS", help="Since a run's last change.")],
) -> None:
    """Delete old runs and checkpoints. The latest result, the ledger and the audit log always stay."""
    from esnfed_deploy.history import prune_hub, prune_site

    hub, site = hub_kit(folder), site_kit(folder)
    if hub.settings_file.exists():
        deleted = prune_hub(hub, older_than, _active(hub))
    elif site.card_file.exists():
        deleted = prune_site(site, older_than)
    else:
        raise EsnfedError(f"{folder} is neither a hub's folder nor a site's. Check the path.")
    print("\n".join(f"Deleted {path}" for path in deleted) or "Nothing is old enough to delete.")


def describe(outcome: "RunOutcome") -> str:
    took = f" in {(outcome.finished - outcome.started).total_seconds():,.0f} s" if outcome.finished else ""
    return f"Run {outcome.run}: {outcome.state}{took}. {outcome.reason}".strip()


def _active(kit: "HubKit") -> set[str]:
    from esnfed_deploy.runs import runs_of

    return {outcome.run for outcome in runs_of(kit) if outcome.state in ("pending", "running")}


def register(app: typer.Typer) -> None:
    app.command()(prune)
