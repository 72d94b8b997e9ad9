"""The hub: a SuperLink behind two sockets, and one run at a time in a process of its own."""

import asyncio
import logging
import os
import secrets
import signal
import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import uvicorn
from starlette.types import ASGIApp

from esnfed_core.errors import EsnfedError
from esnfed_core.files import write_atomically
from esnfed_deploy.presence import Presence
from esnfed_deploy.processes import end, spawn
from esnfed_protocols.consortium import join_address
from esnfed_protocols.logs import start_logging
from esnfed_server.kit import HubKit

if TYPE_CHECKING:
    from esnfed_deploy.adapter.superlink import SuperLink
    from esnfed_deploy.history import RunHistory

log = logging.getLogger(__name__)

TICK_SECONDS = 0.05
ROSTER_CHECK_SECONDS = 0.5


class _Worker:
    """Always holds a process that is ready for the next run."""

    def __init__(self, json_logs: bool) -> None:
        self._command = ["esnfed_deploy.worker", *(["--json"] if json_logs else [])]
        self.process = spawn(*self._command, own_group=False)

    def replace(self) -> None:
        end(self.process)
        self.process = spawn(*self._command, own_group=False)


def serve_hub(
    kit: HubKit, *, json_logs: bool = False, metrics: str | None = None, unix_socket: bool = False
) -> None:
    """Serve until interrupted.

    With `unix_socket`, commands reach the hub through its folder, and so need not share its loopback.
    """
    consortium = kit.consortium()
    if kit.expiry() < datetime.now(UTC):
        raise EsnfedError(
            f"The hub's certificate expired on {kit.expiry():%Y-%m-%d}. Run `esnfed hub renew`."
        )
    with _listen(kit.listen(), consortium.port) as public, _listen_privately(kit, unix_socket) as private:
        _listen(kit.listen(), consortium.stream_port).close()
        worker = _Worker(json_logs)
        try:
            asyncio.run(_serve(kit, public, private, worker, json_logs, metrics))
        finally:
            end(worker.process)
            kit.control_file.unlink(missing_ok=True)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise EsnfedError(
            f"Cannot listen on {join_address(host, port)}: {reason}. "
            "Is the hub already running? If not, free the port, or move the hub with `esnfed hub renew`."
        ) from None
    # Connections inherit this. Without it each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _listen_privately(kit: HubKit, unix_socket: bool) -> socket.socket:
    if not unix_socket:
        return _listen("127.0.0.1", 0)
    path = kit.folder / "control.socket"
    try:
        path.unlink(missing_ok=True)
        return socket.create_server(str(path), family=socket.AF_UNIX)
    except OSError as error:
        raise EsnfedError(f"Cannot listen on {path}: {error}. Leave out --unix-socket.") from None


async def _serve(
    kit: HubKit,
    public: socket.socket,
    private: socket.socket,
    worker: _Worker,
    json_logs: bool,
    metrics: str | None,
) -> None:
    # Imported here, so that the worker loads on another core meanwhile.
    from esnfed_deploy.adapter.superlink import FLEET_PATHS, SuperLink
    from esnfed_deploy.gates import ExpiringConnection, private_gate, public_gate, with_presence
    from esnfed_deploy.health import hub_findings
    from esnfed_deploy.history import RunHistory

    start_logging(json_logs)
    link = SuperLink()
    secret = secrets.token_urlsafe()
    own = private.getsockname()
    control_address = f"{own if private.family == socket.AF_UNIX else join_address(*own)}/{secret}"
    history, keys = RunHistory(kit), dict[str, bytes]()
    history.mark_interrupted()

    def presence() -> dict[str, Presence]:
        return link.calls.presence(keys.copy())

    if metrics is not None:
        from esnfed_deploy.metrics import hub_metrics, serve_metrics

        serve_metrics(metrics, lambda: hub_metrics(kit, presence))
    tls = {"ssl_certfile": kit.certificate_file, "ssl_keyfile": kit.key_file}
    try:
        fleet = await _start_http(
            public_gate(link.app, FLEET_PATHS, link.refusal_of), public, http=ExpiringConnection, **tls
        )
    except (ssl.SSLError, FileNotFoundError):
        raise EsnfedError(f"{kit.key_file} does not fit the certificate. Run `esnfed hub renew`.") from None
    control = await _start_http(private_gate(with_presence(link.app, presence), secret), private)
    write_atomically({kit.control_file: control_address.encode()}, private=True)

    log.info("The hub is listening on %s.", join_address(*public.getsockname()[:2]))
    for finding in hub_findings(kit):
        log.warning("%s", finding.text)
    try:
        duties = asyncio.gather(
            fleet.main_loop(),
            control.main_loop(),
            _follow_roster(kit, link, keys),
            _run_jobs(link, worker, control_address, history),
        )
        # An interrupt that was raised inside a request would be taken for that request's error.
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, duties.cancel)
        with suppress(asyncio.CancelledError):
            await duties
    finally:
        # Requests that are cut off by the shutdown are not worth a traceback each.
        for source in ("uvicorn.error", "py.warnings", "flwr", "asyncio"):
            logging.getLogger(source).disabled = True


async def _start_http(app: ASGIApp, listener: socket.socket, **options: Any) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=30,
        **options,
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    return server


async def _follow_roster(kit: HubKit, link: "SuperLink", keys: dict[str, bytes]) -> None:
    """Adding or revoking a site needs no restart. `keys` is kept at each site's node key."""
    in_force = complaint = None
    while True:
        try:
            if (edition := _edition(kit.roster_file)) is None or edition != in_force:
                cards = kit.consortium().sites
                keys.clear()
                keys.update({card.name: card.node_key.encode() for card in cards})
                link.register_only(set(keys.values()))
                log.info("The roster holds: %s.", ", ".join(card.name for card in cards))
                in_force, complaint = edition, None
        except EsnfedError as error:
            # The change may have been a revocation, so the earlier roster cannot stay in force.
            link.suspend()
            if complaint != str(error):
                log.error("No site is let in until the roster can be read. %s", error)
            in_force, complaint = None, str(error)
        await asyncio.sleep(ROSTER_CHECK_SECONDS)


def _edition(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = file.stat()
        return status.st_ino, status.st_ctime_ns
    return None


async def _run_jobs(link: "SuperLink", worker: _Worker, control_address: str, history: "RunHistory") -> None:
    while True:
        while not (task := link.claim_run()):
            await asyncio.sleep(TICK_SECONDS)
        task_id, token = task
        if not (run := link.run_of(task_id)).is_dry:
            history.record(run.name, "running")
        if worker.process.poll() is not None:
            worker.replace()
        assert worker.process.stdin
        with suppress(BrokenPipeError):
            worker.process.stdin.write(f"{control_address} {token}\n".encode())
        while worker.process.poll() is None and not link.is_finished(task_id):
            await asyncio.sleep(TICK_SECONDS)
        status = worker.process.returncode
        worker.replace()
        link.release(
            task_id, f"The hub's training process died with status {status}. Check its log and memory."
        )
        if not (run := link.run_of(task_id)).is_dry:
            history.record(run.name, run.state, run.failure)
