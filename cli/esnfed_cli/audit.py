"""`esnfed audit`: what has left a site."""

from pathlib import Path
from typing import Annotated

import typer

from esnfed_core.errors import EsnfedError

# The other entries are acknowledgements.
_WORDS = {
    "opened": "opened the run",
    "checked": "answered a dry run",
    "answered": "sent unmasked",
    "uploaded": "sent masked",
    "other roster": "was absent",
    "refused": "refused",
    "approved": "approved",
    "withdrawn": "withdrawn",
}


def audit(
    log: Annotated[Path, typer.Argument(help="A site's folder, or its audit.jsonl.")],
    run: Annotated[str | None, typer.Option(help="List only this run.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List acknowledgements too.")] = False,
) -> None:
    """List what has left a site, and verify its audit log's hash chain."""
    from esnfed_client.guards.audit import AUDIT_FILE, AuditLog
    from esnfed_protocols.messages import printable
    from esnfed_protocols.roster import listed

    count, latest, runs = 0, "none", set()
    for entry in AuditLog(log / AUDIT_FILE if log.is_dir() else log).entries():
        count, latest = count + 1, entry.hash
        runs.add(entry.run)
        if run in (None, entry.run) and (everything or entry.what in _WORDS):
            what = _WORDS.get(entry.what, entry.what) + (f": {entry.detail}" if entry.detail else "")
            cohort = f"  cohort {listed(entry.cohort)}" if entry.cohort else ""
            facts = f"{entry.time:%Y-%m-%d %H:%M:%S}Z  {entry.run}  {entry.reply_sha256[:12]}"
            typer.echo(printable(f"{facts}  {entry.size:>11,} B  {what}{cohort}"))
    typer.echo(f"The chain of {count:,} entries is intact. Its latest hash is {latest}")
    if run is not None and run not in runs:
        raise EsnfedError(f"The log holds no run named {run!r}. Leave out --run to see the runs' names.")


def register(app: typer.Typer) -> None:
    app.command()(audit)
