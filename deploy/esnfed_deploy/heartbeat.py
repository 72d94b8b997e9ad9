"""A site touches a file each time that the hub answers its heartbeat, so a health check needs no socket."""

import time

from esnfed_client.kit import SiteKit

BEAT_SECONDS = 3
MISSED_BEATS = 5


def is_connected(kit: SiteKit) -> bool:
    try:
        return time.time() - kit.heartbeat_file.stat().st_mtime < MISSED_BEATS * BEAT_SECONDS
    except FileNotFoundError:
        return False
