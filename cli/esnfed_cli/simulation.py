"""Commands that run a whole federation on this machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from esnfed_cli.output import approval_line, measures_of, print_record, print_table, progress_printer
from esnfed_cli.parties import JobFile
from esnfed_core.systems import require_unix

if TYPE_CHECKING:
    from esnfed_simulations import Run

Out = Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Where the model and report go.")]


def demo(out: Out = Path("out/demo")) -> None:
    """Train a default-risk model across five banks, over real Flower processes."""
    from esnfed_simulations.demo import exact_auc, run_demo

    run = run_demo(out, progress_printer())
    _print_run(run, out)
    typer.echo(f"Scored without noise, as only a simulation can be, its AUC is {exact_auc(run):.4f}.")


def simulate(
    job: JobFile,
    data: Annotated[list[Path], typer.Argument(help="One file for each site, or one to share out.")],
    out: Out,
    sites: Annotated[int | None, typer.Option(metavar="N", help="Share one file out among N sites.")] = None,
    engine: Annotated[str, typer.Option(metavar="local|flower|network", help="Where sites run.")] = "local",
    partition: Annotated[str, typer.Option(help="even, time, column:NAME or dirichlet:ALPHA.")] = "even",
    policy: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Once for all sites, or once for each file.")
    ] = None,
) -> None:
    """Run a job with simulated sites."""
    import esnfed_simulations
    from esnfed_client.guards.policy import Policy
    from esnfed_protocols.job import Job

    if engine in ("flower", "network"):
        require_unix(f"The {engine} engine")
    rules = [Policy.load(path) for path in policy or ()]
    run = esnfed_simulations.simulate(
        job, data, out, sites, engine, partition=partition, policy=rules, progress=progress_printer()
    )
    _print_run(run, out)
    if line := approval_line(Job.load(job), rules):
        typer.echo(line)


def _print_run(run: "Run", out: Path) -> None:
    scores = {name: own for name, own in run.own_scores.items() if own is not None}
    if len(scores) > 1:
        first = next(iter(scores.values()))
        measures = dict(list(measures_of(first).items())[:2])
        if len(run.model.task.labels or ()) > 2:
            measures = {"accuracy": "Accuracy", "brier": "Brier"}
        models = {name: _models_of(own) for name, own in scores.items()}
        header = [f"{name}\n{who}" for name in measures.values() for who in _models_of(first)]
        rows = (
            [name, own["examples"], *(each.get(key) for key in measures for each in models[name].values())]
            for name, own in scores.items()
        )
        print_table(["Site", "Held out", *header], rows)
    print_record(run.record)
    typer.echo(f"Wrote the model, run.json and report.html to {out}")


def _models_of(own: dict[str, Any]) -> dict[str, dict[str, Any]]:
    (alone,) = own["baselines"].values()
    return {"alone": alone, "shared": own} | ({"tuned": own["tuned"]} if "tuned" in own else {})


def register(app: typer.Typer) -> None:
    app.command()(demo)
    app.command()(simulate)
