"""What commands print."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from esnfed_client.guards.policy import Policy
    from esnfed_protocols.job import Job


def progress_printer() -> Callable[[str], None]:
    began = time.monotonic()
    return lambda line: typer.echo(f"{time.monotonic() - began:5.1f} s  {line}", err=True)


@contextmanager
def notes_printed() -> Iterator[None]:
    """Warnings as plain lines."""
    with warnings.catch_warnings(record=True) as notes:
        yield
    for note in notes:
        typer.echo(f"Note: {note.message}", err=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (
        Column(name, justify="right" if at else "left", overflow="fold") for at, name in enumerate(header)
    )
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_cell, row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def measures_of(metrics: Mapping[str, Any]) -> dict[str, str]:
    if "brier" in metrics:
        # Where one of two classes is rare, always naming the other is accurate.
        last = (
            {"average_precision": "Average precision"}
            if "actual_rate" in metrics
            else {"accuracy": "Accuracy"}
        )
        return {"auc": "AUC", "brier": "Brier"} | {key: last[key] for key in last.keys() & metrics.keys()}
    return {"rmse": "RMSE"} | ({"mase": "MASE"} if "mase" in metrics else {"mae": "MAE"})


def print_scores(metrics: Mapping[str, Any] | None) -> None:
    if metrics is None:
        return
    measures = measures_of(metrics)
    contenders = {"This model": metrics, **metrics["baselines"]}
    rows = ([name, *(scores.get(key) for key in measures)] for name, scores in contenders.items())
    print_table([f"On {metrics['examples']:,} examples", *measures.values()], rows)
    if metrics.get("auc_margin", 0) >= 0.0005:
        typer.echo(
            "The 95% interval of the model's AUC is {:.3f} to {:.3f}.".format(*metrics["auc_interval"])
        )
    if verdict := metrics.get("verdict"):
        typer.echo(f"Against the strongest alternative ({verdict['against']}): {verdict['result']}.")


def print_record(record: Mapping[str, Any]) -> None:
    """A run.json, in brief."""
    print_scores(record["metrics"])
    if record["fit"].get("converged") is False:
        typer.echo(f"Training stopped after {record['rounds']} rounds without converging.")
    for note in record.get("notes", ()):
        typer.echo(note)


def approval_line(job: "Job", policies: Sequence["Policy"]) -> str | None:
    """Says so if sites with these policies, or else with default ones, would need to approve the job."""
    from esnfed_client.guards.policy import Policy

    for policy in policies or [Policy.default_for(job)]:
        if needed := policy.approval_needed(job):
            return f"Real sites would need to approve this job (`esnfed site approve`): {needed.because}."
    return None


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:#.4g}"
    return f"{value:,}" if isinstance(value, int) else "-" if value is None else str(value)
