"""The entry point. Commands import what they need when they run, so that --help is instant."""

import io
import signal
import sys
from typing import Annotated

import typer

from esnfed_cli import audit, budget, files, history, hub, models, simulation, site, training, verify
from esnfed_core.errors import EsnfedError, TryLater
from esnfed_core.systems import require_unix

_TRY_LATER = 75  # EX_TEMPFAIL
_ON_ANY_SYSTEM = ("check", "draft", "simulate", "predict", "evaluate", "inspect")

app = typer.Typer(
    help="Train one Echo State Network across institutions that cannot share their records.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for commands in (simulation, files, models, hub, site, training, history, audit, budget, verify):
    commands.register(app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(version("esnfed-flower"))
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    if context.invoked_subcommand not in _ON_ANY_SYSTEM and "--help" not in sys.argv:
        require_unix(f"esnfed {context.invoked_subcommand}")


def main() -> None:
    # Being told to stop unwinds like Ctrl-C, so that child processes and drafts are cleaned up.
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(stop) is not signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Windows' own encodings have no ε
    try:
        app(prog_name="esnfed")
    except TryLater as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(_TRY_LATER)
    except (EsnfedError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory. Use a smaller reservoir.size, or fewer validation.folds.")
