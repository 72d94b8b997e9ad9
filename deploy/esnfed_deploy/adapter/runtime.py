"""Flower's Runtime API, through which a ServerApp's process takes its run and reports on it."""

import io
import logging
from collections.abc import Callable
from contextlib import redirect_stdout
from queue import Queue

from flwr.app import Context
from flwr.common.constant import SubStatus
from flwr.common.serde import context_from_proto, run_from_proto
from flwr.proto.runtime_pb2 import PullTaskInputRequest, PushTaskOutputRequest
from flwr.serverapp import Grid
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.logger import start_log_uploader, stop_log_uploader
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from esnfed_deploy.adapter.clients import RuntimeClient

log = logging.getLogger(__name__)


class _RunLog(io.StringIO):
    """Sends printed lines to whoever follows the run, and to the hub's own log."""

    def __init__(self, uploads: Queue[str | None]) -> None:
        super().__init__()
        self._uploads = uploads

    def write(self, text: str) -> int:
        for line in filter(None, text.splitlines()):
            log.info("%s", line)
            self._uploads.put(f"{line}\n")
        return len(text)


def serve_run(access: str, token: str, main: Callable[[Grid, Context], str]) -> None:
    """Call `main`, which returns why it failed, or nothing. The run's bundle is never opened."""
    grid = HttpGrid(token=token)
    client = grid._client = RuntimeClient(
        access, RuntimeTokenHttpInterceptor(token=token), retries=grid._retry_invoker
    )
    task = client.PullTaskInput(PullTaskInputRequest())
    run, context = run_from_proto(task.run), context_from_proto(task.context)
    TaskIdentity.task_id, TaskIdentity.run_id = task.task_id, run.run_id
    TaskIdentity.node_id = context.node_id
    context.run_config = run.override_config
    grid.set_run(run)

    uploads: Queue[str | None] = Queue()
    uploader = start_log_uploader(uploads, node_id=0, run_id=run.run_id, client=client)
    with redirect_stdout(_RunLog(uploads)):
        failure = main(grid, context)
    stop_log_uploader(uploads, uploader)
    outcome = SubStatus.FAILED if failure else SubStatus.COMPLETED
    client.PushTaskOutput(PushTaskOutputRequest(sub_status=outcome, details=failure))
