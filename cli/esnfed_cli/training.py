"""Commands that train on a real deployment: `train`, `stop` and `provision`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from esnfed_cli.output import print_record, progress_printer
from esnfed_cli.parties import ABSENCES, HOST, PORT, STREAM_PORT, HubFolder, JobFile, hub_kit
from esnfed_core.errors import EsnfedError, TryLater

if TYPE_CHECKING:
    from esnfed_protocols.job import Job
    from esnfed_server.kit import HubKit


def train(
    folder: HubFolder,
    job: JobFile,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the model, run.json and the report.")
    ] = None,
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for the hub to start.")] = 0,
    stream: Annotated[bool, typer.Option(help="Without it, rounds go as slower Flower messages.")] = True,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only ask whether each site would accept.")
    ] = False,
) -> None:
    """Train on a running hub, from the hub's own machine. Exit status 75 means: try again later."""
    from esnfed_core.files import check_writable
    from esnfed_core.models.results import RECORD_FILE
    from esnfed_deploy.runs import dry_run_at_hub, train_at_hub
    from esnfed_protocols.job import Job

    kit, settings, progress = hub_kit(folder), Job.load(job), progress_printer()
    if out is not None:
        check_writable(out)
    if dry_run:
        return _print_dry_run(
            kit, settings, dry_run_at_hub(kit, settings, progress, wait=wait, stream=stream)
        )
    if out is None:
        raise typer.BadParameter("name a folder for the result.", param_hint="--out")
    train_at_hub(kit, settings, out, progress, wait=wait, stream=stream)
    print_record(json.loads((out / RECORD_FILE).read_bytes()))
    return print(f"The model, run.json and report.html are in {out}.")


def stop(
    folder: HubFolder,
    run: Annotated[str | None, typer.Argument(help="By default the one in progress.")] = None,
) -> None:
    """Stop a run. Training the same job again continues from its checkpoint."""
    from esnfed_deploy.runs import stop_run

    print(f"Stopped run {stop_run(hub_kit(folder), run)}.")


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


def _print_dry_run(kit: "HubKit", job: "Job", answers: bytes) -> None:
    from esnfed_deploy.adapter.control import control
    from esnfed_server.dry_run import DryRun
    from esnfed_server.traffic import upload_estimate

    found = DryRun.model_validate_json(answers)
    with control(kit) as hub:
        presence = hub.presence()
    for name, verdict in found.sites.items():
        print(f"{name} {verdict.answer}" + (f" (esnfed {verdict.release})." if verdict.release else "."))
        for note in verdict.notes:
            print(f"- {note[:1].upper()}{note[1:].rstrip('. ')}.")
        if verdict.answer == "does not answer" and (seen := presence.get(name)):
            is_logged_in = seen.state == "connected"
            print("- It is logged in, so read its log." if is_logged_in else f"- It is {seen}")
    privacy = job.privacy
    spend = (
        "no ε, as the job is exact"
        if privacy.epsilon is None
        else f"ε = {privacy.epsilon:g} at δ = {privacy.delta:g}"
    )
    print(
        f"Each site would send roughly {float(f'{upload_estimate(job):.2g}'):,.0f} bytes, and spend {spend}."
    )
    if found.failure:
        raise (TryLater if found.try_later else EsnfedError)(f"The run would fail. {found.failure}")
    print("The run can start. This dry run has spent and released nothing.")


def register(app: typer.Typer) -> None:
    for command in (train, stop, provision):
        app.command()(command)
