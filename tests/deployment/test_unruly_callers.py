"""A real hub in the middle of a run, called by strangers and by sites that break the rules."""

import asyncio
import http.client
import secrets
import socket
import ssl
from types import SimpleNamespace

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
    session = other.fleet._client.PushMessages(reply_of(other, tree(tree(shared)))).session_id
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
        reply_of(site, tree(tree(shared))),
    ):
        assert status_of(client.PushMessages, forged) == 403

    def push(content, session_id):
        node, run_id = Node(node_id=site.fleet.node_id), site.invitation.metadata.run_id
        request = PushObjectRequest(node=node, run_id=run_id, session_id=session_id, object_content=content)
        return status_of(client.PushObject, request)

    head = Envelope().pack()["head"].deflate()
    assert push(head, session) == 200
    assert push(head, "") == push(Array("uint8", (1,), "raw", b"1").deflate(), session) == 403

    site.fleet.send(Message(Envelope(problem="has a reason of its own.").pack(), reply_to=site.invitation))
    wait_until(lambda: running.said("bank-b has a reason of its own."))
    assert status_of(client.PushMessages, reply_of(site, tree())) == 403


def test_a_stranger_is_refused_before_its_body_is_read(running):
    address = running.hub.consortium()
    tls = ssl.create_default_context(cadata=address.authority)
    connection = http.client.HTTPSConnection(address.host, address.port, context=tls, timeout=PATIENCE)
    headers = {"content-type": "application/protobuf", "content-length": str(PART_BYTES)}
    connection.request("POST", "/v1/fleet/push-object", headers=headers)
    assert connection.getresponse().status == 401
    connection.close()


def test_nobody_is_let_in_while_a_revocation_cannot_be_read(running):
    kept, revoked, roster = fleet_of(running, "bank-a"), fleet_of(running, "bank-d"), running.hub.roster_file
    revoked.log_in()
    without = running.hub.consortium()
    without = without.model_copy(update={"sites": without.sites[:-1]}).to_toml()
    roster.write_bytes(b"[" + without)
    try:
        wait_until(lambda: status_of(revoked.beat) == 503)
        assert status_of(kept.log_in) == 503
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
        await hub._start_http(gate, listener, http=gates.Probation)
        member, refused, silent = [await asyncio.open_connection(*listener.getsockname()) for _ in range(3)]
        assert (await call(member, "/open"), await call(refused, "/shut")) == (200, 404)
        assert await refused[0].read() == await silent[0].read() == b""
        assert await call(member, "/open") == 200

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(asyncio.wait_for(scenario(listener), 20))
