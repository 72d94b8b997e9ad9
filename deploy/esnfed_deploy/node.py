"""A site's Flower node. It only dials out, and gives every message to the installed ClientApp."""

import logging
import math
import os
import signal
import ssl
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import filelock
import httpx
from flwr.app import Context, RecordDict

from esnfed_client.app import app, open_site
from esnfed_client.kit import SiteKit
from esnfed_core import report
from esnfed_core.errors import EsnfedError
from esnfed_deploy.adapter.fleet import MESSAGE_LOST, Fleet
from esnfed_deploy.heartbeat import BEAT_SECONDS
from esnfed_protocols.logs import start_logging

log = logging.getLogger(__name__)

IDLE_POLL_SECONDS = 0.5
BUSY_POLL_SECONDS = 0.05
BUSY_FOR_SECONDS = 2.0
RETRY_SECONDS = 1.0
REST_SECONDS = 10.0

# By OpenSSL's verification code.
CERTIFICATE_FAULTS = {
    9: "is not valid yet. Check the clocks of this machine and of the hub.",
    10: "has expired. Ask the hub's operator to run `esnfed hub renew`.",
    62: "is for another host name. Ask the hub's operator for the current roster.",
    64: "is for another IP address. Ask the hub's operator for the current roster.",
}
NOT_PINNED = (
    "is not from the authority in this site's roster. Either the roster or the server is the wrong one."
)


def serve_site(config: Mapping[str, str], *, json_logs: bool = False, metrics: str | None = None) -> None:
    """Serve until interrupted, or until the hub turns out to be one that this site cannot work with.

    Once a run is over the process starts its own command line afresh. Nothing else makes Numba and Polars
    give their memory back, and no record or secret of the run stays in it.
    """
    start_logging(json_logs)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nothing waits for an own report, so the system reaps it
    kit = SiteKit(Path(config["kit"]))
    fleet = Fleet(kit.consortium(), kit.node_key())
    policy = open_site(_context(config, fleet, run_id=0)).policy
    if not Path(config["data"]).exists():
        raise EsnfedError(f"There is no data at {config['data']}. Check the path.")
    try:
        lock = filelock.FileLock(kit.folder / "node.lock").acquire(blocking=False)
    except filelock.Timeout:
        raise EsnfedError(f"The site in {kit.folder} is already running. Stop it first.") from None
    except OSError as error:
        raise EsnfedError(
            f"Cannot write in {kit.folder}: {error.strerror}. A site keeps its records there."
        ) from None
    over = threading.Event()
    with lock:
        if metrics is not None:
            from esnfed_deploy.metrics import serve_metrics, site_metrics

            serve_metrics(metrics, lambda: site_metrics(kit, Path(config.get("policy", kit.policy_file))))
        try:
            _log_in(fleet, kit)
            threading.Thread(target=_keep_beating, args=(fleet, kit, over), daemon=True).start()
            report.preload()  # now, while no run is waiting for the kernels
            _answer_until_rested(fleet, kit, config, 60 * policy.idle_minutes)
            # It stays logged in, so a message that comes meanwhile waits for it.
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        finally:
            over.set()
            kit.heartbeat_file.unlink(missing_ok=True)
            with suppress(httpx.HTTPError):
                fleet.log_out()


def _context(config: Mapping[str, str], fleet: Fleet, run_id: int) -> Context:
    return Context(run_id, fleet.node_id, dict(config), RecordDict(), run_config={})


def _answer_until_rested(fleet: Fleet, kit: SiteKit, config: Mapping[str, str], open_run_life: float) -> None:
    context = _context(config, fleet, run_id=0)
    last_reply = math.inf
    while True:
        try:
            if (message := fleet.receive()) is None:
                idle = time.monotonic() - last_reply
                if idle > (open_run_life if context.state else REST_SECONDS):
                    return
                time.sleep(BUSY_POLL_SECONDS if 0 < idle < BUSY_FOR_SECONDS else IDLE_POLL_SECONDS)
                continue
            if message.metadata.run_id != context.run_id:
                context = _context(config, fleet, message.metadata.run_id)
            reply = app(message, context)
            last_reply = time.monotonic()
            fleet.send(reply)
        except (*MESSAGE_LOST, ValueError):
            log.warning("Dropped a message that was cut short or is not for esnfed.")
            time.sleep(RETRY_SECONDS)
        except httpx.HTTPError as error:
            if _status(error) == httpx.codes.FORBIDDEN:  # which only says that the reply is too late
                time.sleep(BUSY_POLL_SECONDS)
            else:
                time.sleep(RETRY_SECONDS)
                _log_in(fleet, kit)
                last_reply = max(last_reply, time.monotonic())  # a run may be about to invite it again


def _log_in(fleet: Fleet, kit: SiteKit) -> None:
    warned = False
    while True:
        try:
            fleet.log_in()
        except httpx.HTTPError as error:
            if fault := _diagnose(error, fleet.address):
                raise EsnfedError(fault) from None
            if not warned:
                log.warning("Cannot reach the hub at %s (%s). Trying until it answers.", fleet.address, error)
                warned = True
            time.sleep(RETRY_SECONDS)
        else:
            log.info("%s is connected to the hub at %s.", kit.card().name, fleet.address)
            return


def _diagnose(error: httpx.HTTPError, address: str) -> str | None:
    """The cause and the fix, where trying again would not help."""
    if _status(error) == httpx.codes.PRECONDITION_FAILED:
        return (
            f"The hub at {address} does not know this site's key, which was revoked or never added. "
            "Ask the hub's operator, who needs card.toml to add it."
        )
    if _status(error) == httpx.codes.UNAUTHORIZED:
        return f"The hub at {address} refused this site's signed time. Set both machines' clocks right."
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        return (
            f"The certificate of the hub at {address} {CERTIFICATE_FAULTS.get(cause.verify_code, NOT_PINNED)}"
        )
    return None


def _status(error: httpx.HTTPError) -> int | None:
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else None


def _keep_beating(fleet: Fleet, kit: SiteKit, over: threading.Event) -> None:
    while not over.is_set():
        with suppress(httpx.HTTPError, OSError):
            fleet.beat()
            kit.heartbeat_file.touch()
        over.wait(BEAT_SECONDS)
