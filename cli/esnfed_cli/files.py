"""Commands that look at a data file before any training."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from esnfed_cli.models import DataPath, PolicyPath
from esnfed_cli.output import approval_line, print_table
from esnfed_core.errors import EsnfedError

_COUNTS = {
    "skipped_rows": "Rows skipped as blank, notes or totals",
    "incomplete_rows": "Rows dropped before an entity's first complete inputs",
    "missing_targets": "Rows without a target",
    "unlabelled_entities": "Entities without a label on their last row, which are not trained on",
    "held_out_rows": "Rows held out",
}


def check(
    job: Annotated[Path, typer.Argument(help="The job's TOML file.")],
    data: DataPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    policy: PolicyPath = None,
) -> None:
    """Show what a site would read from a file, and what would leave the site."""
    from esnfed_client.guards.policy import Policy
    from esnfed_core.tables import read_panel
    from esnfed_core.tables.summary import summarise
    from esnfed_protocols.job import Job
    from esnfed_server.disclosure import what_leaves

    settings, rules = Job.load(job), Policy.load(policy) if policy else None
    file = rules.file if rules else None
    classes = settings.task.labels
    if settings.privacy.epsilon is not None:
        # A private run needs more hints. It also passes over bad cells, which only this command can show.
        customer = rules.customer if rules else None
        read_panel(data, settings.data, classes=classes, file=file, lenient=True, group=customer)
    summary = summarise(read_panel(data, settings.data, classes=classes, file=file), settings.data, classes)
    summary["leaves_the_site"] = what_leaves(settings)
    summary["needs_approval"] = approval_line(settings, [rules] if rules else [])
    if as_json:
        typer.echo(json.dumps(summary, indent=2))
    else:
        _print_summary(summary, is_panel=settings.data.entity is not None)


def draft(
    data: DataPath,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet.")] = None,
) -> None:
    """Print a first job for a data file."""
    import tomli_w

    from esnfed_core.tables import read_panel
    from esnfed_core.tables.drafting import draft_job
    from esnfed_core.tables.settings import Hints
    from esnfed_protocols.job import Job

    tables = draft_job(data, target, Hints(sheet=sheet))
    typer.echo("# A draft: the roles below are guesses. Remove any input that is not known at the time.")
    if tables["task"]["kind"] == "forecast":
        typer.echo('# To predict the target on the same row, set kind = "regress".')
        typer.echo(
            "# If each column is one counterparty, set wide = true and name an entity, with no inputs."
        )
    typer.echo(tomli_w.dumps(tables), nl=False)
    try:
        job = Job.parse(tables, "The draft")
        read_panel(data, job.data, classes=job.task.labels)
    except EsnfedError as error:
        typer.echo(f"This job cannot read the file yet. {error}", err=True)


def _print_summary(summary: dict[str, Any], is_panel: bool) -> None:
    owners = f" of {summary['entities']:,} entities" if is_panel else ""
    typer.echo(f"Read {summary['rows']:,} rows{owners}, from {summary['first']} to {summary['last']}.")
    for key, words in _COUNTS.items():
        if summary.get(key):
            typer.echo(f"{words}: {summary[key]:,}")
    keys = ("count", "carried_forward", "mean", "min", "max")
    rows = ([name, *map(column.get, keys)] for name, column in summary["columns"].items())
    print_table(["Column", "Values", "Carried forward", "Mean", "Lowest", "Highest"], rows)
    if "classes" in summary:
        print_table(["Class", "Entities"], summary["classes"].items())
    typer.echo("What would leave the site:")
    for line in summary["leaves_the_site"]:
        typer.echo(f"- {line}")
    if summary["needs_approval"]:
        typer.echo(summary["needs_approval"])


def register(app: typer.Typer) -> None:
    app.command()(check)
    app.command()(draft)
