"""`esnfed site approve`, `approvals` and `withdraw`: the jobs that a site answers on trust."""

import json
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from esnfed_cli.parties import JobFile, OwnPolicy, SiteFolder
from esnfed_core.errors import EsnfedError, Refusal

if TYPE_CHECKING:
    from esnfed_client.guards.policy import Policy
    from esnfed_protocols.job import Job

_EXACT = (
    "This job is exact, so approving it means trusting the hub to run it as written. "
    "A hub that cheats could read the records in these columns, one by one. "
    "`esnfed verify` shows afterwards whether it did.\n"
    "Even an honest hub can run it again, and two exact runs reveal the records that differ between them."
)
_WEAKLY_PRIVATE = (
    "This job adds noise, but promises less than this site asks for. "
    "A hub that cheats could read the records in these columns, as far as that ε and unit allow."
)


def approve(
    folder: SiteFolder,
    job: JobFile,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    policy: OwnPolicy = None,
    resumes: Annotated[
        str | None, typer.Option(metavar="RUN", help="The run that the job resumes, if not the latest.")
    ] = None,
    runs: Annotated[int | None, typer.Option(min=1, help="Answer only this many runs of it.")] = None,
    until: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="The last day on which to answer it.")
    ] = None,
) -> None:
    """Let this site answer a job that is not private enough for its policy."""
    from esnfed_client.guards.approvals import Approvals
    from esnfed_client.guards.policy import Policy
    from esnfed_client.kit import SiteKit
    from esnfed_protocols.digest import SHOWN_DIGITS, without_paths
    from esnfed_protocols.job import Job

    kit, last_day = SiteKit(folder), until.date() if until else None
    if last_day and last_day < date.today():
        raise EsnfedError(f"{last_day} is past. Give --until today's date or a later one.")
    name, rules, settings = kit.card().name, Policy.load(policy or kit.policy_file), Job.load(job)
    try:
        rules.check_job(settings)
    except Refusal as refusal:
        raise EsnfedError(f"{name} would refuse this job even if it were approved: {refusal}.") from None
    if (needed := rules.approval_needed(settings)) is None:
        return typer.echo(f"{name} answers this job without an approval: it is private for {rules.unit}.")
    if settings.reservoir.file is not None and not Path(settings.reservoir.file).exists():
        raise EsnfedError(
            f"The approval covers the reservoir in {settings.reservoir.file}, which is not here. "
            "Get that file from the hub's operator, and set reservoir.file to where you put it."
        )
    as_sent = without_paths(settings, resumes or _latest_run_unless_here(settings, folder))
    typer.echo("\n".join(_terms(as_sent, rules)))
    typer.echo(f"\n{name} needs an approval because {needed.because}.")
    typer.echo(_EXACT if settings.privacy.epsilon is None else _WEAKLY_PRIVATE)
    if not (yes or _confirmed()):
        raise EsnfedError("Nothing was approved. Answer y, or add --yes.")
    approval = Approvals(folder).grant(as_sent, runs, last_day)
    digest, limits = approval.digest[:SHOWN_DIGITS], f" ({approval.limits})" if runs or until else ""
    return typer.echo(f"Approved {digest}{limits}, until `esnfed site withdraw {folder} {digest}`.")


def approvals(folder: SiteFolder) -> None:
    """List the jobs that this site has approved."""
    from esnfed_client.guards.approvals import Approvals
    from esnfed_client.kit import SiteKit
    from esnfed_protocols.digest import SHOWN_DIGITS
    from esnfed_protocols.messages import printable

    name, listed = SiteKit(folder).card().name, Approvals(folder).listed()
    for each in listed:
        granted = f"{each.digest[:SHOWN_DIGITS]}  {each.time:%Y-%m-%d %H:%M}Z  {each.user}"
        typer.echo(printable(f"{granted}  {each.summary}  {each.limits}"))
    if not listed:
        typer.echo(f"{name} has approved no job.")


def withdraw(
    folder: SiteFolder, digest: Annotated[str, typer.Argument(help="As `esnfed site approvals` lists it.")]
) -> None:
    """Withdraw an approval. A run of that job gets no further answer."""
    from esnfed_client.guards.approvals import Approvals
    from esnfed_client.kit import SiteKit
    from esnfed_protocols.digest import SHOWN_DIGITS

    SiteKit(folder).card()
    typer.echo(f"Withdrew {Approvals(folder).withdraw(digest)[:SHOWN_DIGITS]}.")


def _latest_run_unless_here(job: "Job", folder: Path) -> str | None:
    """The folder that a job resumes is the hub's. A wrong guess only gives a digest that no run matches."""
    from esnfed_core.models.model import MODEL_FILE

    if job.resumes is None or Path(job.resumes).exists():
        return None
    if not (models := list(folder.glob(f"runs/*/{MODEL_FILE}"))):
        raise EsnfedError(
            'The job resumes a run that this site was not in. Ask the hub\'s operator for "run" in its '
            "run.json, and add --resumes RUN."
        )
    return max(models, key=lambda model: model.stat().st_mtime).parent.name


def _terms(job: "Job", policy: "Policy") -> Iterator[str]:
    """The job's file came from the hub, so none of its text may steer the terminal."""
    from esnfed_protocols.digest import SHOWN_DIGITS, chosen_settings, job_digest
    from esnfed_protocols.messages import printable
    from esnfed_server.disclosure import what_leaves

    yield f"Job {job_digest(job)[:SHOWN_DIGITS]}, less its timeouts and default settings:\n"
    for name, table in chosen_settings(job).items():
        for key, value in table.items():
            yield printable(f"    {name}.{key} = {json.dumps(value, ensure_ascii=False)}")
    columns = ", ".join(policy.own_names(job).values())
    is_wide = job.data.wide if policy.file.wide is None else policy.file.wide
    yield f"\nColumns that it reads: {'all of them' if is_wide else printable(columns)}"
    yield "What would leave the site:"
    yield from (f"- {line}" for line in what_leaves(job))


def _confirmed() -> bool:
    try:
        return typer.confirm("Approve it?")
    except typer.Abort:  # there is nobody to ask
        return False
