"""Runs the installed ServerApp once. The hub starts it early, so its imports cost a run nothing."""

import logging
import os
import select
import signal
import sys
from importlib import import_module

from esnfed_core.errors import EsnfedError
from esnfed_deploy.processes import exit_with_parent
from esnfed_protocols.logs import start_logging

log = logging.getLogger("esnfed_deploy.worker")


def _serve_one_run() -> None:
    from flwr.app import Context
    from flwr.serverapp import Grid

    from esnfed_core import report
    from esnfed_deploy.adapter.runtime import serve_run
    from esnfed_server.app import app

    def run_app(grid: Grid, context: Context) -> str:
        log.info("Run %s starts.", context.run_config["run"])
        try:
            app(grid, context)
        except EsnfedError as error:
            log.error("%s", error)
            return str(error)
        except Exception as error:
            log.exception("The run failed.")
            return f"The run failed at the hub with {error!r}. The hub's log has the details."
        log.info("Run %s is complete.", context.run_config["run"])
        return ""

    import_module("esnfed_server.learn")
    if not select.select([sys.stdin], [], [], 0)[0]:  # a run that is waiting already comes first
        report.preload()
    start_logging(as_json="--json" in sys.argv)
    # These are secrets, so they do not come on the command line.
    if task := sys.stdin.readline():
        exit_with_parent()
        access, token = task.split()
        serve_run(access, token, run_app)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the hub, which then ends this process
    _serve_one_run()
    os._exit(0)
