"""Commands that look at a data file before any training."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from esnfed_cli.models import DataPath, PolicyPath
from esnfed_cli.output import approval_line, print_table
from esnfed_cli.parties import JobFile
from esnfed_core.errors import EsnfedError, Refusal

if TYPE_CHECKING:
    from esnfed_client.guards.policy import Policy
    from esnfed_protocols.job import Job

_HORIZONS_TO_VALIDATE = 3  # one to learn from, one to hold out, and one between them
_COUNTS = {
    "skipped_rows": "Rows skipped as blank, notes, totals or duplicates",
    "missing_targets": "Rows without a target",
    "unlabelled_entities": "Entities without a label on their last row, which are not trained on",
    "held_out_rows": "Rows held out",
}


def check(
    job: JobFile,
    data: DataPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    policy: PolicyPath = None,
) -> None:
    """Show what a site would read from a file, and what would leave the site."""
    from esnfed_client.guards.policy import Policy
    from esnfed_protocols.job import Job
    from esnfed_server.disclosure import what_leaves

    settings, rules = Job.load(job), Policy.load(policy) if policy else None
    summary = _summarise(data, settings, rules)
    summary["leaves_the_site"] = what_leaves(settings)
    summary["needs_approval"] = approval_line(settings, [rules] if rules else [])
    if as_json:
        typer.echo(json.dumps(summary, indent=2))
    else:
        _print_summary(summary, settings)


def draft(
    data: DataPath,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")] = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet.")] = None,
) -> None:
    """Print a first job for a data file."""
    import tomli_w

    from esnfed_core.tables.drafting import draft_job
    from esnfed_core.tables.settings import Hints
    from esnfed_protocols.job import Job

    tables, notes = draft_job(data, target, Hints(sheet=sheet))
    notes.insert(0, "A draft: the roles below are guesses. Remove any input that is not known at the time.")
    if tables["task"]["kind"] == "forecast":
        notes.append('To predict the target on the same row, set kind = "regress".')
        notes.append(
            "If each column is one counterparty, set wide = true and name an entity, with no inputs."
        )

    def written() -> str:
        return "".join(f"# {note}\n" for note in notes) + tomli_w.dumps(tables)

    try:
        summary = _summarise(data, Job.parse(tables, "The draft"), None)
    except EsnfedError as error:
        raise EsnfedError(
            f"{error}\n\nSo this job cannot read the file yet:\n\n{written().rstrip()}"
        ) from None
    if "horizons" in summary and 1 < summary["horizons"][0] >= summary["periods"] / _HORIZONS_TO_VALIDATE:
        tables["task"]["horizons"] = [1]
        notes.append("The file is too short to learn and test the default horizon of a year.")
    # A job is in UTF-8, whatever the terminal's encoding.
    typer.echo(written().encode(), nl=False)


def _summarise(data: Path, job: "Job", policy: "Policy | None") -> dict[str, Any]:
    from esnfed_core.hazard.summary import summarise_defaults
    from esnfed_core.tables import read_panel
    from esnfed_core.tables.summary import summarise

    file, customer = (policy.file, policy.customer) if policy else (None, None)
    read = partial(read_panel, data, job.data, classes=job.task.labels, file=file)
    try:
        if job.privacy.epsilon is not None:
            # A private run needs more hints. It also passes over bad cells, which only `check` can show.
            job.settled(read(lenient=True, group=customer), private=True)
        panel = read()
        summary = summarise(panel, job.data, job.task.labels)
        return summary | summarise_defaults(job, panel) if job.task.kind == "hazard" else summary
    except Refusal as refusal:
        raise EsnfedError(f"A site with {data} would refuse this job: {refusal}.") from None


def _findings(summary: dict[str, Any], job: "Job") -> Iterator[str]:
    def of(place: dict[str, Any]) -> str:
        return "" if place["entity"] is None else f" for {place['entity']!r}"

    for found in summary["suspicious"]:
        name, value = found["column"], f"{found['value']:.15g}"
        yield (
            f"Suspicious: {name!r} is {value}, unlike its other values, on {found['rows']:,} of the rows, "
            f'first at {found["time"]}{of(found)}. If it means "no value", set missing = '
            f"{{ {json.dumps(name)} = [{value}] }} under [data]."
        )
    for name, category in summary.get("categories", {}).items():
        if category["other"]:
            yield f'Rows whose {name!r} is none of its levels, and counts as "other": {category["other"]:,}'
    for name in summary.get("named_as_totals", ()):
        yield f"{name!r} is not the others' sum, so it is read as an entity. Remove it if it is a total."
    if (gap := summary["longest_gap"]) and gap["steps"] > 1:
        yield f"Longest gap: {gap['steps']:,} usual steps, from {gap['from']} to {gap['to']}{of(gap)}."
    if summary.get("changing_labels") and job.task.kind == "classify":
        yield (
            f"Entities whose label changes over time: {summary['changing_labels']:,}. classify learns only "
            'from each one\'s last label. For a PD at every date, set kind = "hazard".'
        )
    if "horizons" in summary:
        yield (
            f"Period: {summary['period'] or 'one step of the times'}. The file spans {summary['periods']:,}. "
            f"Horizons: {', '.join(map(str, summary['horizons']))}. Defaults: {summary['defaults']:,}."
        )
        advice = "" if summary["examples"] else ". Shorten task.horizons, or bring a longer history"
        yield f"Rows whose outcome is known at every horizon: {summary['examples']:,}{advice}."


def _print_summary(summary: dict[str, Any], job: "Job") -> None:
    owners = "" if job.data.entity is None else f" of {summary['entities']:,} entities"
    typer.echo(f"Read {summary['rows']:,} rows{owners}, from {summary['first']} to {summary['last']}.")
    for key, words in _COUNTS.items():
        if summary.get(key):
            typer.echo(f"{words}: {summary[key]:,}")
    keys = ("count", "missing", "mean", "min", "max")
    rows = ([name, *map(column.get, keys)] for name, column in summary["columns"].items())
    print_table(["Column", "Values", "Missing", "Mean", "Lowest", "Highest"], rows)
    if "categories" in summary:
        rows = (
            [name, each["count"], sum(map(bool, each["levels"].values()))]
            for name, each in summary["categories"].items()
        )
        print_table(["Category", "Values", "Levels found"], rows)
    if "classes" in summary:
        print_table(["Class", "Entities"], summary["classes"].items())
    for finding in _findings(summary, job):
        typer.echo(finding)
    typer.echo("What would leave the site:")
    for line in summary["leaves_the_site"]:
        typer.echo(f"- {line}")
    if summary["needs_approval"]:
        typer.echo(summary["needs_approval"])


def register(app: typer.Typer) -> None:
    app.command()(check)
    app.command()(draft)
