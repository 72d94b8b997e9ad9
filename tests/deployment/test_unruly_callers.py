"""A real hub in the middle of a run, called by strangers and by sites that break the rules."""

import asyncio
import http.client
import secrets
import socket
import ssl
from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import httpx
import pytest
from flwr.app import Array, Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.proto.message_pb2 import ObjectTree, PushObjectRequest
from flwr.proto.node_pb2 import Node
from starlette.responses import Response

from esnfed_deploy import gates, hub
from esnfed_deploy.adapter.clients import ControlClient
from esnfed_deploy.adapter.control import Control
from esnfed_deploy.adapter.fleet import Fleet
from esnfed_deploy.runs import stop_run
from esnfed_deploy.trial import HUB
from esnfed_protocols.envelope import MAX_PARTS, PART_BYTES, Envelope
from support.consortium import PATIENCE, Running, make_job, wait_until


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """No site is started, so the run goes on waiting for them."""
    folder = tmp_path_factory.mktemp("consortium")
    with Running(folder) as running:
        running.start_hub()
        running.wait_until_connected()
        training = running.train_in_background(make_job(federation={"wait": 600}), folder / "out")
        wait_until(lambda: running.said("Waiting up to"))
        yield running
        stop_run(running.hub)
        assert "was stopped" in str(training.exception(PATIENCE))


def fleet_of(running, name):
    return Fleet(running.hub.consortium(), running.sites[name].node_key())


def status_of(call, *arguments):
    try:
        call(*arguments)
    except httpx.HTTPStatusError as error:
        return error.response.status_code
    return 200


def invited(running, name):
    fleet = fleet_of(running, name)
    fleet.log_in()
    return SimpleNamespace(fleet=fleet, invitation=wait_until(lambda: fleet.beat() or fleet.receive()))


def tree(*children):
    return ObjectTree(object_id=secrets.token_hex(32), children=children)


def reply_of(site, objects, **metadata):
    message = message_to_proto(Message(Envelope().pack(), reply_to=site.invitation))
    for key, value in {"message_id": objects.object_id, **metadata}.items():
        setattr(message.metadata, key, value)
    node = Node(node_id=site.fleet.node_id)
    return PushMessagesRequest(node=node, messages_list=[message], message_object_trees=[objects])


def test_a_site_can_send_nothing_but_its_own_reply_in_an_envelope(running):
    other, site = invited(running, "bank-a"), invited(running, "bank-b")
    client, shared = site.fleet._client, tree()
    head = Envelope().pack()["head"]
    pending = tree(tree(shared, ObjectTree(object_id=head.object_id)))
    session = other.fleet._client.PushMessages(reply_of(other, pending)).session_id
    third = invited(running, "bank-c")
    as_hub = {"reply_to_message_id": "", "src_node_id": SUPERLINK_NODE_ID}
    to_third = {"reply_to_message_id": third.invitation.metadata.message_id}
    for forged in (
        reply_of(site, tree(), **as_hub, dst_node_id=third.fleet.node_id),
        reply_of(site, tree(), **as_hub, dst_node_id=SUPERLINK_NODE_ID),
        reply_of(site, tree(), **to_third),
        reply_of(site, tree(), **to_third, src_node_id=third.fleet.node_id),
        reply_of(site, tree(), message_id=secrets.token_hex(32)),
        reply_of(site, tree(tree(tree(tree())))),
        reply_of(site, tree(tree(*(tree() for _ in range(MAX_PARTS + 2))))),
        reply_of(site, tree(ObjectTree(object_id="no hash"))),
    ):
        assert status_of(client.PushMessages, forged) == 403
    twice = tree()
    for objects in (tree(tree(shared)), tree(tree(twice, twice))):
        assert not client.PushMessages(reply_of(site, objects)).objects_to_push

    def push(content, session_id):
        place = {"node": Node(node_id=other.fleet.node_id), "run_id": other.invitation.metadata.run_id}
        upload = {
            "object_id": content.object_id,
            "object_content": content.deflate(),
            "session_id": session_id,
        }
        return other.fleet._client.PushObject(PushObjectRequest(**place, **upload)).stored

    assert status_of(push, head, "") == status_of(push, Array("uint8", (1,), "raw", b"1"), session) == 403
    assert push(head, session)

    site.fleet.send(Message(Envelope(problem="has a reason of its own.").pack(), reply_to=site.invitation))
    wait_until(lambda: running.said("bank-b has a reason of its own."))
    assert status_of(client.PushMessages, reply_of(site, tree())) == 403


