"""Checks on the Fleet API's callers that Flower makes too late, or not at all."""

from base64 import b64decode
from datetime import UTC, datetime
from http import HTTPStatus

from flwr.common.constant import TIMESTAMP_HEADER
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PushMessagesRequest
from flwr.proto.message_pb2 import PushObjectRequest
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER, FLEET_HTTP_SIGNATURE_HEADER
from flwr.supercore.primitives.asymmetric import bytes_to_public_key, verify_signature
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from esnfed_deploy.adapter.objects import is_envelope_object, is_envelope_tree
from esnfed_deploy.adapter.state import State
from esnfed_deploy.presence import Calls

_FLEET = b"/v1/fleet/"
_LOG_IN = _FLEET + b"activate-node"
_LOG_OUT = _FLEET + b"deactivate-node"


def refusal_of(scope: Scope, state: State, calls: Calls) -> HTTPStatus | None:
    """From the headers alone. Flower would read and parse a whole body before it asks who sent it."""
    if state.suspended:
        return HTTPStatus.SERVICE_UNAVAILABLE
    request = Request({**scope, "state": {}})
    try:
        key = b64decode(request.headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""))
        if key not in state.node_public_key_to_node_id:
            # As Flower answers, which is how a site tells an unknown key from a wrong clock.
            return HTTPStatus.PRECONDITION_FAILED if scope["raw_path"] == _LOG_IN else HTTPStatus.UNAUTHORIZED
        request.state.protobuf_request = ActivateNodeRequest(public_key=key)
        authenticate_node(request)
    except ValueError:
        return HTTPStatus.UNAUTHORIZED
    except HTTPException:
        if (ahead := _signed_clock_ahead(request, key)) is not None:
            calls.note(key, "refused", ahead)
        return HTTPStatus.UNAUTHORIZED
    if scope["raw_path"] in (_LOG_IN, _LOG_OUT):
        calls.note(key, "connected" if scope["raw_path"] == _LOG_IN else "stopped")
    else:
        calls.note_activity(key)
    return None


def _signed_clock_ahead(request: Request, key: bytes) -> float | None:
    """Keys are public, so only a time that the key has signed says anything about its site."""
    try:
        stamp, signature = request.headers[TIMESTAMP_HEADER], request.headers[FLEET_HTTP_SIGNATURE_HEADER]
        if verify_signature(bytes_to_public_key(key), stamp.encode("ascii"), b64decode(signature)):
            return (datetime.fromisoformat(stamp) - datetime.now(UTC)).total_seconds()
    except (KeyError, TypeError, ValueError):
        pass
    return None


def replies_only(app: ASGIApp, state: State) -> ASGIApp:
    """Middleware for inside Flower's own, which has parsed the request and tied its node to the key."""

    async def check(scope: Scope, receive: Receive, send: Send) -> None:
        request, allowed = scope["state"].get("protobuf_request"), True
        if state.suspended and scope["raw_path"].startswith(_FLEET):
            allowed = False  # its headers passed earlier, and its body was held back
        elif isinstance(request, PushMessagesRequest):
            allowed = _is_own_reply(request, state)
        elif isinstance(request, PushObjectRequest):
            # With no session, Flower would put the object into anyone's.
            allowed = bool(request.session_id) and is_envelope_object(request.object_content)
        await (app if allowed else JSONResponse({}, HTTPStatus.FORBIDDEN))(scope, receive, send)

    return check


def _is_own_reply(request: PushMessagesRequest, state: State) -> bool:
    """Flower believes a message about its sender, and takes one that answers nothing for the hub's own."""
    if not len(request.messages_list) == len(request.message_object_trees) == 1:
        return False
    reply, tree = request.messages_list[0].metadata, request.message_object_trees[0]
    question = state.message_ins_store.get(reply.reply_to_message_id)
    return (
        question is not None
        and question.metadata.dst_node_id == reply.src_node_id == request.node.node_id
        and tree.object_id == reply.message_id
        and is_envelope_tree(tree)
    )
