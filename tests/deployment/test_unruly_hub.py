"""A site's Fleet client, against a stand-in that holds the hub's certificate and sends what it likes."""

import gzip
import logging
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, Metadata, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PullMessagesResponse
from flwr.proto.message_pb2 import ObjectTree, PullObjectRequest, PullObjectResponse
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects, get_object_tree

from esnfed_client.guards.policy import Policy
from esnfed_deploy.adapter.fleet import Fleet, MessageLost
from esnfed_deploy.provision import create_trial
from esnfed_deploy.trial import free_ports
from esnfed_protocols.envelope import MAX_BODY_BYTES, REQUEST, Envelope
from esnfed_protocols.logs import _Lines


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hub, request = self.server, self.rfile.read(int(self.headers["content-length"]))
        body = b"" if self.path.endswith("received") else hub.body
        if self.path.endswith("pull-object"):
            hub.pulled.append(object_id := PullObjectRequest.FromString(request).object_id)
            found = {"object_found": True, "object_available": True, "object_content": hub.objects[object_id]}
            body = PullObjectResponse(**found).SerializeToString()
        self.send_response(200)
        for header in ({"content-length": len(body)} | hub.headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def hub(tmp_path):
    kit, sites = create_trial(tmp_path, {"a": Policy()}, "127.0.0.1", *free_ports(2))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(kit.certificate_file, kit.key_file)
    with ThreadingHTTPServer(("127.0.0.1", kit.consortium().port), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.headers, server.pulled = {}, []
        server.fleet = Fleet(kit.consortium(), sites["a"].node_key())
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def offer(hub, content, trees=None):
    message = Message(content=content, metadata=Metadata(1, "", 1, 2, "", "", 0.0, 60.0, REQUEST))
    hub.objects = {key: each.deflate() for key, each in get_all_nested_objects(message).items()}
    hub.body = PullMessagesResponse(
        messages_list=[message_to_proto(remove_content_from_message(message))],
        message_object_trees=[get_object_tree(message)] if trees is None else trees,
    ).SerializeToString()


def test_an_envelope_arrives(hub):
    offer(hub, Envelope(b"request").pack())
    assert Envelope.unpack(hub.fleet.receive().content).payload == b"request"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (gzip.compress(b"", mtime=0), {"content-encoding": "gzip"}),
        (b"0\r\n\r\n", {"transfer-encoding": "chunked"}),
        (b"", {"content-length": MAX_BODY_BYTES + 1}),
        (b"\xff", {}),
    ],
)
def test_a_reply_of_unknown_size_or_form_counts_as_a_failed_call(hub, body, headers):
    hub.body, hub.headers = body, headers
    for call in (hub.fleet.log_in, hub.fleet.beat, hub.fleet.receive):
        with pytest.raises(httpx.DecodingError):
            call()


def test_a_message_of_another_shape_is_dropped_unread(hub):
    for content, trees in (
        (RecordDict({"arrays": ArrayRecord([np.zeros(1)])}), None),
        (Envelope().pack(), []),
        (Envelope().pack(), [ObjectTree(children=[ObjectTree()] * 2)]),
    ):
        offer(hub, content, trees)
        with pytest.raises(MessageLost):
            hub.fleet.receive()
    assert not hub.pulled


def test_an_object_of_another_kind_is_dropped(hub):
    offer(hub, RecordDict({"arrays": ArrayRecord()}))
    with pytest.raises(MessageLost):
        hub.fleet.receive()


def test_quoted_text_cannot_forge_a_line_of_the_log_or_steer_a_terminal():
    record = logging.makeLogRecord({"msg": "first\n2027-01-02 info forged\x1b[2J", "levelname": "ERROR"})
    assert _Lines(as_json=False).format(record).endswith(" error first\n    2027-01-02 info forged [2J")
