"""`esnfed verify`: an auditor's check of an exact run."""

from pathlib import Path
from typing import Annotated

import typer

from esnfed_cli.parties import HubFolder, JobFile
from esnfed_core.errors import EsnfedError


def verify(
    hub: HubFolder,
    run: Annotated[str, typer.Argument(help='"run" in run.json, as `esnfed site status` lists it.')],
    job: JobFile,
    sites: Annotated[
        list[Path], typer.Argument(metavar="SITE...", help="For each member, its card.toml and audit.jsonl.")
    ],
    tolerance: Annotated[
        float, typer.Option(min=0, max=0.1, help="The relative difference to put down to rounding.")
    ] = 1e-5,
) -> None:
    """Prove that the hub ran this job in an exact run, and asked nothing else."""
    from esnfed_deploy.verifying.verify import verify as check
    from esnfed_protocols.digest import SHOWN_DIGITS
    from esnfed_protocols.job import Job
    from esnfed_protocols.messages import printable
    from esnfed_protocols.roster import listed

    try:
        verdict = check(hub, run, Job.load(job), sites, tolerance)
    except EsnfedError as error:
        # It may quote the hub's words.
        raise EsnfedError(printable(str(error))) from None
    extent = "holds" if verdict.finished else "was abandoned, and holds as far as it went"
    lines = [
        f"Run {run} {extent}. The hub asked {listed(verdict.sites) or 'the sites'} for the {verdict.n_sums} "
        f"sums that job {verdict.job[:SHOWN_DIGITS]} calls for, and nothing else.",
        f"The model that reached {listed(verdict.delivered)} is the job's result."
        if verdict.delivered
        else "No model reached the sites.",
        f"The largest relative difference was {verdict.largest_difference:.1g}, within a tolerance of "
        f"{tolerance:g} for rounding.",
    ]
    for line in [*lines, *verdict.notes]:
        typer.echo(printable(line))


def register(app: typer.Typer) -> None:
    app.command()(verify)
