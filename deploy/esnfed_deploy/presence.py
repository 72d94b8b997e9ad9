"""What the hub has last heard from each site, and so why one is missing."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

from esnfed_deploy.heartbeat import BEAT_SECONDS, MISSED_BEATS

PRESENCE_PATH = "/esnfed/presence"
SiteState = Literal["connected", "absent", "stopped", "silent", "refused"]
SITE_STATES: tuple[SiteState, ...] = get_args(SiteState)


@dataclass(frozen=True)
class Presence:
    state: SiteState = "absent"
    time: float = 0  # of the site's last call
    clock_ahead: float = 0  # of the hub's, in seconds, when that call was refused

    def __str__(self) -> str:
        since = f"{datetime.fromtimestamp(self.time, UTC):%Y-%m-%d %H:%M:%S}Z"
        match self.state:
            case "connected":
                return "connected"
            case "absent":
                return "absent. It has not called since the hub started. Its operator should start it."
            case "stopped":
                return f"stopped. It logged out at {since}. Its operator should read its log, and start it."
            case "silent":
                return f"silent since {since}, so it crashed or is cut off. Its operator should check it."
            case "refused":
                offset = f"{abs(self.clock_ahead):,.0f} s {'ahead' if self.clock_ahead > 0 else 'behind'}"
                return f"refused at {since}, because its clock is {offset}. Set both machines' clocks right."


class Calls:
    """Each site's latest call, by its node key. Only a call that the key has signed may be noted."""

    def __init__(self) -> None:
        self._latest: dict[bytes, Presence] = {}

    def note(self, key: bytes, state: SiteState, clock_ahead: float = 0) -> None:
        self._latest[key] = Presence(state, time.time(), clock_ahead)

    def note_activity(self, key: bytes) -> None:
        """A heartbeat that was in flight must not undo a log-out."""
        if self._latest.get(key, Presence()).state != "stopped":
            self.note(key, "connected")

    def presence(self, keys: Mapping[str, bytes]) -> dict[str, Presence]:
        return {name: self._presence(key) for name, key in keys.items()}

    def _presence(self, key: bytes) -> Presence:
        latest = self._latest.get(key, Presence())
        is_overdue = time.time() - latest.time > MISSED_BEATS * BEAT_SECONDS
        return Presence("silent", latest.time) if latest.state == "connected" and is_overdue else latest