def send_headers(running, path, headers):
    address = running.hub.consortium()
    tls = ssl.create_default_context(cadata=address.authority)
    connection = http.client.HTTPSConnection(address.host, address.port, context=tls, timeout=PATIENCE)
    connection.request("POST", path, headers=headers)
    return connection


def start_logging_in(running, fleet):
    """A connection whose signed headers have passed the gate, and the body that it has yet to send."""
    client = fleet._client._client
    with mock.patch.object(client, "send", wraps=client.send) as send:
        fleet.log_in()
    (request,) = send.call_args.args
    connection = send_headers(running, request.url.path, {**request.headers, "expect": "100-continue"})
    assert connection.sock.recv(100).startswith(b"HTTP/1.1 100 Continue")
    return connection, request.content


def test_a_stranger_is_refused_before_its_body_is_read(running):
    headers = {"content-type": "application/protobuf", "content-length": str(PART_BYTES)}
    with closing(send_headers(running, "/v1/fleet/push-object", headers)) as connection:
        assert connection.getresponse().status == 401


def test_nobody_is_let_in_while_a_revocation_cannot_be_read(running, monkeypatch):
    # So long that only the hub, and not the lack of a heartbeat, can log these sites out.
    monkeypatch.setattr("esnfed_deploy.adapter.fleet.HEARTBEAT_MIN_INTERVAL", 10 * PATIENCE)
    kept, revoked, roster = fleet_of(running, "bank-a"), fleet_of(running, "bank-d"), running.hub.roster_file
    held, body = start_logging_in(running, revoked)
    without = running.hub.consortium()
    without = without.model_copy(update={"sites": without.sites[:-1]}).to_toml()
    roster.write_bytes(b"[" + without)
    try:
        wait_until(lambda: status_of(revoked.beat) == 503)
        assert status_of(kept.log_in) == 503
        with ControlClient(running.hub.control_file.read_text()) as client:
            wait_until(lambda: not Control(client).online_keys())
        held.send(body)
        assert held.getresponse().status == 403
    finally:
        roster.write_bytes(without)
    wait_until(lambda: status_of(kept.log_in) == 200)
    assert (status_of(revoked.beat), status_of(revoked.log_in)) == (401, 412)
    assert "No site is let in until the roster can be read" in running.log_file(HUB).read_text()


def test_only_a_connection_that_has_passed_the_gate_may_stay(monkeypatch):
    monkeypatch.setattr(gates, "STRANGER_SECONDS", 2)

    async def call(connection, path):
        reader, writer = connection
        writer.write(f"POST {path} HTTP/1.1\r\nhost: hub\r\n\r\n".encode())
        return int((await reader.readuntil(b"\r\n\r\n")).split()[1])

    async def scenario(listener):
        gate = gates.public_gate(Response(), ["/open"], lambda scope: None)
        await hub._start_http(gate, listener, http=gates.ExpiringConnection)
        member = await asyncio.open_connection(*listener.getsockname())
        assert await call(member, "/open") == 200
        refused, silent = [await asyncio.open_connection(*listener.getsockname()) for _ in range(2)]
        assert await call(refused, "/shut") == 404
        assert await refused[0].read() == await silent[0].read() == b""
        monkeypatch.setattr(gates, "MEMBER_SECONDS", 1)
        assert await call(member, "/open") == 200
        assert await member[0].read() == b""

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(asyncio.wait_for(scenario(listener), 20))
