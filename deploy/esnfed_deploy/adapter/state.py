"""The SuperLink's state, with the changes that untrusted sites and slow machines call for."""

from flwr.app import Message
from flwr.proto.message_pb2 import ObjectTree
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.inflatable.inflatable_object import iterate_object_tree


class State(InMemoryLinkState):
    suspended = True  # no node is served while the roster is unknown

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        """A site that was killed may log in again at once. It has just proved that it holds its key."""
        self.deactivate_node(node_id)
        return super().activate_node(node_id, heartbeat_interval)

    def _cleanup_expired_task_tokens_locked(self) -> None:
        """Flower ends a run after 30 to 60 s with no heartbeat. The hub watches the run's process instead."""

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        """A reply's objects must be new. With old ones it could deepen a tree, or hold up another message."""
        ids = [each.object_id for each in iterate_object_tree(object_tree)]
        with self.lock:
            is_new = len(set(ids)) == len(ids) and not any(each in self.object_store for each in ids)
            if message.metadata.reply_to_message_id and not is_new:
                return False, []
            return super().store_message_and_object_tree(message, object_tree, session_id)

    # When an upload has expired, these two take Flower's locks in the other order, which can deadlock.

    def store_object(self, run_id: int, session_id: str, object_id: str, object_content: bytes) -> bool:
        with self.lock:
            return super().store_object(run_id, session_id, object_id, object_content)

    def get_object(self, run_id: int, object_id: str) -> bytes | None:
        with self.lock:
            return super().get_object(run_id, object_id)
