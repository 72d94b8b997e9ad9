"""The Flower ServerApp. Its run config is described in esnfed_deploy/app/pyproject.toml."""

import hashlib
from contextlib import nullcontext
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from esnfed_core.errors import EsnfedError, TryLater
from esnfed_core.files import write_atomically
from esnfed_protocols.job import Job
from esnfed_server.continual import following
from esnfed_server.dry_run import dry_run
from esnfed_server.kit import DRY_RUN_FILE, TRY_LATER, HubKit
from esnfed_server.run import train
from esnfed_server.transport.grid import GridTransport, nodes_by_key
from esnfed_server.transport.invitations import open_stream

app = ServerApp()


def say(line: str) -> None:
    """Flower relays what a ServerApp prints to whoever follows the run."""
    print(line, flush=True)


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    if not all(config[key] for key in ("hub", "job", "out")):
        raise EsnfedError("Set hub, job and out in the run config, as paths on the hub's machine.")
    kit, job, out = HubKit(Path(str(config["hub"]))), Job.load(str(config["job"])), Path(str(config["out"]))
    consortium = kit.consortium()
    # The same job finds the same checkpoint, which serves only if every site's data is the same too.
    checkpoint = kit.checkpoints / hashlib.sha256(job.model_dump_json().encode()).hexdigest()
    run_id = str(config["run"] or context.run_id)
    messages = GridTransport(grid, nodes_by_key(grid, consortium), say)
    with open_stream(messages, kit, consortium) if config["stream"] else nullcontext(messages) as transport:
        if config.get("dry-run"):
            answers = dry_run(
                following(job), transport, consortium.roster, run_id=run_id, kit=kit, progress=say
            )
            return write_atomically({out / DRY_RUN_FILE: answers.model_dump_json().encode()})
        try:
            train(
                job,
                transport,
                consortium.roster,
                out,
                run_id=run_id,
                kit=kit,
                checkpoint=checkpoint,
                progress=say,
            )
        except TryLater as error:
            # Of a failure, Flower keeps only the text.
            raise TryLater(f"{TRY_LATER}{error}") from None
    return None
