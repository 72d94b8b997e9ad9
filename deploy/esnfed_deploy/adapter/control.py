"""Flower's Control API, through which an operator's commands reach the hub on its own machine."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import httpx
from flwr.app import UserConfig
from flwr.cli.build import build_fab_from_files
from flwr.common.constant import SubStatus
from flwr.common.serde import run_from_proto, user_config_to_proto
from flwr.proto import control_pb2 as api
from flwr.proto.fab_pb2 import Fab
from flwr.supercore.constant import NodeStatus
from flwr.supercore.run import Run

from esnfed_core.errors import EsnfedError, TryLater
from esnfed_deploy.adapter.clients import TIMEOUT_SECONDS, ControlClient
from esnfed_deploy.presence import PRESENCE_PATH, Presence
from esnfed_server.kit import HubKit

APP_FOLDER = Path(__file__).parent.parent / "app"


class HubAway(TryLater):
    """The hub is not running, or stopped while it was being asked."""


@dataclass(frozen=True)
class FlowerRun:
    number: int  # Flower's id
    name: str
    state: str  # pending, starting, running, completed, failed or stopped
    failure: str
    is_dry: bool

    @classmethod
    def of(cls, run: Run) -> Self:
        config, status = run.override_config, run.status
        state = status.sub_status or status.status
        return cls(run.run_id, str(config.get("run")), state, status.details, bool(config.get("dry-run")))

    @property
    def active(self) -> bool:
        return self.state not in (SubStatus.COMPLETED, SubStatus.FAILED, SubStatus.STOPPED)


class Control:
    def __init__(self, client: ControlClient) -> None:
        self._client = client

    def online_keys(self) -> set[bytes]:
        nodes = self._client.ListNodes(api.ListNodesRequest()).nodes_info
        return {node.public_key for node in nodes if node.status == NodeStatus.ONLINE}

    def runs(self, number: int | None = None) -> list[FlowerRun]:
        """One run, or the latest hundred, oldest first."""
        listed = self._client.ListRuns(api.ListRunsRequest(run_id=number, limit=100)).run_dict.values()
        return [
            FlowerRun.of(run) for run in sorted(map(run_from_proto, listed), key=lambda run: run.pending_at)
        ]

    def presence(self) -> dict[str, Presence]:
        """Of each site on the roster."""
        reply = self._client._client.get(self._client._base_url + PRESENCE_PATH).raise_for_status()
        return {name: Presence(**fields) for name, fields in reply.json().items()}

    def start(self, config: UserConfig) -> int:
        bundle, _ = build_fab_from_files({"pyproject.toml": APP_FOLDER / "pyproject.toml"})
        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        request = api.StartRunRequest(fab=fab, override_config=user_config_to_proto(config))
        return self._client.StartRun(request).run_id

    def follow(self, number: int, progress: Callable[[str], None]) -> FlowerRun:
        """Relay a run's lines until it ends."""
        after = 0.0
        while True:
            # The log is read once more after the end, since Flower's stream can close before its last lines.
            (run,) = self.runs(number)
            for piece in self._client.StreamLogs(api.StreamLogsRequest(run_id=number, after_timestamp=after)):
                after = piece.latest_timestamp
                for line in piece.log_output.splitlines():
                    progress(line)
            if not run.active:
                return run

    def stop(self, number: int) -> None:
        with suppress(httpx.HTTPStatusError):  # it has just ended by itself
            self._client.StopRun(api.StopRunRequest(run_id=number))


@contextmanager
def control(kit: HubKit, timeout: float | None = TIMEOUT_SECONDS) -> Iterator[Control]:
    kit.consortium()
    try:
        access = kit.control_file.read_text()
    except PermissionError:
        raise EsnfedError(f"Cannot read {kit.control_file}. Run this as the user who runs the hub.") from None
    except FileNotFoundError:
        raise _away(kit) from None
    try:
        with ControlClient(access, timeout=timeout) as client:
            yield Control(client)
    except httpx.HTTPError:
        raise _away(kit) from None


def _away(kit: HubKit) -> HubAway:
    return HubAway(f"The hub is not running. Start it with `esnfed hub start {kit.folder}`.")
