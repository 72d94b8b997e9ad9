"""Flower's Fleet API, as a node uses it. There is no call here that fetches an app's code."""

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Message
from flwr.app.message import remove_content_from_message
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2 as api
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import Metadata, ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPushError,
    pull_and_inflate_object_from_tree,
    push_objects,
)
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from esnfed_deploy.adapter.clients import FleetClient
from esnfed_deploy.adapter.objects import is_envelope_object, is_envelope_tree
from esnfed_protocols.consortium import Consortium, join_address, public_pem

UPLOAD_WAIT_SECONDS = 120


class MessageLost(Exception):
    """A message from the hub was cut short, or is no envelope."""


MESSAGE_LOST = (MessageLost, ObjectPushError)


class Fleet:
    """Makes one attempt at each call, and raises httpx's errors."""

    def __init__(self, hub: Consortium, key: EllipticCurvePrivateKey) -> None:
        self.address = join_address(hub.host, hub.port)
        self.node_id = 0
        self._public_key = public_pem(key.public_key()).encode()
        self._client = FleetClient(
            self.address, hub.authority, NodeAuthHttpInterceptor(key, key.public_key())
        )

    @property
    def _node(self) -> Node:
        return Node(node_id=self.node_id)

    def log_in(self) -> None:
        request = api.ActivateNodeRequest(
            public_key=self._public_key, heartbeat_interval=HEARTBEAT_MIN_INTERVAL
        )
        self.node_id = self._client.ActivateNode(request).node_id

    def log_out(self) -> None:
        self._client._client.timeout = 2
        self._client.DeactivateNode(api.DeactivateNodeRequest(node_id=self.node_id))

    def beat(self) -> None:
        request = SendNodeHeartbeatRequest(node=self._node, heartbeat_interval=HEARTBEAT_MIN_INTERVAL)
        self._client.SendNodeHeartbeat(request)

    def receive(self) -> Message | None:
        pulled = self._client.PullMessages(api.PullMessagesRequest(node=self._node))
        if not pulled.messages_list:
            return None
        try:
            return self._download(pulled.messages_list[0].metadata, pulled.message_object_trees[0])
        except httpx.HTTPError:
            raise
        except Exception as error:  # Flower meets a malformed object with errors of many kinds
            raise MessageLost from error

    def send(self, reply: Message) -> None:
        client, node = self._client, self._node
        reply.metadata.__dict__["_message_id"] = reply.object_id
        pushed = client.PushMessages(
            api.PushMessagesRequest(
                node=node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[get_object_tree(reply)],
            )
        )
        push_objects(
            get_all_nested_objects(reply),
            calls.make_push_object_fn_protobuf(
                client.PushObject, node, reply.metadata.run_id, pushed.session_id
            ),
            object_ids_to_push=set(pushed.objects_to_push),
        )

    def _download(self, metadata: Metadata, tree: ObjectTree) -> Message:
        client, node, run_id = self._client, self._node, metadata.run_id
        pull = calls.make_pull_object_fn_protobuf(client.PullObject, node, run_id)

        def pull_checked(object_id: str) -> bytes:
            if not is_envelope_object(content := pull(object_id)):
                raise MessageLost
            return content

        if not is_envelope_tree(tree):
            raise MessageLost
        message: Message = pull_and_inflate_object_from_tree(
            tree,
            pull_checked,
            calls.make_confirm_message_received_fn_protobuf(client.ConfirmMessageReceived, node, run_id),
            return_type=Message,
            max_time=UPLOAD_WAIT_SECONDS,
            initial_backoff=0.05,
            backoff_cap=1,
        )
        message.metadata.__dict__["_message_id"] = metadata.message_id
        return message
