"""The launcher's process. Its standard output carries progress, and all else goes to a log."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from esnfed_core.errors import EsnfedError
from esnfed_deploy.processes import exit_with_parent
from esnfed_simulations.engine import SimulatedSite
from esnfed_simulations.flower.launcher import ERROR_FILE, LOG_FILE, ORDER_FILE, Order


def _drive(home: Path) -> None:
    to_launcher = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1, encoding="utf-8")
    with (home / LOG_FILE).open("wb") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())

    from flwr.app import Context
    from flwr.serverapp import Grid, ServerApp

    from esnfed_deploy.adapter.simulation import run_on_ray
    from esnfed_simulations.flower import client_app
    from esnfed_simulations.flower.server_app import train_on_grid

    order = Order.model_validate_json((home / ORDER_FILE).read_bytes())
    sites = [SimulatedSite(**dict(site)) for site in order.sites]
    server_app = ServerApp()

    @server_app.main()
    def main(grid: Grid, context: Context) -> None:
        try:
            train_on_grid(grid, order.job, sites, order.out, lambda line: print(line, file=to_launcher))
        except Exception as error:
            _fail(home, str(error) if isinstance(error, EsnfedError) else f"The run failed with {error!r}.")
        # Ray's processes end with this one. An orderly shutdown would only add seconds.
        os._exit(0)

    try:
        run_on_ray(server_app, client_app.app, len(sites), home)
    except Exception as error:
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        _fail(home, f"Ray did not start: {' '.join(str(error).split())}")


def _fail(home: Path, reason: str) -> NoReturn:
    (home / ERROR_FILE).write_text(reason, encoding="utf-8")
    os._exit(1)


if __name__ == "__main__":
    exit_with_parent()
    _drive(Path(sys.argv[1]))
