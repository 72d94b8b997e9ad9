"""Prometheus metrics. None comes from a table. Each is read afresh at a scrape, so a restart loses none."""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from esnfed_client.guards.ledger import Ledger
from esnfed_client.guards.policy import Policy
from esnfed_client.kit import SiteKit
from esnfed_core.errors import EsnfedError
from esnfed_core.files import is_nearly_full
from esnfed_core.models.model import MODEL_FILE
from esnfed_deploy.health import authority_expiry, private_runs_left
from esnfed_deploy.heartbeat import is_connected
from esnfed_deploy.history import STATES, RunHistory
from esnfed_deploy.presence import SITE_STATES, Presence
from esnfed_protocols.messages import PROTOCOL, release
from esnfed_server.kit import HubKit

log = logging.getLogger(__name__)

_LAST_MODEL = "last_model_timestamp_seconds", "When the latest model was made or received."
_EXPIRY = (
    "certificate_expiry_timestamp_seconds",
    "When the hub's certificate, or at a site its authority, expires.",
)


def serve_metrics(address: str, read: Callable[[], Iterable[Metric]]) -> None:
    """In a thread, over plain HTTP, until the process ends."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise EsnfedError(f"--metrics takes HOST:PORT, such as 127.0.0.1:9464, but is {address!r:.80}.")
    registry = CollectorRegistry()
    registry.register(_Readings(read))
    try:
        start_http_server(int(port), host.strip("[]"), registry)
    except OSError as error:
        raise EsnfedError(f"Cannot serve metrics on {address}: {error.strerror}. Choose another.") from None


def hub_metrics(kit: HubKit, presence: Callable[[], Mapping[str, Presence]]) -> Iterator[Metric]:
    yield from _of_any_party("hub", kit.folder)
    yield _gauge(*_EXPIRY, kit.expiry().timestamp())
    sites = GaugeMetricFamily(
        "esnfed_site_state", "1 for the state that a site is in.", labels=["site", "state"]
    )
    for name, seen in presence().items():
        for state in SITE_STATES:
            sites.add_metric([name, state], seen.state == state)
    yield sites
    outcomes = RunHistory(kit).outcomes()
    runs = GaugeMetricFamily("esnfed_runs", "The runs that the hub keeps.", labels=["state"])
    for each in STATES:
        runs.add_metric([each], sum(outcome.state == each for outcome in outcomes))
    yield runs
    ended = [(outcome, outcome.finished) for outcome in outcomes if outcome.finished]
    for last, finished in ended[-1:]:
        yield _gauge("last_run_failed", "1 if the latest run gave no model.", last.state != "completed")
        yield _gauge("last_run_seconds", "How long it took.", (finished - last.started).total_seconds())
    if made := [finished for outcome, finished in ended if outcome.state == "completed"]:
        yield _gauge(*_LAST_MODEL, made[-1].timestamp())


def site_metrics(kit: SiteKit, policy_file: Path) -> Iterator[Metric]:
    yield from _of_any_party("site", kit.folder)
    yield _gauge("connected", "1 if the hub answers this site's heartbeats.", is_connected(kit))
    yield _gauge(*_EXPIRY, authority_expiry(kit).timestamp())
    if received := [model.stat().st_mtime for model in kit.runs.glob(f"*/{MODEL_FILE}")]:
        yield _gauge(*_LAST_MODEL, max(received))
    policy = Policy.load(policy_file)
    ledger = Ledger(kit.folder, policy.total_epsilon, policy.total_delta)
    yield _gauge("privacy_epsilon_spent", "By all private runs.", ledger.epsilons(ledger.charges())[0])
    yield _gauge("privacy_epsilon_total", "The policy's total_epsilon.", policy.total_epsilon)
    if (left := private_runs_left(kit, policy)) is not None:
        yield _gauge("privacy_runs_left", "How many more runs like the latest fit the budget.", left)


def _of_any_party(role: str, folder: Path) -> Iterator[Metric]:
    about = GaugeMetricFamily("esnfed_info", "This party.", labels=["role", "release", "protocol"])
    about.add_metric([role, release(), str(PROTOCOL)], 1)
    yield about
    yield _gauge("disk_free_bytes", "On the disk of this party's folder.", shutil.disk_usage(folder).free)
    yield _gauge("disk_nearly_full", "1 if `status` fails for want of space.", is_nearly_full(folder))


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"esnfed_{name}", meaning, value)


class _Readings(Collector):
    def __init__(self, read: Callable[[], Iterable[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterator[Metric]:
        """A damaged file must raise an alert, and must not hide the other metrics."""
        is_damaged = False
        try:
            yield from self._read()
        except (EsnfedError, OSError) as error:
            log.warning("Some metrics cannot be read: %s", error)
            is_damaged = True
        yield _gauge(
            "folder_unreadable", "1 if a file of this party is damaged. The log names it.", is_damaged
        )
