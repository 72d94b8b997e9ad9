"""A site's own report, made apart from its replies.

Its time, its memory and its failure all follow the site's records, so the hub may see none of them. A thread
would not do: a stock SuperNode ends its process with each message, and ours restarts after each run.
"""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from esnfed_client.faults import keep_details
from esnfed_client.guards.policy import Policy
from esnfed_client.release import REPORT_DUE_FILE, open_workspace
from esnfed_client.workspace import Workspace
from esnfed_core.models.results import REPORT_FILE, VALIDATED_FILE
from esnfed_core.tables import Source
from esnfed_protocols.logs import logs_json, start_logging

_MODULE = "esnfed_client.reporting"
_NICENESS = 10
logger = logging.getLogger(_MODULE)


def write_report(workspace: Workspace) -> None:
    """From the run's own workspace, whose features are still at hand."""
    with _reporting(workspace.results):
        workspace.write_report()


def write_due_report(site: str, data: Source, policy: Policy, folder: Path, run: str) -> None:
    """From the table afresh, if the run's report is still due."""
    due = folder / "runs" / run / REPORT_DUE_FILE
    if due.exists():
        with _reporting(due.parent):
            open_workspace(due.read_bytes(), run, site, data, policy, folder).write_report()


@contextmanager
def _reporting(results: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        keep_details(error, results, "This site could not finish its own report")
    else:
        logger.info("This site's own report is in %s", results / REPORT_FILE)
    for name in (REPORT_DUE_FILE, VALIDATED_FILE):
        (results / name).unlink(missing_ok=True)


def start_report(site: str, data: Path, policy: Path, workspace: Workspace) -> None:
    """In a process that nothing waits for. It shares this one's log, and outlasts it. Never raises."""
    arguments = [
        site,
        data,
        policy,
        workspace.folder,
        workspace.results.name,
        "json" if logs_json() else "text",
    ]
    command = [sys.executable, "-P", "-m", _MODULE, *map(str, arguments)]
    try:
        child = os.posix_spawn(sys.executable, command, os.environ, setsigmask=[signal.SIGINT])
        os.setpriority(os.PRIO_PROCESS, child, os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS)
    except OSError as error:
        logger.error("%s could not start its own report: %s", site, error.strerror)


def _main(site: str, data: str, policy: str, folder: str, run: str, log_format: str) -> None:
    start_logging(log_format == "json")
    # One at a time, so that runs in quick succession do not add up their memory.
    with FileLock(Path(folder, "report.lock")):
        write_due_report(site, Path(data), Policy.load(Path(policy)), Path(folder), run)


if __name__ == "__main__":
    _main(*sys.argv[1:])
