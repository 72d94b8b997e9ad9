"""Commands that use a trained model."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from esnfed_cli.output import notes_printed, print_scores
from esnfed_core.errors import EsnfedError

if TYPE_CHECKING:
    from esnfed_core.models.model import Model
    from esnfed_core.models.readouts import Link
    from esnfed_core.tables.settings import FileSettings

ModelPath = Annotated[Path, typer.Argument(help="A model file, or the folder of a run.")]
DataPath = Annotated[Path, typer.Argument(help="A CSV, TSV, Parquet or xlsx file.")]
PolicyPath = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A site's policy, for its own column names.")
]
LanguageModel = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Where a fedresprompt model's language model is, if it moved."),
]


def predict(
    model: ModelPath,
    data: DataPath,
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="Where the predictions go.")],
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Go on from this state if it exists, and update it.")
    ] = None,
    latest: Annotated[bool, typer.Option("--latest", help="Write only the last period's rows.")] = False,
    reasons: Annotated[
        int, typer.Option(metavar="N", help="Name the N inputs that raise each score most.")
    ] = 0,
    policy: PolicyPath = None,
    language_model: LanguageModel = None,
) -> None:
    """Score new data with a model."""
    from esnfed_core.models.model import load_model
    from esnfed_core.tables import write_csv

    if out.resolve() in {path.resolve() for path in (model, data, state, policy) if path is not None}:
        raise EsnfedError(f"--out would overwrite {out}, which this command reads. Choose another name.")
    if out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".safetensors"):
        raise EsnfedError(f"Predictions are written as CSV, so {out} would mislead. Give it a .csv name.")
    trained, file = load_model(model), file_settings(policy)
    scorer = None if state is None else trained.scorer(state if state.exists() else None)
    with notes_printed():
        if scorer is None:
            predictions = trained.predict(
                data, file=file, link=_link(trained, language_model), reasons=reasons, latest=latest
            )
        else:
            predictions = scorer.score(data, file=file, reasons=reasons, latest=latest)
    if predictions.is_empty():
        return typer.echo(f"No row is later than those already scored, so {out} is left as it was.")
    if scorer is not None and state is not None and not state.exists():
        if not scorer.is_warm:
            raise EsnfedError(
                f"There is no state at {state}, and a new one needs a history of over {trained.warm_up} "
                "rows. Check the path, or give the earlier rows too."
            )
        typer.echo(f"Starting a new state in {state}")
    # In this order, a failure can repeat rows but never skip them.
    write_csv(predictions, out)
    if scorer is not None and state is not None:
        scorer.save(state)
    typer.echo(f"Wrote {len(predictions):,} {'row' if len(predictions) == 1 else 'rows'} to {out}")
    if trained.warm_up and "prediction" in predictions and (blank := predictions["prediction"].null_count()):
        typer.echo(f"{blank:,} are blank: a history's first {trained.warm_up} rows only warm the model up.")
    outside = (predictions["outside_range"] > 0).sum() if "outside_range" in predictions else 0
    if 2 * outside > len(predictions):
        typer.echo(f"In {outside:,} an input is outside the training range, and counts only as its end.")
    return None


def evaluate(
    model: ModelPath,
    data: DataPath,
    out: Annotated[Path, typer.Option(metavar="DIR", file_okay=False, help="Where the report goes.")],
    policy: PolicyPath = None,
    language_model: LanguageModel = None,
) -> None:
    """Report on a model against new data, with input drift."""
    from esnfed_core.files import write_atomically
    from esnfed_core.models import monitoring
    from esnfed_core.models.model import load_model
    from esnfed_core.models.results import RECORD_FILE, REPORT_FILE
    from esnfed_core.report import render_report

    if (out / RECORD_FILE).exists():
        raise EsnfedError(f"{out} holds a training run, whose report would be lost. Choose another folder.")
    trained = load_model(model)
    record = monitoring.evaluate(
        trained, data, file=file_settings(policy), link=_link(trained, language_model)
    )
    page, scores = render_report(trained, record, "evaluation"), json.dumps(record, indent=1)
    write_atomically({out / REPORT_FILE: page.encode(), out / "evaluation.json": scores.encode()})
    print_scores(record["metrics"])
    for note in record["notes"]:
        typer.echo(note)
    if drifted := [name for name, drift in record["drift"].items() if drift["drifted"]]:
        typer.echo(f"Drifted since training: {', '.join(drifted)}")
    typer.echo(f"Wrote report.html and evaluation.json to {out}")


def shift(
    model: ModelPath,
    data: DataPath,
    rate: Annotated[
        float, typer.Option(help="The long-run default rate over the first horizon, as in 0.02.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.safetensors", dir_okay=False, help="The new model.")],
    policy: PolicyPath = None,
) -> None:
    """Shift a model so that its mean PD over a portfolio is a long-run default rate."""
    from esnfed_core.models.model import load_model

    if out.exists():
        raise EsnfedError(f"{out} exists, and would be lost. Choose another name.")
    with notes_printed():
        shifted = load_model(model).shifted_to(rate, data, file=file_settings(policy))
    shifted.save(out)
    typer.echo("The mean PD was {before:.3%}, and is now {rate:.3%}.".format(**shifted.about["long_run"]))
    typer.echo(f"Wrote {out}")


def inspect(
    model: ModelPath, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show what a model needs, and how it was trained."""
    import tomli_w

    from esnfed_core.models.model import load_model

    description = load_model(model).describe()
    typer.echo(json.dumps(description, indent=1) if as_json else tomli_w.dumps(_without_nulls(description)))


def _without_nulls(table: dict[str, object]) -> dict[str, object]:
    kept = {key: value for key, value in table.items() if value is not None}
    return {key: _without_nulls(value) if isinstance(value, dict) else value for key, value in kept.items()}


def file_settings(policy: Path | None) -> "FileSettings | None":
    if policy is None:
        return None
    from esnfed_client.guards.policy import Policy

    return Policy.load(policy).file


def _link(model: "Model", language_model: str | None) -> "Link | None":
    if not model.needs_link:
        return None
    from esnfed_server.language_model import link_of

    return link_of(model, language_model)


def register(app: typer.Typer) -> None:
    for command in (predict, evaluate, shift, inspect):
        app.command()(command)
