"""Keeps every logged-in site on the run's stream.

A Flower message invites a site to dial. Whoever is off the stream is invited again, which covers a late
start, a restart and a broken connection alike.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from queue import SimpleQueue

from esnfed_protocols.consortium import Consortium
from esnfed_protocols.envelope import INVITATION
from esnfed_server.kit import HubKit
from esnfed_server.transport.grid import GridTransport
from esnfed_server.transport.stream import StreamTransport

log = logging.getLogger(__name__)

NODE_CHECK_SECONDS = 0.5
FIRST_REMINDER_SECONDS = 5.0
REPLY_CHECK_SECONDS = 2.0


@contextmanager
def open_stream(grid: GridTransport, kit: HubKit, consortium: Consortium) -> Iterator[StreamTransport]:
    over = threading.Event()
    with closing(StreamTransport(kit, consortium)) as stream:
        inviter = threading.Thread(target=_keep_inviting, args=(grid, stream, over), daemon=True)
        inviter.start()
        try:
            _let_sites_dial(set(grid.connected()), stream)
            yield stream
        finally:
            over.set()
            inviter.join(FIRST_REMINDER_SECONDS)


def _let_sites_dial(online: set[str], stream: StreamTransport) -> None:
    """Give them a moment, so that a run does not report sites as absent that are already on their way."""
    deadline = time.monotonic() + FIRST_REMINDER_SECONDS
    while online.difference(stream.connected()) and time.monotonic() < deadline:
        time.sleep(0.01)


def _keep_inviting(grid: GridTransport, stream: StreamTransport, over: threading.Event) -> None:
    while not over.is_set():
        try:
            _invite_until_over(grid, stream, over)
        except Exception:
            if not over.is_set():
                # Only this thread takes a revoked site off the stream, so it must not fail open.
                stream.admit_only(())
                log.exception("Inviting the sites failed. All are taken off the stream, and invited again.")
                over.wait(NODE_CHECK_SECONDS)


def _invite_until_over(grid: GridTransport, stream: StreamTransport, over: threading.Event) -> None:
    first_invited: dict[str, float] = {}
    next_reminder: dict[str, float] = {}
    while not over.is_set():
        online = set(grid.connected())
        stream.admit_only(online)
        absent = online.difference(stream.connected())
        now = time.monotonic()
        first_invited = {name: first_invited.get(name, now) for name in absent}
        next_reminder = {name: next_reminder.get(name, now) for name in absent}
        due = [name for name in absent if next_reminder[name] <= now]
        for name in due:
            # The gaps double, so that invitations do not pile up at a site that is busy.
            next_reminder[name] = now + max(now - first_invited[name], FIRST_REMINDER_SECONDS)
        invitations = {name: stream.invitation(name) for name in due}
        grid.post(INVITATION, invitations, SimpleQueue(), over, REPLY_CHECK_SECONDS)
        over.wait(NODE_CHECK_SECONDS)
