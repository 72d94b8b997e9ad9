"""The two ends of the gRPC stream, over mutual TLS on loopback."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest import mock

import numpy as np
import pytest

from esnfed_client.guards.policy import Policy
from esnfed_client.stream import answer_stream
from esnfed_core.errors import EsnfedError, Refusal
from esnfed_deploy.provision import create_site, create_trial
from esnfed_deploy.trial import free_ports
from esnfed_protocols import stream as framing
from esnfed_protocols.envelope import PART_BYTES, Envelope
from esnfed_server.federation.federation import Federation
from esnfed_server.transport import stream as hub_end
from esnfed_server.transport.invitations import open_stream
from esnfed_server.transport.stream import StreamTransport
from support.consortium import PATIENCE, make_job, wait_until


class Stream:
    def __init__(self, folder, pool):
        self.hub, self.sites = create_trial(
            folder, dict.fromkeys("ab", Policy()), "127.0.0.1", *free_ports(2)
        )
        self._pool = pool
        self.open()

    def open(self):
        self.transport = StreamTransport(self.hub, self.hub.consortium())
        self.transport.admit_only("ab")

    def dial(self, name, handle):
        call = self._pool.submit(answer_stream, self.sites[name], self.transport.invitation(name), handle)
        wait_until(lambda: name in self.transport.connected())
        return call

    def ask(self, timeout=PATIENCE, **requests):
        return dict(self.transport.exchange(requests, timeout))

    def assert_refused(self, kit, certificate):
        with pytest.raises(Refusal, match="cannot join the stream"):
            self._pool.submit(answer_stream, kit, certificate, bytes.upper).result(PATIENCE)
        assert self.transport.connected() == []


@pytest.fixture
def stream(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        stream = Stream(tmp_path, pool)
        yield stream
        stream.transport.close()


@pytest.mark.parametrize("size", [0, 1, framing.FRAME_BYTES, 2 * PART_BYTES + 1])
def test_messages_of_any_size_arrive_whole_under_the_name_in_the_certificate(stream, size):
    request = np.random.default_rng(size).bytes(size)
    stream.dial("a", lambda content: content)
    stream.dial("b", lambda content: b"b" + content)
    assert stream.ask(a=request, b=request) == {"a": request, "b": b"b" + request}
    assert Envelope.unpack(Envelope(request).pack()).payload == request


def test_a_site_on_another_protocol_is_named(stream):
    for name in "ab":
        stream.dial(name, lambda _: b"esnfed protocol-99".ljust(64))
    federation = Federation(make_job(), stream.transport, stream.hub.consortium().roster, run_id="run")
    with pytest.raises(EsnfedError, match=r"a refused: it speaks protocol 99 and this end"), federation:
        pass


def test_a_stolen_invitation_is_useless(stream, tmp_path):
    stranger = create_site(tmp_path / "stranger", "a")
    stranger.roster_file.write_bytes(stream.hub.roster_file.read_bytes())
    stream.assert_refused(stranger, stream.transport.invitation("a"))
    stream.assert_refused(stream.sites["b"], stream.transport.invitation("a"))


def test_an_invitation_to_an_earlier_run_is_refused(stream):
    earlier = stream.transport.invitation("a")
    stream.transport.close()
    stream.open()
    stream.assert_refused(stream.sites["a"], earlier)


def test_a_revoked_site_is_cut_off_and_cannot_return(stream):
    call = stream.dial("a", bytes.upper)
    assert stream.ask(a=b"x") == {"a": b"X"}
    stream.transport.admit_only("b")
    call.result(PATIENCE)
    stream.assert_refused(stream.sites["a"], stream.transport.invitation("a"))


def test_while_the_hub_cannot_tell_who_is_logged_in_nobody_stays_on_the_stream(stream):
    stream.transport.close()
    grid = mock.Mock(**{"connected.return_value": []})
    with open_stream(grid, stream.hub, stream.hub.consortium()) as stream.transport:
        for _ in range(2):
            grid.connected.side_effect = lambda: ["a"]
            grid.post.reset_mock()
            wait_until(lambda: any("a" in call.args[1] for call in grid.post.mock_calls))
            call = stream.dial("a", bytes.upper)
            assert stream.ask(a=b"x") == {"a": b"X"}
            grid.connected.side_effect = OSError
            call.result(PATIENCE)
            wait_until(lambda: not stream.transport.connected())


def test_one_part_under_many_names_is_not_joined():
    content = Envelope(b"part").pack()
    content["1"] = content["0"]
    assert Envelope.unpack(content) == Envelope(problem="sent a message that is not esnfed's.")


def test_a_late_reply_is_never_taken_for_the_next(stream):
    go_on = threading.Event()
    stream.dial("a", lambda content: go_on.wait(PATIENCE) and content)
    assert stream.ask(timeout=0.1, a=b"first") == {}
    go_on.set()
    assert stream.ask(a=b"second") == {"a": b"second"}


def test_an_absent_site_is_reported_before_the_timeout(stream, monkeypatch):
    monkeypatch.setattr(hub_end, "RECONNECT_SECONDS", 0.1)
    stream.dial("a", bytes.upper)
    began = time.monotonic()
    assert stream.ask(a=b"x", b=b"y") == {"a": b"X"}
    assert time.monotonic() - began < PATIENCE / 2


def test_an_endless_reply_is_cut_off(stream, monkeypatch):
    monkeypatch.setattr(framing, "MAX_MESSAGE_BYTES", 1000)
    stream.dial("a", lambda _: bytes(2000))
    with pytest.raises(EsnfedError, match="A message is over"):
        stream.ask(a=b"x")


def test_a_stream_port_in_use_is_named(stream):
    stream.transport.close()
    port = stream.hub.consortium().stream_port
    with closing(socket.create_server(("127.0.0.1", port))), pytest.raises(EsnfedError, match=f":{port} "):
        stream.open()
