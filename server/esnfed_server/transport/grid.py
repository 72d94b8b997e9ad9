"""The transport made of Flower messages alone."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from queue import Empty, SimpleQueue

from flwr.app import Message
from flwr.serverapp import Grid

from esnfed_core.errors import EsnfedError
from esnfed_protocols.consortium import Consortium
from esnfed_protocols.envelope import REQUEST, Envelope

log = logging.getLogger(__name__)

# A SuperLink answers about 140 polls a second, so polling harder is slower.
POLLS_PER_SECOND = 40
# A simulation's messages are in this process's memory.
SIMULATED_POLLS_PER_SECOND = 400
MESSAGE_LIFE_SECONDS = 30 * 24 * 3600

Replies = SimpleQueue[tuple[str, bytes | EsnfedError | None]]
Nodes = Callable[[], Mapping[str, int]]
"""Gives the node id of each site that is logged in now."""


def nodes_by_key(grid: Grid, consortium: Consortium) -> Nodes:
    """Name each node by the key that it logged in with. What a node calls itself plays no part."""
    names = {card.node_key.encode(): card.name for card in consortium.sites}
    return lambda: {names[n.public_key]: n.node_id for n in grid.get_nodes() if n.public_key in names}


class GridTransport:
    """A node that fails is left out, unless it is `simulated`: nobody will restart that one."""

    def __init__(
        self, grid: Grid, nodes: Nodes, progress: Callable[[str], None], *, simulated: bool = False
    ) -> None:
        self._simulated = simulated
        self._grid = grid
        self._nodes = nodes
        self._progress = progress
        self._problems: dict[str, str] = {}

    def connected(self) -> list[str]:
        return sorted(self._nodes())

    def exchange(
        self, requests: Mapping[str, bytes], timeout: float, kind: str = REQUEST
    ) -> Iterator[tuple[str, bytes]]:
        deadline = time.monotonic() + timeout
        replies, over = Replies(), threading.Event()
        rate = SIMULATED_POLLS_PER_SECOND if self._simulated else POLLS_PER_SECOND
        try:
            self.post(kind, requests, replies, over, pause=max(len(requests), 2) / rate)
            for _ in requests:
                # Simulated sites queue for a few workers, so each has the whole timeout.
                left = timeout if self._simulated else max(deadline - time.monotonic(), 0)
                name, reply = replies.get(timeout=left)
                if isinstance(reply, EsnfedError):
                    raise reply
                if reply is not None:
                    yield name, reply
        except Empty:
            return
        finally:
            over.set()

    def post(
        self,
        kind: str,
        payloads: Mapping[str, bytes],
        replies: Replies,
        over: threading.Event,
        pause: float,
    ) -> None:
        """Send messages, and queue each reply that comes before `over` is set: None if it is a failure."""
        nodes = self._nodes() if payloads else {}
        for name in payloads.keys() - nodes.keys():
            replies.put((name, None))
        names = [name for name in payloads if name in nodes]
        messages = [
            Message(Envelope(payloads[name]).pack(), nodes[name], kind, ttl=MESSAGE_LIFE_SECONDS)
            for name in names
        ]

        def watch(name: str, message_id: str) -> None:
            try:
                while not over.wait(pause):
                    for reply in self._grid.pull_messages([message_id]):
                        if reply.metadata.reply_to_message_id == message_id:
                            return replies.put((name, self._open(name, reply)))
            except Exception:
                if not over.is_set():
                    log.exception("The reply from %s cannot be read.", name)
            return replies.put((name, None))

        # One thread each, because a pull blocks for minutes if its site dies half way through an upload.
        for name, message_id in zip(names, self._grid.push_messages(messages), strict=True):
            threading.Thread(target=watch, args=(name, message_id), daemon=True).start()

    def _open(self, name: str, reply: Message) -> bytes | EsnfedError | None:
        if reply.has_error() and self._simulated:
            return EsnfedError(
                f"The Ray worker that ran {name} failed. Is it out of memory, or does its machine lack "
                f"esnfed-flower? Ray says: {' '.join(str(reply.error.reason).split())[-400:]}"
            )
        if reply.has_error():
            return None
        envelope = Envelope.unpack(reply.content)
        if not envelope.problem:
            return envelope.payload
        if self._problems.get(name) != envelope.problem:
            self._problems[name] = envelope.problem
            self._progress(f"{name} {envelope.problem}")
        return None
